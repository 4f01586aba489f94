//! Which node a run goes to, and why it waits.
//!
//! `fit` says whether a run may ever use a node, `scheduler` keeps the queue and the ledger, and
//! `explanation` words the wait. `pools` divides a template's warm VMs among nodes.

mod explanation;
mod fit;
mod pools;
mod scheduler;
#[cfg(test)]
mod tests;

use sandboxrun_crds::{Bytes, Limits, ResolvedTemplate, Resources};

pub use explanation::Explanation;
pub use fit::{Agent, Demand, Node, Stock, Taint};
pub use pools::{PoolHost, spread};
pub use scheduler::{Request, Scheduler, Ticket};

/// The memory that a node is charged for one VM: the program's limit, the guest kernel's tables,
/// which grow with it, and a fixed share for that kernel and the VMM.
pub fn charged_memory(limit: Bytes) -> Bytes {
    limit + Bytes(limit.0 / 32) + Bytes::mebi(64)
}

/// All that a node is charged for one VM.
pub fn charge(limits: &Limits) -> Resources {
    Resources { cpu: limits.cpu, memory: charged_memory(limits.memory) }
}

/// What a node is charged while it builds a template: `prepare`'s VM, then the one that is saved.
pub fn build_charge(template: &ResolvedTemplate) -> Resources {
    let saved = charge(&template.defaults.limits);
    let prepare = template.prepare.as_ref().map_or(saved, |prepare| charge(&prepare.limits));
    Resources { cpu: saved.cpu.max(prepare.cpu), memory: saved.memory.max(prepare.memory) }
}

/// Whether a VM that was started under one set of limits can serve a run with the other.
pub fn same_machine(a: &Limits, b: &Limits) -> bool {
    let machine = |limits: &Limits| (limits.cpu.0.div_ceil(1000), limits.memory, limits.disk);
    machine(a) == machine(b)
}
