//! The decisions about a run, as pure functions.
//!
//! - [`resolve`] checks a spec and applies its defaults. Its result is all that an agent executes.
//! - [`launch`] joins that with an image's config into a command line and an environment.
//! - [`placement`] chooses a node.
//!
//! No I/O and no clock. Of the workspace, it depends only on `crds`.
#![forbid(unsafe_code)]

mod expand;
mod launch;
pub mod placement;
mod resolve;

pub use launch::{ImageDefaults, Launch, LaunchError, SCRIPT_DIR, ScriptFile, launch};
pub use resolve::{SpecError, resolve, ttl_after_finished};
