//! A run as users write it. The doc comments here are what `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "it takes the printer columns for duplicates")]

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amount, SandboxRunStatus};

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
    /// Secrets of this namespace that hold credentials for the image's registry, as in a Pod.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<SecretRef>,
    /// Replaces the image's entrypoint, as in a Pod. No shell is involved. $(NAME) expands to a
    /// variable of env, and $$ to $.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// Replaces the image's cmd, as in a Pod. Expanded like command.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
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
    /// Environment variables, added to those of the image, as in a Pod.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<EnvVar>,
    /// The absolute path where the program starts, created if it is missing. Default: the
    /// image's, else /.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub working_dir: Option<String>,
    /// The user ID of the program. Default: the image's user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_as_user: Option<i64>,
    /// Makes the root file system read-only. /tmp stays writable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_only_root: Option<bool>,
    /// Runs the program as a user other than root (65534, if the image names none), with no
    /// capabilities, no way to gain privileges, and no execution from scratch space.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unprivileged: Option<bool>,
    /// What the program may use.
    #[serde(skip_serializing_if = "LimitsSpec::is_empty")]
    pub limits: LimitsSpec,
    /// Labels that the node must have, as in a Pod.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// Taints that the node may have, as in a Pod.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// Of the runs that wait, those with a higher priority are placed first. Default: 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// How long the run may stay Pending, such as 5m. Default: without end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_timeout: Option<Amount>,
    /// The time allowed from binding to the program's start, the image pull included.
    /// Default: 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_timeout: Option<Amount>,
    /// Deletes the run this long after it finishes, such as 1h. Default: the run is kept, so that
    /// GitOps never repeats it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_after_finished: Option<Amount>,
    /// Set to true to stop the run, which then fails with the reason Cancelled. It cannot be
    /// taken back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cancel: bool,
}

/// What the program may use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LimitsSpec {
    /// A rate of CPU, from 10m to 32: 0.5 or 500m is half a core. Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Amount>,
    /// Memory for the program, from 16Mi to 256Gi. The guest kernel's share comes on top.
    /// Default: 256Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Amount>,
    /// Wall-clock time from the program's start, up to 168h: 500ms, 30s, 1h30m or a whole number
    /// of seconds. Default: 60s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Amount>,
    /// Total CPU time, such as 10s. Default: only the timeout bounds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_time: Option<Amount>,
    /// Processes and threads at one time, from 1 to 32768. Default: 256.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes: Option<i64>,
    /// Room for everything that the program writes, from 1Mi to 1Ti. Default: 512Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<Amount>,
    /// How much of each output stream the status keeps, from 0 to 64Ki. Default: 16Ki.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Amount>,
}

impl LimitsSpec {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A Secret of the run's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    pub name: String,
}

/// An environment variable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvVar {
    /// The variable's name: printable ASCII, with no equals sign.
    pub name: String,
    /// The value. $(NAME) expands to an earlier variable of env, and $$ to $.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// Takes the value from a Secret or ConfigMap of this namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_from: Option<EnvSource>,
}

/// Where a value comes from. Exactly one field is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvSource {
    /// A key of a Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_key_ref: Option<KeyRef>,
    /// A key of a ConfigMap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map_key_ref: Option<KeyRef>,
}

/// One key of a Secret or ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeyRef {
    /// The object's name.
    pub name: String,
    /// The key within it.
    pub key: String,
    /// If the object or key is missing, leaves the variable unset and does not fail the run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}
