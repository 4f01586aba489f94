//! One VM from boot to teardown: its cgroup, its jailed VMM, its processes and their verdicts.
//!
//! A [`Host`] is opened once for a node. It boots and restores [`Sandbox`]es; a sandbox runs
//! [`Program`]s, gives an [`Outcome`] for each, takes [`Inputs`] and a [`Network`], gives
//! [`Outputs`], and can be saved. Dropping a sandbox, or the future that boots one, removes all of
//! it. Every byte from a guest is bounded and parsed as untrusted.
//!
//! May depend on `protocol` alone. Knows nothing of Kubernetes.

mod capture;
mod cgroup;
mod disk;
mod error;
mod files;
mod guest;
mod host;
mod network;
mod outcome;
mod python;
mod sandbox;
mod shape;
mod vmm;

pub use capture::{Capture, Excerpt};
pub use cgroup::Allowance;
pub use disk::BlankDisks;
pub use error::Error;
pub use files::{FileBytes, FileError, Inputs, Output, Outputs};
pub use guest::{Ending, Guest, GuestError, Progress};
pub use host::{Host, HostConfig, Saved};
pub use network::Network;
pub use outcome::{Outcome, Usage, Verdict};
pub use python::{WarmFailure, WarmPython, is_python_script};
pub use sandbox::{RunLimits, Sandbox};
pub use sandboxrun_protocol::files::Skip;
pub use sandboxrun_protocol::guest::{Program, Script};
pub use shape::Shape;
