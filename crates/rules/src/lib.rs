//! The decisions about a run, as pure functions.
//!
//! - [`resolve`] checks a spec and applies its defaults. Its result is all that an agent executes.
//! - [`resolve_template`] does the same for a template, and gives it a revision.
//! - [`launch`] joins a resolved run with an image's config into a command line and an environment.
//! - [`placement`] chooses a node.
//!
//! No I/O and no clock. Of the workspace, it depends only on `crds`.
#![forbid(unsafe_code)]

mod expand;
mod launch;
pub mod placement;
mod resolve;
mod template;

pub use launch::{ImageDefaults, Launch, LaunchError, SCRIPT_DIR, ScriptFile, launch};
pub use resolve::{SpecError, queue_timeout, resolve, ttl_after_finished};
pub use template::{prepare_run, resolve_template, script_run};
