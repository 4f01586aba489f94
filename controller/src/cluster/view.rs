//! What the controller keeps of a run: no script, stdin, environment or output.

use std::fmt;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, ObjectMeta};
use sandboxrun_crds::{Limits, Phase, Reason, ResolvedRun, SandboxRunSpec, SandboxRunStatus};
use sandboxrun_rules::placement::{Demand, Request};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug)]
pub struct RunView {
    pub(super) id: ObjectId,
    pub(super) resource_version: String,
    pub(super) generation: i64,
    pub(super) created: Timestamp,
    /// Deleted, but held by someone's finalizer.
    pub(super) deleting: bool,
    pub(super) cancel: bool,
    pub(super) ttl: Option<Duration>,
    /// The GitOps tool that would create the run again.
    pub(super) tracked_by: Option<&'static str>,
    pub(super) stage: Stage,
}

#[derive(Clone, Debug)]
pub(super) enum Stage {
    Live(Box<Live>),
    Final(Final),
}

#[derive(Clone, Debug)]
pub(super) struct Live {
    pub status: SandboxRunStatus,
    /// Or what is wrong with the spec.
    pub plan: Result<Plan, String>,
    /// For a run of a template: the part of its spec that placement needs. Until that is resolved
    /// against the template, only the timeouts in `plan` mean anything.
    pub from_template: Option<Box<SandboxRunSpec>>,
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub request: Request,
    pub limits: Limits,
    pub queue_timeout: Option<Duration>,
    pub start_timeout: Duration,
}

#[derive(Clone, Debug)]
pub(super) struct Final {
    pub phase: Phase,
    pub reason: Option<Reason>,
    /// Kept only until its event is made.
    pub message: String,
    pub finished: Timestamp,
    pub observed_generation: Option<i64>,
}

impl RunView {
    /// Never fails: whatever is wrong with the object becomes that run's own trouble.
    pub fn of(DynamicObject { metadata, data, .. }: DynamicObject) -> Self {
        let created = metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
        let spec = SandboxRunSpec::deserialize(&data["spec"]);
        let status = read_status(&data["status"]);
        let stage = if status.phase.is_final() {
            Stage::Final(Final {
                phase: status.phase,
                reason: status.reason,
                message: status.message,
                finished: status.finished_at.map_or(created, |time| time.0),
                observed_generation: status.observed_generation,
            })
        } else {
            let spec = spec.map_err(|error| format!("spec: {error}"));
            let plan = spec.as_ref().map_err(Clone::clone).and_then(|spec| plan(spec, created));
            let from_template =
                spec.ok().filter(|spec| spec.template.is_some()).map(placement_part);
            Stage::Live(Box::new(Live { status, plan, from_template }))
        };
        let ttl_after_finished = field(&data["spec"], "ttlAfterFinished");
        let ttl = SandboxRunSpec { ttl_after_finished, ..SandboxRunSpec::default() };
        Self {
            tracked_by: gitops_tool(&metadata),
            id: ObjectId {
                namespace: metadata.namespace.unwrap_or_default(),
                name: metadata.name.unwrap_or_default(),
                uid: metadata.uid.unwrap_or_default(),
            },
            resource_version: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            created,
            deleting: metadata.deletion_timestamp.is_some(),
            cancel: field(&data["spec"], "cancel"),
            ttl: sandboxrun_rules::ttl_after_finished(&ttl).ok().flatten().map(Into::into),
            stage,
        }
    }

    pub(super) fn live(&self) -> Option<&Live> {
        match &self.stage {
            Stage::Live(live) => Some(live),
            Stage::Final(_) => None,
        }
    }

    pub(super) fn plan(&self) -> Option<&Plan> {
        self.live()?.plan.as_ref().ok()
    }

    /// The node of a run that is bound and not over.
    pub(super) fn node(&self) -> Option<&str> {
        self.live()?.status.node_name.as_deref()
    }

    /// Whether the run should not start, if it has not yet.
    pub(super) fn is_withdrawn(&self) -> bool {
        self.cancel || self.deleting
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}

fn plan(spec: &SandboxRunSpec, created: Timestamp) -> Result<Plan, String> {
    // A stand-in for the template, so that the run's own faults show whether or not that exists.
    let alone = spec.template.as_ref().map(|name| SandboxRunSpec {
        template: None,
        image: Some(name.clone()),
        ..spec.clone()
    });
    let run = sandboxrun_rules::resolve(alone.as_ref().unwrap_or(spec), None)
        .map_err(|error| error.to_string())?;
    Ok(Plan::new(Demand::of(&run), run, created))
}

fn placement_part(spec: SandboxRunSpec) -> Box<SandboxRunSpec> {
    let SandboxRunSpec { image, template, limits, node_selector, tolerations, priority, .. } = spec;
    Box::new(SandboxRunSpec {
        image,
        template,
        limits,
        node_selector,
        tolerations,
        priority,
        ..SandboxRunSpec::default()
    })
}

impl Plan {
    pub fn new(demand: Demand, run: ResolvedRun, created: Timestamp) -> Self {
        Self {
            limits: run.limits,
            queue_timeout: run.queue_timeout.map(Into::into),
            start_timeout: run.start_timeout.into(),
            request: Request { demand, priority: run.priority, image: run.image, created },
        }
    }
}

/// Of a status that does not read whole, such as a later release's, takes what decisions need.
fn read_status(status: &Value) -> SandboxRunStatus {
    let read = SandboxRunStatus::deserialize(status).unwrap_or_else(|_| SandboxRunStatus {
        phase: field(status, "phase"),
        node_name: field(status, "nodeName"),
        journal_id: field(status, "journalId"),
        scheduled_at: field(status, "scheduledAt"),
        started_at: field(status, "startedAt"),
        finished_at: field(status, "finishedAt"),
        observed_generation: field(status, "observedGeneration"),
        ..SandboxRunStatus::default()
    });
    SandboxRunStatus { stdout: None, stderr: None, ..read }
}

pub(super) fn field<T: DeserializeOwned + Default>(object: &Value, name: &str) -> T {
    T::deserialize(&object[name]).unwrap_or_default()
}

fn gitops_tool(metadata: &ObjectMeta) -> Option<&'static str> {
    let marks = [
        ("argocd.argoproj.io/tracking-id", "Argo CD"),
        ("argocd.argoproj.io/instance", "Argo CD"),
        ("kustomize.toolkit.fluxcd.io/name", "Flux"),
        ("helm.toolkit.fluxcd.io/name", "Flux"),
    ];
    let has = |key: &str| {
        metadata.labels.iter().chain(&metadata.annotations).any(|map| map.contains_key(key))
    };
    marks.into_iter().find(|(key, _)| has(key)).map(|(_, tool)| tool)
}
