//! From a user's limits to the size of a machine.

use sandboxrun_protocol::vmm::MAX_VCPUS;
use serde::{Deserialize, Serialize};

const MIB: u64 = 1 << 20;

/// The limits that size a VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub cpu_millis: u64,
    /// What the program can use.
    pub memory_bytes: u64,
    /// What the program can write.
    pub disk_bytes: u64,
    /// What it writes stays in the node's memory, and never reaches the node's disk.
    pub disk_in_memory: bool,
}

impl Shape {
    pub fn vcpus(&self) -> u8 {
        self.cpu_millis.div_ceil(1000).clamp(1, MAX_VCPUS.into()) as u8
    }

    /// Whether one VM can serve both: they may differ in CPU rate alone.
    pub fn same_machine(&self, other: &Self) -> bool {
        let machine = |shape: &Self| {
            (shape.vcpus(), shape.memory_bytes, shape.disk_bytes, shape.disk_in_memory)
        };
        machine(self) == machine(other)
    }

    /// The guest's RAM: the program's, plus the kernel's code, caches and page descriptors.
    pub fn guest_memory(&self) -> u64 {
        let kernel = 28 * MIB + self.memory_bytes / 48 + u64::from(self.vcpus()) * MIB / 4;
        (self.memory_bytes + kernel).next_multiple_of(2 * MIB)
    }

    /// The most that the VM takes of the node's memory: its RAM, the host's and KVM's page tables
    /// for it, the VMM, and a disk in memory with its tables. It leaves enough room that only the
    /// guest can run out.
    pub fn footprint(&self) -> u64 {
        let disk = u64::from(self.disk_in_memory) * (self.disk_bytes + self.disk_bytes / 16 + MIB);
        self.guest_memory() + self.guest_memory() / 128 + 24 * MIB + disk
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_rounds_up_to_whole_vcpus() {
        for (cpu_millis, vcpus) in [(10, 1), (1000, 1), (1001, 2), (32_000, 32)] {
            let shape =
                Shape { cpu_millis, memory_bytes: MIB, disk_bytes: MIB, disk_in_memory: false };
            assert_eq!(shape.vcpus(), vcpus);
        }
    }
}
