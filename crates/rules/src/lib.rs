//! The decisions about a run, as pure functions.
//!
//! - [`resolve`] checks a spec and applies its defaults. Its result is all that an agent executes.
//! - [`resolve_template`] does the same for a template, and gives it a revision.
//! - [`Policies`] are those of one namespace, and both obey them. `network` and `inputs` give
//!   rules and files their one normal form.
//! - [`launch`] joins a resolved run with an image's config into a command line and an environment.
//! - [`placement`] chooses a node.
//!
//! No I/O and no clock. Of the workspace, it depends only on `crds`.
#![forbid(unsafe_code)]

mod expand;
mod field;
mod inputs;
mod launch;
mod limits;
mod network;
pub mod placement;
mod policy;
mod refusal;
mod resolve;
mod template;

pub use inputs::{check_s3, is_relative_path, s3_access};
pub use launch::{ImageDefaults, Launch, LaunchError, SCRIPT_DIR, ScriptFile, launch};
pub use network::{destination, header_secret};
pub use policy::{Ceiling, Policies, Policy, Quota, narrow};
pub use refusal::{Denial, Refusal, SpecError};
pub use resolve::{queue_timeout, resolve, ttl_after_finished, validate};
pub use template::{prepare_run, resolve_template, script_run};
