use proptest::prelude::*;
use sandboxrun_crds::Millicores;
use sandboxrun_crds::bounds::{CPU, DEFAULT_LIMITS, DISK, MEMORY};

use serde_json::json;

use super::*;
use crate::run::fake_run;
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
        disk in prop_oneof![Just(DISK.min.0), Just(DISK.max.0), DISK.min.0..DISK.max.0],
        retention in prop_oneof![Just(Retention::Standard), Just(Retention::None)],
    ) {
        let (cpu, memory, disk) = (Millicores(cpu), Bytes(memory), Bytes(disk));
        let limits = Limits { cpu, memory, disk, ..DEFAULT_LIMITS };
        let run = ResolvedRun { limits, retention, ..fake_run(json!({})) };
        prop_assert_eq!(shape(&run).disk_in_memory, retention == Retention::None);
        prop_assert!(shape(&run).footprint() <= charge(&run).memory.0);
    }
}
