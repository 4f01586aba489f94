//! Which node a run goes to, and why it waits.
//!
//! `fit` says whether a run may ever use a node, `scheduler` keeps the queue and the ledger, and
//! `explanation` words the wait. `pools` divides a template's warm VMs among nodes.
//! `quota` says what counts against a namespace's quota.

mod explanation;
mod fit;
mod pools;
pub mod quota;
mod scheduler;
#[cfg(test)]
mod tests;

use sandboxrun_crds::{Bytes, Limits, ResolvedRun, ResolvedTemplate, Resources, Retention};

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
pub fn vm_charge(limits: &Limits, retention: Retention) -> Resources {
    let disk = match retention {
        Retention::Standard => Bytes(0),
        // The disk is in memory, and so is what its file system keeps for itself.
        Retention::None => limits.disk + Bytes(limits.disk.0 / 16) + Bytes::mebi(1),
    };
    Resources { cpu: limits.cpu, memory: charged_memory(limits.memory) + disk }
}

pub fn charge(run: &ResolvedRun) -> Resources {
    vm_charge(&run.limits, run.retention)
}

/// What a node is charged while it builds a template: `prepare`'s VM, then the one that is saved.
pub fn build_charge(template: &ResolvedTemplate) -> Resources {
    let saved = charge(&template.defaults);
    let prepare = template.prepare.as_ref().map(|prepare| &prepare.limits);
    let prepare = prepare.map_or(saved, |limits| vm_charge(limits, Retention::Standard));
    Resources { cpu: saved.cpu.max(prepare.cpu), memory: saved.memory.max(prepare.memory) }
}

/// Whether a VM that was started under one set of limits can serve a run with the other.
pub fn same_machine(a: &Limits, b: &Limits) -> bool {
    let machine = |limits: &Limits| (limits.cpu.0.div_ceil(1000), limits.memory, limits.disk);
    machine(a) == machine(b)
}

/// Whether a run has something that an [outdated](Agent::outdated) agent would ignore.
pub fn needs_current_agent(run: &ResolvedRun) -> bool {
    !(run.network.egress.is_empty() && run.inputs.is_empty() && run.retention.is_standard())
}

/// The same for a template's build.
pub fn build_needs_current_agent(template: &ResolvedTemplate) -> bool {
    template.prepare.as_ref().is_some_and(|prepare| !prepare.network.egress.is_empty())
}
