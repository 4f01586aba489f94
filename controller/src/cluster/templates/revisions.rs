//! One template. Runs get the last revision that was built until the present one is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::api::DynamicObject;
use sandboxrun_crds::{ResolvedTemplate, SandboxTemplateSpec, SandboxTemplateStatus};
use sandboxrun_rpc::{PullSecret, TemplateKey, TemplateOrder};
use serde::Deserialize;

use super::Name;
use crate::cluster::view::{ObjectId, field};
use crate::cluster::{Action, Now, Setback};

/// Registries' tokens are rotated, and a node may need the image at any time.
const SECRETS_REFRESH: Duration = Duration::from_secs(60);
const SECRETS_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct TemplateView {
    pub(super) id: ObjectId,
    pub(super) resource_version: String,
    pub(super) generation: i64,
    /// Or what is wrong with the spec.
    pub(super) resolved: Result<ResolvedTemplate, String>,
    pub(super) status: SandboxTemplateStatus,
}

pub(super) struct Template {
    pub view: TemplateView,
    /// The spec's revision, once its pull secrets are read. It has a digest once a node built it.
    pub current: Option<Arc<TemplateOrder>>,
    /// What runs get until then.
    pub previous: Option<Arc<TemplateOrder>>,
    pub secrets: Secrets,
    /// The message of the status that it should have.
    pub summary: String,
    pub last_write: Option<Instant>,
}

pub(super) struct Secrets {
    names: Vec<String>,
    /// `None` until the first read ends.
    pub found: Option<Result<Vec<PullSecret>, String>>,
    /// `None` while a read is under way.
    next_read: Option<Instant>,
}

impl TemplateView {
    pub fn of(DynamicObject { metadata, data, .. }: DynamicObject) -> Self {
        let resolved = SandboxTemplateSpec::deserialize(&data["spec"])
            .map_err(|error| format!("spec: {error}"))
            .and_then(|spec| {
                sandboxrun_rules::resolve_template(&spec).map_err(|error| error.to_string())
            });
        Self {
            id: ObjectId {
                namespace: metadata.namespace.unwrap_or_default(),
                name: metadata.name.unwrap_or_default(),
                uid: metadata.uid.unwrap_or_default(),
            },
            resource_version: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            resolved,
            status: field(&data, "status"),
        }
    }

    pub(super) fn name(&self) -> Name {
        (self.id.namespace.clone(), self.id.name.clone())
    }
}

impl Template {
    pub fn new(view: TemplateView, now: Now) -> Self {
        Self {
            view,
            current: None,
            previous: None,
            secrets: Secrets {
                names: Vec::new(),
                found: Some(Ok(Vec::new())),
                next_read: Some(now.instant),
            },
            summary: "it has not been built yet".into(),
            last_write: None,
        }
    }

    /// The revision that new runs get.
    pub fn serving(&self) -> Option<&Arc<TemplateOrder>> {
        let built = self.current.as_ref().filter(|current| current.image_digest.is_some());
        built.or(self.previous.as_ref())
    }

    /// Follows the spec and the pull secrets, and asks for those when they are due.
    pub fn refresh(&mut self, now: Now) -> Option<Action> {
        let read = self.read_pull_secrets(now);
        let order = self.order();
        if self.current.as_ref().map(Arc::as_ref) != order.as_ref() {
            self.previous = self.serving().cloned();
            self.current = order.map(Arc::new);
            self.retire_previous();
        }
        read
    }

    /// A node has built the present revision, from the image with this digest.
    pub fn pin(&mut self, digest: String) {
        if let Some(current) = &mut self.current {
            let order =
                TemplateOrder { image_digest: Some(digest), ..TemplateOrder::clone(current) };
            *current = Arc::new(order);
            self.retire_previous();
        }
    }

    fn retire_previous(&mut self) {
        if self.current.as_ref().is_some_and(|current| current.image_digest.is_some()) {
            self.previous = None;
        }
    }

    fn order(&self) -> Option<TemplateOrder> {
        let TemplateView { id, resolved, status, .. } = &self.view;
        let template = resolved.as_ref().ok()?;
        let pull_secrets = self.secrets.found.as_ref()?.as_ref().ok()?.clone();
        let key = TemplateKey { uid: id.uid.clone(), revision: template.revision.clone() };
        // The status carries the digest from one leader to the next.
        let stored =
            status.image_digest.clone().filter(|_| status.revision.as_ref() == Some(&key.revision));
        let known = self.serving().filter(|served| served.key == key);
        Some(TemplateOrder {
            image_digest: known.and_then(|served| served.image_digest.clone()).or(stored),
            key,
            namespace: id.namespace.clone(),
            name: id.name.clone(),
            template: template.clone(),
            pull_secrets,
            pool: 0,
        })
    }

    fn read_pull_secrets(&mut self, now: Now) -> Option<Action> {
        let names = &self.view.resolved.as_ref().ok()?.defaults.image_pull_secrets;
        if *names != self.secrets.names {
            let found = names.is_empty().then(|| Ok(Vec::new()));
            self.secrets = Secrets { names: names.clone(), found, next_read: Some(now.instant) };
        }
        self.secrets.next_read.take_if(|at| *at <= now.instant && !names.is_empty())?;
        let ObjectId { uid, namespace, .. } = self.view.id.clone();
        Some(Action::ReadPullSecrets { uid, namespace, names: names.clone() })
    }

    pub fn take_pull_secrets(
        &mut self,
        names: &[String],
        found: Result<Vec<PullSecret>, Setback>,
        now: Now,
    ) {
        let secrets = &mut self.secrets;
        if secrets.names != names {
            return;
        }
        secrets.next_read =
            Some(now.instant + if found.is_ok() { SECRETS_REFRESH } else { SECRETS_RETRY });
        match found {
            Ok(found) => secrets.found = Some(Ok(found)),
            // The API server's trouble says nothing about the Secret.
            Err(Setback::Requeue(_)) if matches!(secrets.found, Some(Ok(_))) => {}
            Err(Setback::Requeue(problem)) => secrets.found = Some(Err(problem)),
            Err(Setback::Fail(outcome)) => secrets.found = Some(Err(outcome.message)),
        }
    }
}
