use proptest::prelude::*;
use sandboxrun_crds::Millicores;
use sandboxrun_crds::bounds::{CPU, DEFAULT_LIMITS, MEMORY};

use super::*;
use crate::seeded::seeded;

proptest! {
    #![proptest_config(seeded(4096))]

    #[test]
    fn no_vm_takes_more_memory_than_placement_charges(
        cpu in prop_oneof![Just(CPU.max.0), CPU.min.0..CPU.max.0],
        memory in prop_oneof![
            Just(MEMORY.min.0),
            Just(MEMORY.max.0),
            MEMORY.min.0..Bytes::gibi(1).0,
            MEMORY.min.0..MEMORY.max.0,
        ],
    ) {
        let limits = Limits { cpu: Millicores(cpu), memory: Bytes(memory), ..DEFAULT_LIMITS };
        prop_assert!(shape(&limits).footprint() <= charge(&limits).memory.0);
    }
}
