//! Writes one run's status.
//!
//! Each write is made from one version of the object, and is refused unless that is still the
//! current one. The watch shows only this node's unfinished runs, so no write can reach a final
//! status, a run bound elsewhere, or another run of the same name.

#[cfg(test)]
pub mod tests;

use kube::api::{Patch, PatchParams};
use kube::core::DeserializeGuard;
use kube::{Api, Client};
use sandboxrun_crds::{Outcome, Reason, SandboxRunStatus};
use serde_json::json;
use tokio::sync::watch;
use tracing::warn;

use super::Context;
use crate::backoff::Backoff;
use crate::dispatch::{RunObject, Seen};
use crate::journal::RunResult;
use crate::request::{RequestError, patiently};

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The object has changed or gone, and the watch will say how.
    Stale,
    TooLarge(String),
    /// The schema or an admission policy refused the content, or the UID is another.
    Invalid(String),
    Unavailable(String),
}

impl From<RequestError> for Refusal {
    fn from(error: RequestError) -> Self {
        let text = error.to_string();
        // etcd's own refusals reach the client as an internal error.
        let from_etcd = text.contains("request is too large") || text.contains("larger than max");
        match error {
            RequestError::Refused(status) => match status.code {
                404 | 409 => Self::Stale,
                413 => Self::TooLarge(text),
                400 | 422 => Self::Invalid(text),
                _ if from_etcd => Self::TooLarge(text),
                _ => Self::Unavailable(text),
            },
            RequestError::Failed(_) | RequestError::TimedOut => Self::Unavailable(text),
        }
    }
}

pub trait Store {
    /// Replaces the status of exactly the version `base`, and gives the version that results.
    async fn replace(&self, base: &Seen, status: &SandboxRunStatus) -> Result<Seen, Refusal>;
}

pub struct ApiServer {
    client: Client,
    node_name: String,
}

impl ApiServer {
    pub fn new(context: &Context) -> Self {
        Self { client: context.client.clone(), node_name: context.node_name.clone() }
    }
}

impl Store for ApiServer {
    async fn replace(&self, base: &Seen, status: &SandboxRunStatus) -> Result<Seen, Refusal> {
        // A stale version is a conflict this way, where a failed `test` would look like bad content.
        let version = base.version.0.to_string();
        let operations = serde_json::from_value(json!([
            {"op": "test", "path": "/metadata/uid", "value": base.uid.as_str()},
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
            {"op": "add", "path": "/status", "value": status},
        ]));
        let patch = Patch::<()>::Json(operations.map_err(|e| Refusal::Invalid(e.to_string()))?);
        let api: Api<DeserializeGuard<RunObject>> =
            Api::namespaced(self.client.clone(), &base.namespace);
        let stored =
            patiently(api.patch_status(&base.name, &PatchParams::default(), &patch)).await?;
        Seen::read(stored, &self.node_name).ok_or(Refusal::Stale)
    }
}

pub struct Writer<S> {
    store: S,
    seen: watch::Receiver<Seen>,
    /// The newest version known, from the watch or from the answer to a write.
    base: Seen,
    backoff: Backoff,
}

impl<S: Store> Writer<S> {
    pub fn new(store: S, seen: watch::Receiver<Seen>) -> Self {
        let base = seen.borrow().clone();
        Self { store, seen, base, backoff: Backoff::for_requests() }
    }

    /// Tries once to make a change. If it fails, pauses and returns false.
    pub async fn update(&mut self, change: impl Fn(SandboxRunStatus) -> SandboxRunStatus) -> bool {
        let Some(current) = self.current() else { return true };
        let next = change(current.clone());
        if next == current {
            return true;
        }
        let Err(refusal) = self.write(&next).await else { return true };
        self.pause(refusal).await;
        false
    }

    /// Tries until the API server has the result, or returns false if the run leaves first.
    pub async fn finish(&mut self, result: &RunResult) -> bool {
        self.backoff.reset();
        while let Some(current) = self.current() {
            let Err(refusal) = self.write_result(current, result).await else { return true };
            self.pause(refusal).await;
        }
        false
    }

    /// Starts from the whole result each time, so that a passing refusal costs no output.
    async fn write_result(
        &mut self,
        mut current: SandboxRunStatus,
        RunResult { outcome, finished_at, .. }: &RunResult,
    ) -> Result<(), Refusal> {
        // `Running` may have been written while the guest was still failing to find the command.
        current.started_at.take_if(|_| outcome.never_started);
        let mut status = current.clone().finished(outcome.clone(), finished_at.0);
        loop {
            match self.write(&status).await {
                Err(Refusal::TooLarge(_)) if status.shrink_output() => {}
                Err(Refusal::Invalid(why)) => {
                    let reason = outcome.reason;
                    let message = format!("The API server refused the result, {reason}: {why}");
                    let mut bare = Outcome::new(Reason::InternalError, message);
                    bare.never_started = outcome.never_started;
                    return self.write(&current.finished(bare, finished_at.0)).await;
                }
                other => return other,
            }
        }
    }

    /// Where the next write starts, unless the run has left.
    fn current(&mut self) -> Option<SandboxRunStatus> {
        self.seen.has_changed().ok()?;
        let seen = self.seen.borrow_and_update();
        if seen.version > self.base.version {
            self.base = seen.clone();
        }
        let observed_generation = self.base.generation;
        Some(SandboxRunStatus { observed_generation, ..self.base.status.clone() })
    }

    async fn write(&mut self, status: &SandboxRunStatus) -> Result<(), Refusal> {
        self.base = self.store.replace(&self.base, status).await?;
        self.backoff.reset();
        Ok(())
    }

    async fn pause(&mut self, refusal: Refusal) {
        if let Refusal::TooLarge(why) | Refusal::Invalid(why) | Refusal::Unavailable(why) = refusal
        {
            // The value can be the whole object, with its script and its output.
            let why = why.split_once("Invalid value").map_or(&*why, |(field, _)| field);
            warn!("cannot write the status: {why}");
        }
        tokio::select! {
            () = self.backoff.pause() => {}
            _ = self.seen.changed() => {}
        }
    }
}
