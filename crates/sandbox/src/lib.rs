//! One VM from boot to teardown: its cgroup, its jailed VMM, its processes and their verdicts.
//!
//! A [`Host`] is opened once for a node. It boots and restores [`Sandbox`]es; a sandbox runs
//! [`Program`]s, gives an [`Outcome`] for each, and can be saved.
//! Dropping a sandbox, or the future that boots one, removes all of
//! it. Every byte from a guest is bounded and parsed as untrusted.
//!
//! May depend on `protocol` alone. Knows nothing of Kubernetes.

mod capture;
mod cgroup;
mod disk;
mod error;
mod guest;
mod host;
mod outcome;
mod python;
mod sandbox;
mod shape;
mod vmm;

pub use capture::{Capture, Excerpt};
pub use cgroup::Allowance;
pub use disk::BlankDisks;
pub use error::Error;
pub use guest::{Ending, Guest, GuestError, Progress};
pub use host::{Host, HostConfig, Saved};
pub use outcome::{Outcome, Usage, Verdict};
pub use python::{WarmFailure, WarmPython, is_python_script};
pub use sandbox::{RunLimits, Sandbox};
pub use sandboxrun_protocol::guest::{Program, Script};
pub use shape::Shape;
