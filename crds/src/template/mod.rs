//! A template as users write it. The doc comments here are what `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "it takes the printer columns for duplicates")]

mod status;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{LimitsSpec, NetworkSpec, Settings};
pub use status::{SandboxTemplateStatus, TemplateReason};

/// How to prepare the VM, and the defaults of the runs that start from it. Any field may change.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sandboxrun.dev",
    version = "v1alpha1",
    kind = "SandboxTemplate",
    namespaced,
    status = "SandboxTemplateStatus",
    derive = "PartialEq",
    shortname = "sbt",
    category = "sandboxrun",
    scale(spec_replicas_path = ".spec.pool.size", status_replicas_path = ".status.readyVMs"),
    doc = "SandboxTemplate is a prepared starting point for runs: a snapshot, and a pool of VMs restored from it.",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Pool", type_ = "integer", json_path = ".spec.pool.size"),
    printcolumn(name = "Warm", type_ = "integer", json_path = ".status.readyVMs"),
    printcolumn(name = "Image", type_ = "string", json_path = ".spec.image"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Revision", type_ = "string", json_path = ".status.revision", priority = 1),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1)
)]
#[serde(default, rename_all = "camelCase")]
pub struct SandboxTemplateSpec {
    /// The OCI image that gives the root file system, such as python:3-slim.
    pub image: String,
    /// A shell script, run by /bin/sh -e as root before the snapshot. Only the files that it
    /// leaves are kept. It gets no variable from a Secret or ConfigMap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prepare: Option<String>,
    /// What prepare may use. Its defaults are a run's, but for memory 2Gi, disk 4Gi and timeout
    /// 15m.
    #[serde(skip_serializing_if = "LimitsSpec::is_empty")]
    pub prepare_limits: LimitsSpec,
    /// What prepare may connect to. Runs do not inherit it. Default: nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prepare_network: Option<NetworkSpec>,
    /// Python modules that a run's script finds already imported.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preload: Vec<String>,
    /// VMs kept ready for runs.
    pub pool: Pool,
    #[serde(flatten)]
    pub settings: Settings,
}

/// VMs kept ready for runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pool {
    /// How many, across all nodes, from 0 to 1000. kubectl scale sets it.
    pub size: i64,
}
