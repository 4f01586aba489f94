//! A client for users of sandboxrun, on the Kubernetes API alone.
//!
//! - [`Cluster`] connects as `kubectl` would.
//! - [`RunHandle`] follows, cancels and deletes a run that [`Cluster::submit`] created.
//! - `installation` and `nodes` read the state of the controller, the agents and their nodes.
//!
//! It prints nothing. Of the workspace, it depends only on `crds`.
#![forbid(unsafe_code)]

mod cluster;
mod error;
mod installation;
mod nodes;
mod run;

pub use cluster::{Cluster, ConnectOptions};
pub use error::Error;
pub use installation::{Leader, ServerVersion};
pub use nodes::{NodeState, NodeView};
pub use run::RunHandle;
