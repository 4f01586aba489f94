//! A run as users write it. The doc comments here are what `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "it takes the printer columns for duplicates")]

mod inputs;
mod network;
mod settings;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amount, SandboxRunStatus};
pub use inputs::{InputSpec, ObjectKeys, S3Spec};
pub use network::{BasicAuthSpec, EgressRuleSpec, HeaderSpec, NetworkSpec, Reach, SecretKey};
pub use settings::{EnvSource, EnvVar, KeyRef, LimitsSpec, SecretRef, Settings};

/// What to run, and within which limits. Only cancel and ttlAfterFinished may change.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sandboxrun.dev",
    version = "v1alpha1",
    kind = "SandboxRun",
    namespaced,
    status = "SandboxRunStatus",
    derive = "PartialEq",
    shortname = "sbr",
    category = "sandboxrun",
    selectable = ".status.nodeName",
    selectable = ".status.phase",
    doc = "SandboxRun runs one program, once, in a microVM of its own, and keeps the result in its status.",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Exit", type_ = "integer", json_path = ".status.exitCode"),
    printcolumn(name = "Node", type_ = "string", json_path = ".status.nodeName"),
    printcolumn(name = "Duration", type_ = "string", json_path = ".status.duration"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Image", type_ = "string", json_path = ".spec.image", priority = 1),
    printcolumn(name = "Template", type_ = "string", json_path = ".spec.template", priority = 1),
    printcolumn(name = "From", type_ = "string", json_path = ".status.startedFrom", priority = 1),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1)
)]
#[serde(default, rename_all = "camelCase")]
pub struct SandboxRunSpec {
    /// The OCI image that gives the root file system, such as python:3-slim. Set this or template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// A SandboxTemplate of this namespace to start from. It gives the image, and a default for
    /// each setting that the run leaves out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    #[serde(flatten)]
    pub settings: Settings,
    /// Source code, written to a file whose path follows command and args. It gets LF line ends
    /// and no byte-order mark; nothing in it is expanded. With no command, its #! line names the
    /// interpreter; without one, the image's entrypoint and cmd do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// The name of the script's file, for tools that need an extension. Default: script.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script_name: Option<String>,
    /// Arguments for the script itself, which follow its path. Expanded like command.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub script_args: Vec<String>,
    /// What the program reads from its standard input, followed by end of file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// Files that the program finds under /in, read-only.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<InputSpec>,
    /// None keeps the run's data off the node's disk and out of the operator's store. Its spec
    /// and status are in etcd all the same. Default: Standard, unless a SandboxPolicy says None.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
    /// How long the run may stay Pending, such as 5m. Default: without end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_timeout: Option<Amount>,
    /// The time allowed from binding to the program's start, the image pull included.
    /// Default: 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_timeout: Option<Amount>,
    /// Deletes the run this long after it finishes, such as 1h. Default: the run is kept, so that
    /// GitOps never repeats it, unless a SandboxPolicy has a maxTtl.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_after_finished: Option<Amount>,
    /// Set to true to stop the run, which then fails with the reason Cancelled. It cannot be
    /// taken back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cancel: bool,
}

/// What the platform may keep of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Retention {
    #[default]
    Standard,
    None,
}

impl Retention {
    pub fn is_standard(&self) -> bool {
        *self == Self::Standard
    }
}
