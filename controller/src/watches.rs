//! Watches of runs, templates, nodes and Leases. Each object is cut down to a view before it is queued.

use std::collections::HashSet;
use std::fmt::Debug;
use std::pin::pin;

use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use sandboxrun_crds::{SandboxRun, SandboxTemplate};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::Sender;
use tracing::warn;

use crate::cluster::{Input, LeaseView, RunView, TemplateView, Watched};

/// A page is held whole, and one run can be over a megabyte.
const PAGE_SIZE: u32 = 100;
/// The client notices a dead connection only when the watch should have ended.
const WATCH_SECONDS: u32 = 60;

/// Runs are read untyped: a spec that does not deserialise must not hide the status beside it.
pub async fn runs(client: Client, inputs: Sender<Input>) {
    let api = Api::<DynamicObject>::all_with(client, &ApiResource::erase::<SandboxRun>(&()));
    let uid = |run: &DynamicObject| run.uid().unwrap_or_default();
    let seen = |run| Input::Run(Box::new(RunView::of(run)));
    follow(api, Watched::Runs, uid, seen, Input::RunGone, inputs).await;
}

pub async fn templates(client: Client, inputs: Sender<Input>) {
    let api = Api::<DynamicObject>::all_with(client, &ApiResource::erase::<SandboxTemplate>(&()));
    let uid = |template: &DynamicObject| template.uid().unwrap_or_default();
    let seen = |template| Input::Template(Box::new(TemplateView::of(template)));
    follow(api, Watched::Templates, uid, seen, Input::TemplateGone, inputs).await;
}

pub async fn nodes(client: Client, inputs: Sender<Input>) {
    let seen = |node: Node| Input::Node { name: node.name_any(), node: Some((&node).into()) };
    let gone = |name| Input::Node { name, node: None };
    follow(Api::all(client), Watched::Nodes, Node::name_any, seen, gone, inputs).await;
}

pub async fn leases(client: Client, namespace: String, inputs: Sender<Input>) {
    let api = Api::namespaced(client, &namespace);
    let seen = |lease| Input::Lease(LeaseView::of(&lease));
    follow(api, Watched::Leases, Lease::name_any, seen, Input::LeaseGone, inputs).await;
}

async fn follow<K>(
    api: Api<K>,
    watched: Watched,
    key: fn(&K) -> String,
    seen: fn(K) -> Input,
    gone: fn(String) -> Input,
    inputs: Sender<Input>,
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let config = Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS);
    let mut events = pin!(watcher(api, config).default_backoff());
    let mut known = HashSet::new();
    // Known before the present list began, and not in it so far.
    let mut unlisted = HashSet::new();
    while let Some(event) = events.next().await {
        let mut news = Vec::new();
        match event {
            Ok(Event::Init) => unlisted.extend(known.drain()),
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                let key = key(&object);
                unlisted.remove(&key);
                known.insert(key);
                news.push(seen(object));
            }
            Ok(Event::Delete(object)) => news.extend(known.take(&key(&object)).map(gone)),
            Ok(Event::InitDone) => {
                news.extend(std::mem::take(&mut unlisted).into_iter().map(gone));
                news.push(Input::Listed(watched));
            }
            Err(error) => warn!("the watch of {watched:?} will be retried: {error}"),
        }
        for input in news {
            if inputs.send(input).await.is_err() {
                return;
            }
        }
    }
}
