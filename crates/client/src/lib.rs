//! A client for users of sandboxrun, on the Kubernetes API and the URLs in a status.
//!
//! - [`Cluster`] connects as `kubectl` would.
//! - [`RunHandle`] follows, cancels and deletes a run that [`Cluster::submit`] created.
//! - [`OutputFolder`] saves the files that a run left.
//! - `installation` and `nodes` read the state of the controller, the agents and their nodes.
//!
//! It prints nothing. Of the workspace, it depends only on `crds` and `rules`.
#![forbid(unsafe_code)]

mod cluster;
mod error;
mod installation;
mod nodes;
mod outputs;
mod run;

pub use cluster::{Cluster, ConnectOptions};
pub use error::Error;
pub use installation::{Leader, ServerVersion};
pub use nodes::{NodeState, NodeView};
pub use outputs::{OutputFolder, SaveError};
pub use run::RunHandle;
