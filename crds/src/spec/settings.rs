//! The fields that a run and a template share.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amount, NetworkSpec};

/// What a run may set for itself, and a template as the default of its runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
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
    /// Makes the root file system read-only. /tmp and /out stay writable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_only_root: Option<bool>,
    /// Runs the program as a user other than root (65534, if the image names none), with no
    /// capabilities, no way to gain privileges, and no execution from scratch space.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unprivileged: Option<bool>,
    /// What the program may use.
    #[serde(skip_serializing_if = "LimitsSpec::is_empty")]
    pub limits: LimitsSpec,
    /// What the program may connect to. A run's replaces its template's whole. Default: nothing,
    /// not even DNS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<NetworkSpec>,
    /// Labels that the node must have, as in a Pod.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// Taints that the node may have, as in a Pod.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// Of the runs that wait, those with a higher priority are placed first. Default: 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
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
    /// Lookups and connections in all, from 1 to 10000000. Default: 10000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<i64>,
    /// Bytes sent and received over the network together, from 1Ki to 1Pi. Default: 10Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_bytes: Option<Amount>,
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
