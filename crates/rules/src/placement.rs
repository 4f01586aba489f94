//! Which node a run goes to, and why it waits.
//!
//! `fit` says whether a run may ever use a node, `scheduler` keeps the queue and the ledger, and
//! `explanation` words the wait.

mod explanation;
mod fit;
mod scheduler;
#[cfg(test)]
mod tests;

use sandboxrun_crds::{Bytes, Limits, Resources};

pub use explanation::Explanation;
pub use fit::{Agent, Demand, Node, Taint};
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
