//! The CPU that a guest sees: the host's features, less those that widen the attack surface or
//! hold state outside a checkpoint. Each vCPU is a package of its own, with one core.

use kvm_bindings::kvm_cpuid_entry2;

const fn bits(positions: &[u32]) -> u32 {
    match positions {
        [] => 0,
        [first, rest @ ..] => 1 << *first | bits(rest),
    }
}

pub fn tailor(leaf: &mut kvm_cpuid_entry2, id: u8) {
    let id = u32::from(id);
    match leaf.function {
        1 => {
            leaf.ebx = leaf.ebx & 0xffff | 1 << 16 | id << 24;
            // Without VMX and the performance capabilities; with the deadline timer and a hypervisor.
            leaf.ecx = leaf.ecx & !bits(&[5, 15]) | bits(&[24, 31]);
            // Without several threads to a package.
            leaf.edx &= !bits(&[28]);
        }
        // Caches, on Intel and on AMD: none is shared.
        4 | 0x8000_001d => leaf.eax &= 0x3fff,
        // The APIC timer always runs, so Linux needs no other.
        6 => leaf.eax |= bits(&[2]),
        // Without shadow stacks and branch tracking, whose state we do not save.
        7 if leaf.index == 0 => {
            leaf.ecx &= !bits(&[7]);
            leaf.edx &= !bits(&[20]);
        }
        // Performance counters and SVM's features.
        0xa | 0x8000_000a | 0x8000_0022 => (leaf.eax, leaf.ebx, leaf.ecx, leaf.edx) = (0, 0, 0, 0),
        // No levels of topology, only the x2APIC id.
        0xb | 0x1f => (leaf.eax, leaf.ebx, leaf.ecx, leaf.edx) = (0, 0, leaf.index, id),
        // Of KVM's own features: the clock and its stable flag, no I/O delay, and cheap EOIs and IPIs.
        0x4000_0001 => leaf.eax &= bits(&[1, 3, 6, 11, 24]),
        // Without legacy multi-core, SVM and the core performance counters.
        0x8000_0001 => leaf.ecx &= !bits(&[1, 2, 23]),
        0x8000_0008 => leaf.ecx &= !0xf0ff,
        0x8000_001e => (leaf.eax, leaf.ebx, leaf.ecx) = (id, 0, 0),
        _ => {}
    }
}

/// The words that say what the CPU can do. A guest is restored only where all of them are the same.
pub fn features(leaves: &[kvm_cpuid_entry2]) -> Vec<u32> {
    let words = |leaf: &kvm_cpuid_entry2| match (leaf.function, leaf.index) {
        // Less the bits that mirror what the guest has switched on: XSAVE, the APIC, protection keys.
        (1, _) => vec![leaf.eax, leaf.ecx & !bits(&[3, 27]), leaf.edx & !bits(&[9])],
        (7, _) => vec![leaf.eax, leaf.ebx, leaf.ecx & !bits(&[4]), leaf.edx],
        (0xd, 0 | 1) => vec![leaf.eax, leaf.edx],
        (0x4000_0001, _) => vec![leaf.eax],
        (0x8000_0001, _) => vec![leaf.ecx, leaf.edx & !bits(&[9])],
        (0x8000_0008, _) => vec![leaf.eax, leaf.ebx],
        _ => Vec::new(),
    };
    leaves.iter().flat_map(words).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tailored(function: u32) -> kvm_cpuid_entry2 {
        let mut leaf =
            kvm_cpuid_entry2 { function, eax: !0, ebx: !0, ecx: !0, edx: !0, ..Default::default() };
        tailor(&mut leaf, 3);
        leaf
    }

    #[test]
    fn a_guest_cannot_nest_and_knows_its_own_id() {
        assert_eq!(tailored(1).ecx & 1 << 5, 0);
        assert_eq!(tailored(0x8000_0001).ecx & 1 << 2, 0);
        assert_eq!([tailored(1).ebx >> 24, tailored(0xb).edx, tailored(0x8000_001e).eax], [3; 3]);
    }
}
