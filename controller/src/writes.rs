//! The writes that `cluster` asks for. Each is tried once; `cluster` hears how it went.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::core::Request;
use kube::{Api, Client, Resource};
use sandboxrun_crds::names::KVM_LABEL;
use sandboxrun_crds::{Outcome, Reason, SandboxRun, SandboxTemplate};
use sandboxrun_rpc::{Grant, GrantId};
use sandboxrun_rules::Policies;
use serde_json::{Value, json};
use tokio::sync::mpsc::Sender;
use tracing::{debug, info, warn};

use crate::cluster::{Change, Grounds, Input, Needs, ObjectId, SecretRead, Setback};
use crate::cluster::{TemplateWrite, Write, Written};
use crate::confirm::{Confirmer, GRANT_SLACK};
use crate::references::References;
use crate::request::{RequestError, bounded};

const FIELD_MANAGER: &str = "sandboxrun-controller";

#[derive(Clone)]
pub struct Writer {
    client: Client,
    /// Where the Leases are.
    namespace: String,
    references: References,
    confirmer: Confirmer,
    inputs: Sender<Input>,
}

impl Writer {
    pub fn new(client: Client, namespace: String, inputs: Sender<Input>) -> Self {
        let (references, confirmer) =
            (References::new(client.clone()), Confirmer::new(client.clone()));
        Self { client, namespace, references, confirmer, inputs }
    }

    pub async fn write(self, write: Write) {
        let (namespace, uid) = (&write.run.namespace, write.run.uid.clone());
        match &write.change {
            Change::Bind(_, id, grounds) => {
                let began = Instant::now();
                let confirm = self.confirmer.confirm(namespace, &grounds.policies, GRANT_SLACK);
                let (Some(bound), confirmed) = tokio::join!(self.store(&write), confirm) else {
                    return;
                };
                let grant = match confirmed {
                    // The answer has the whole spec, which the cache does not.
                    Ok(()) => self.prepare(bound, *id, grounds, began).await,
                    Err(setback) => Err(setback),
                };
                let _ = self.inputs.send(Input::Prepared { uid, grant }).await;
            }
            // A denial is final, and the policy may have been loosened just before the run came.
            Change::Deny(_, policies, seen)
                if self.confirmer.confirm(namespace, policies, seen.elapsed()).await.is_err() =>
            {
                let _ = self.inputs.send(Input::Written { uid, written: Written::Failed }).await;
            }
            _ => drop(self.store(&write).await),
        }
    }

    /// Returns the run as the write left it, if it was stored.
    async fn store(&self, write: &Write) -> Option<Value> {
        let result = self.send(write).await;
        let (run, uid) = (&write.run, write.run.uid.clone());
        let written = match &result {
            // No watch event follows a write that a CRD or a webhook has pruned to nothing.
            Ok(answer) if answer["metadata"]["resourceVersion"] == write.resource_version => {
                Written::Failed
            }
            Ok(_) => Written::Stored,
            Err(error) if error.is_outdated() => Written::Outdated,
            Err(error) => {
                warn!(%run, "cannot write the run: {error}");
                Written::Failed
            }
        };
        debug!(%run, change = ?write.change, ?written);
        let _ = self.inputs.send(Input::Written { uid, written }).await;
        result.ok().filter(|_| written == Written::Stored)
    }

    /// The answer stays untyped, since an invalid run must be written too.
    async fn send(&self, write: &Write) -> Result<Value, RequestError> {
        bounded(async { self.client.request(request(write)?).await }).await
    }

    async fn prepare(
        &self,
        bound: Value,
        id: GrantId,
        Grounds { policies, served }: &Grounds,
        bound_at: Instant,
    ) -> Result<Box<Grant>, Setback> {
        let refuse = |reason, problem: &dyn Display| {
            Setback::Fail(Box::new(Outcome::never_started(reason, problem.to_string())))
        };
        let SandboxRun { metadata, spec, status } =
            serde_json::from_value(bound).map_err(|error| refuse(Reason::InvalidSpec, &error))?;
        let ObjectId { namespace, name, uid } = ObjectId::of(&metadata);
        let template = served.as_ref().map(|served| &served.template);
        let mut run = sandboxrun_rules::resolve(&spec, template, policies)
            .map_err(|refusal| refuse(refusal.reason(), &refusal))?;
        if served.is_some() {
            run.image_pull_secrets.clear();
        }
        let pull_secrets = self.references.fill_in(&namespace, &mut run).await?;
        let grant = Box::new(Grant {
            id,
            namespace,
            name,
            uid,
            resource_version: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            status: status.unwrap_or_default(),
            start_within: run.start_timeout.to_std().saturating_sub(bound_at.elapsed()),
            run,
            pull_secrets,
            template: served.as_deref().cloned(),
        });
        if !grant.fits_link() {
            let problem = "the spec and what it takes from Secrets and ConfigMaps are too large \
                           to send to a node; use s3 for large inputs";
            return Err(refuse(Reason::InputUnavailable, &problem));
        }
        Ok(grant)
    }

    /// A write that fails is made again by a later round, which still sees the old status.
    pub async fn write_template(
        self,
        TemplateWrite { template, resource_version, status }: TemplateWrite,
    ) {
        let requests = Request::new(SandboxTemplate::url_path(&(), Some(&template.namespace)));
        let write = async {
            let request =
                guarded_patch(&requests, &template, &resource_version, "/status", json!(status))?;
            self.client.request::<Value>(request).await
        };
        if let Some(error) = bounded(write).await.err().filter(|error| !error.is_outdated()) {
            warn!(%template, "cannot write the template's status: {error}");
        }
    }

    pub async fn fetch(self, template: ObjectId, needs: Needs, confirm: Option<Arc<Policies>>) {
        let ObjectId { namespace, uid, .. } = template;
        let found = async {
            if let Some(policies) = confirm {
                self.confirmer.confirm(&namespace, &policies, Duration::ZERO).await?;
            }
            self.references.for_template(&namespace, &needs).await
        };
        let found = found.await;
        let _ = self.inputs.send(Input::Fetched { uid, needs, found }).await;
    }

    pub async fn read_secret(self, read: SecretRead) {
        let values = self.references.poll(&read).await.inspect_err(|error| {
            warn!(read.namespace, read.name, "cannot read a live run's Secret again: {error}");
        });
        let _ = self.inputs.send(Input::Secret { read, values: values.ok() }).await;
    }

    pub async fn unlabel(self, node: String) {
        let patch = Patch::Merge(json!({"metadata": {"labels": {KVM_LABEL: null}}}));
        match bounded(Api::<Node>::all(self.client).patch(&node, &params(), &patch)).await {
            Ok(_) => info!(node, "removed the label {KVM_LABEL}: the node's agent is gone"),
            Err(error) => warn!(node, "cannot remove the label {KVM_LABEL}: {error}"),
        }
    }

    pub async fn delete_lease(self, name: String, resource_version: String) {
        let leases = Api::<Lease>::namespaced(self.client, &self.namespace);
        match bounded(leases.delete(&name, &unchanged_since(None, &resource_version))).await {
            Ok(_) => info!(lease = name, "deleted the Lease of a node that is gone"),
            Err(error) => warn!(lease = name, "cannot delete the Lease: {error}"),
        }
    }
}

fn request(write: &Write) -> kube::Result<axum::http::Request<Vec<u8>>> {
    let Write { run, resource_version, change } = write;
    let requests = Request::new(SandboxRun::url_path(&(), Some(&run.namespace)));
    let (path, value) = match change {
        Change::Bind(status, ..) | Change::Deny(status, ..) | Change::Status(status) => {
            ("/status", json!(status))
        }
        Change::ObservedGeneration(generation) => ("/status/observedGeneration", json!(generation)),
        Change::Delete => {
            let params = unchanged_since(Some(&run.uid), resource_version);
            return requests.delete(&run.name, &params).map_err(kube::Error::BuildRequest);
        }
    };
    guarded_patch(&requests, run, resource_version, path, value)
}

/// A JSON patch, because a merge patch of a status ignores a wrong UID.
fn guarded_patch(
    requests: &Request,
    object: &ObjectId,
    resource_version: &str,
    path: &str,
    value: Value,
) -> kube::Result<axum::http::Request<Vec<u8>>> {
    let operations = json!([
        {"op": "test", "path": "/metadata/uid", "value": object.uid},
        {"op": "replace", "path": "/metadata/resourceVersion", "value": resource_version},
        {"op": "add", "path": path, "value": value},
    ]);
    let patch =
        Patch::<()>::Json(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
    requests
        .patch_subresource("status", &object.name, &params(), &patch)
        .map_err(kube::Error::BuildRequest)
}

fn params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

fn unchanged_since(uid: Option<&String>, resource_version: &str) -> DeleteParams {
    let resource_version = Some(resource_version.to_owned());
    DeleteParams::default().preconditions(Preconditions { uid: uid.cloned(), resource_version })
}
