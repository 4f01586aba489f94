//! The `sandboxrun.dev` API: its types, and the CustomResourceDefinitions generated from them.
//!
//! - `spec`, `status`: a `SandboxRun` as users write and read it. Every change of a status is a
//!   method in `status::transitions`, so that phase, reason and conditions always agree.
//! - `resolved`: a run with its defaults applied, which is all that an agent executes.
//! - `units`, `bounds`: quantities and durations, and the range of each field.
//! - `names`, `node_report`: labels and Leases, and what an agent publishes about its node.
//! - `definition`: the schema and its CEL rules.
//!
//! No I/O, and no dependency on another crate of the workspace.
#![forbid(unsafe_code)]

pub mod bounds;
mod definition;
pub mod names;
mod node_report;
mod resolved;
mod spec;
mod status;
mod units;

pub use definition::sandbox_run_definition;
pub use node_report::{NodeProblem, NodeReport, Resources};
pub use resolved::{EnvValue, Hidden, Limits, ResolvedEnv, ResolvedRun, Script};
pub use spec::{EnvSource, EnvVar, KeyRef, LimitsSpec, SandboxRun, SandboxRunSpec, SecretRef};
pub use status::{Fault, Outcome, Output, Phase, Reason, SandboxRunStatus, StartedFrom, Usage};
pub use units::{Amount, Bytes, Duration, Millicores, UnitError};
