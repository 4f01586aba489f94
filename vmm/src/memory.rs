//! The guest's RAM: one private mapping, which the architecture splits around its device hole.

use std::num::NonZeroUsize;
use std::ptr::NonNull;

use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::VmFd;
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous};
use vm_memory::{GuestAddress, GuestMemoryMmap, GuestRegionMmap, MmapRegion};

use crate::arch;
use crate::error::{Error, Named, Result};

const HUGE_PAGE: usize = 2 << 20;
const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);
const FLAGS: MapFlags = MapFlags::MAP_PRIVATE.union(MapFlags::MAP_NORESERVE);

/// Never unmapped: KVM may use it until the process ends.
pub struct Ram {
    base: NonNull<u8>,
    bytes: u64,
}

impl Ram {
    pub fn new(bytes: u64) -> Result<Self> {
        let padded = NonZeroUsize::new(bytes as usize + HUGE_PAGE).ok_or(Error::OutOfTurn)?;
        // SAFETY: a new anonymous mapping, wherever the kernel likes, replaces nothing.
        let mapping =
            unsafe { mmap_anonymous(None, padded, READ_WRITE, FLAGS) }.named("mmap")?.cast::<u8>();
        // SAFETY: the padding leaves room to align it, which KVM needs in order to use huge pages.
        let base = unsafe { mapping.add(mapping.align_offset(HUGE_PAGE)) };
        // One fault for each 2 MiB instead of 512. A host without huge pages refuses, and is slower.
        // SAFETY: the advice covers only the mapping above, and changes no contents.
        let _ = unsafe { madvise(base.cast(), bytes as usize, MmapAdvise::MADV_HUGEPAGE) };
        Ok(Self { base, bytes })
    }

    /// Hands it to KVM, and gives the devices' view of it.
    pub fn plug_into(&self, vm: &VmFd) -> Result<GuestMemoryMmap> {
        let (mut regions, mut offset) = (Vec::new(), 0);
        for (slot, (address, size)) in arch::ram_ranges(self.bytes).enumerate() {
            let host = self.base.as_ptr().wrapping_add(offset);
            offset += size as usize;
            let region = kvm_userspace_memory_region {
                slot: slot as u32,
                flags: 0,
                guest_phys_addr: address,
                memory_size: size,
                userspace_addr: host as u64,
            };
            // SAFETY: the ranges add up to the mapping, which is never unmapped, and do not overlap.
            unsafe { vm.set_user_memory_region(region) }.named("KVM_SET_USER_MEMORY_REGION")?;
            let flags = (FLAGS | MapFlags::MAP_ANONYMOUS).bits();
            // SAFETY: as above.
            let view =
                unsafe { MmapRegion::build_raw(host, size as usize, READ_WRITE.bits(), flags) };
            let view = view.map_err(|error| Error::Load(error.to_string()))?;
            regions.extend(GuestRegionMmap::new(view, GuestAddress(address)));
        }
        GuestMemoryMmap::from_regions(regions).map_err(|error| Error::Load(error.to_string()))
    }
}
