//! Keeps the Node's KVM label true to the last probe.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node as NodeObject;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use sandboxrun_crds::names::KVM_LABEL;
use serde_json::json;
use tokio::time::timeout;
use tracing::warn;

use crate::backoff::Backoff;
use crate::node::{Fitness, Label, Node, NodeState, until};
use crate::request::{RequestError, patiently};

/// A Node that is registered again comes back without the label.
const REFRESH: Duration = Duration::from_secs(60);

pub struct Labeller {
    api: Api<NodeObject>,
    name: String,
    node: Node,
}

impl Labeller {
    pub fn new(client: Client, name: &str, node: Node) -> Self {
        Self { api: Api::all(client), name: name.into(), node }
    }

    pub async fn run(&self) {
        // Until the first probe ends, the label stays as an earlier agent left it.
        until(&self.node, |state| state.fitness != Fitness::Unknown).await;
        // The controller takes the label off a silent node, so a new tenure puts it back.
        let standing = |state: &NodeState| (state.fitness == Fitness::Fit, state.tenure.is_some());
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
        loop {
            let (fit, leased) = standing(&self.node.borrow());
            match self.set(fit).await {
                Ok(uid) => {
                    self.node.send_modify(|state| {
                        state.label = if fit { Label::Set } else { Label::NotSet };
                        state.uid = uid;
                    });
                    backoff.reset();
                    let news = until(&self.node, |state| standing(state) != (fit, leased));
                    let _ = timeout(REFRESH, news).await;
                }
                Err(error) => {
                    warn!("cannot label the Node: {error}");
                    self.node.send_modify(|state| state.label = Label::Failed(error.to_string()));
                    backoff.pause().await;
                }
            }
        }
    }

    /// Sets or removes the label, and gives the Node's UID.
    pub async fn set(&self, fit: bool) -> Result<Option<String>, RequestError> {
        let labels = json!({KVM_LABEL: fit.then_some("true")});
        let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
        let node = patiently(self.api.patch(&self.name, &PatchParams::default(), &patch)).await?;
        Ok(node.metadata.uid)
    }
}
