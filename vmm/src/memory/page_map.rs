//! Which pages have been touched, by the kernel's own page tables (`/proc/self/pagemap`).
//!
//! A written page of a private mapping is anonymous, and one that was only read is still the
//! file's. So writes by the guest, by KVM and by our devices all show, at no cost while it runs.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use sandboxrun_protocol::vmm::BLOCK_SIZE;

const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const OF_A_FILE: u64 = 1 << 61;
const ENTRIES_AT_ONCE: u64 = 8192;

pub struct PageMap(File);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Touch {
    Read,
    Written,
}

impl PageMap {
    pub fn new(file: File) -> Self {
        Self(file)
    }

    /// Calls `visit` in order, with the number of each touched page from `base`.
    pub fn scan(
        &self,
        base: *const u8,
        pages: u64,
        mut visit: impl FnMut(u64, Touch),
    ) -> io::Result<()> {
        let mut buffer = vec![0; ENTRIES_AT_ONCE as usize * 8];
        for first in (0..pages).step_by(ENTRIES_AT_ONCE as usize) {
            let entries = &mut buffer[..ENTRIES_AT_ONCE.min(pages - first) as usize * 8];
            self.0.read_exact_at(entries, (base as u64 / BLOCK_SIZE + first) * 8)?;
            for (page, &entry) in (first..).zip(entries.as_chunks().0) {
                match u64::from_ne_bytes(entry) {
                    entry if entry & (PRESENT | SWAPPED) == 0 => {}
                    entry if entry & OF_A_FILE != 0 => visit(page, Touch::Read),
                    _ => visit(page, Touch::Written),
                }
            }
        }
        Ok(())
    }
}
