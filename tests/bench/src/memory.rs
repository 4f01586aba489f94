//! What a VMM holds in memory, from `/proc/PID/smaps`.

use anyhow::Result;

/// Resident bytes. Pages that are shared with other VMMs count in full.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Held {
    pub guest_ram: u64,
    /// All else: code, heap, stacks and buffers.
    pub overhead: u64,
}

impl Held {
    pub fn by(pid: i32, guest_memory: u64) -> Result<Self> {
        Ok(Self::parse(&std::fs::read_to_string(format!("/proc/{pid}/smaps"))?, guest_memory))
    }

    /// The guest's RAM is the mapping of exactly its size.
    fn parse(smaps: &str, guest_memory: u64) -> Self {
        let (mut held, mut size) = (Self::default(), 0);
        for line in smaps.lines() {
            let [field, kib, "kB"] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                continue;
            };
            let bytes = kib.parse().unwrap_or(0) * 1024;
            match field {
                "Size:" => size = bytes,
                "Rss:" if size == guest_memory => held.guest_ram += bytes,
                "Rss:" => held.overhead += bytes,
                _ => {}
            }
        }
        held
    }
}

/// Resident bytes that no other process maps, in guest RAM and out of it.
pub fn private(pid: i32) -> Result<u64> {
    let totals = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let lines = totals.lines().filter(|line| line.starts_with("Private_"));
    Ok(lines.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum::<u64>()
        * 1024)
}
