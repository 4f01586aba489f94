//! The `sandboxrun.dev` API: its types, and the CustomResourceDefinitions generated from them.
//!
//! - `spec`, `status`: a `SandboxRun` as users write and read it. Every change of a status is a
//!   method in `status::transitions`, so that phase, reason and conditions always agree.
//! - `template`: the same for a `SandboxTemplate`. `policy`: a `SandboxPolicy`.
//! - `resolved`: a run and a template with their defaults applied, which is all that an agent executes.
//! - `units`, `bounds`: quantities and durations, and the range of each field.
//! - `names`, `node_report`: labels and Leases, and what an agent publishes about its node.
//! - `definition`: the schema and its CEL rules.
//!
//! No I/O, and no dependency on another crate of the workspace.
#![forbid(unsafe_code)]

pub mod bounds;
mod condition;
mod definition;
pub mod names;
mod node_report;
mod policy;
mod resolved;
mod spec;
mod status;
mod template;
mod units;

pub use definition::definitions;
pub use node_report::{NodeProblem, NodeReport, Resources};
pub use policy::{QuotaSpec, SandboxPolicy, SandboxPolicySpec};
pub use resolved::{
    Allowance, AllowedEgress, Data, Destination, EgressRule, EnvValue, Header, HeaderValue, Hidden,
    Input, InputSource, Limits, Network, Prepare, ResolvedEnv, ResolvedRun, ResolvedTemplate,
    S3Access, S3Object, Script, SecretValue,
};
pub use spec::{
    BasicAuthSpec, EgressRuleSpec, EnvSource, EnvVar, HeaderSpec, InputSpec, KeyRef, LimitsSpec,
    NetworkSpec, ObjectKeys, Reach, Retention, S3Spec, SandboxRun, SandboxRunSpec, SecretKey,
    SecretRef, Settings,
};
pub use status::{
    EgressEntry, Fault, Outcome, Output, OutputFile, Phase, Reason, SandboxRunStatus, StartedFrom,
    Usage,
};
pub use template::{
    Pool, SandboxTemplate, SandboxTemplateSpec, SandboxTemplateStatus, TemplateReason,
};
pub use units::{Amount, Bytes, Duration, Millicores, UnitError};
