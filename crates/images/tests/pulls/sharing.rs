//! Many runs that want one image at once.

use std::sync::Mutex;

use futures::future::join_all;
use sandboxrun_images::{Progress, PullRequest};
use tokio_util::sync::CancellationToken;

use crate::fake_registry::{FakeRegistry, in_halves};
use crate::{Node, eventually};

/// Stops each layer halfway, until the token is cancelled.
fn hold_layers(registry: &FakeRegistry) -> CancellationToken {
    let gate = CancellationToken::new();
    let held = gate.clone();
    registry.intercept(move |seen| {
        seen.is_layer().then(|| in_halves(seen, held.clone().cancelled_owned()))
    });
    gate
}

#[tokio::test]
async fn a_burst_of_runs_costs_one_check_for_each_namespace_and_one_download() {
    let (node, registry) = (Node::new(), FakeRegistry::holding("x").await);
    let pulls = ["a", "b"].repeat(25).into_iter().map(|ns| node.pull_as(ns, &registry.name, &[]));
    let images = Vec::from_iter(join_all(pulls).await.into_iter().map(Result::unwrap));
    assert!(images.iter().all(|image| image.path() == images[0].path()));
    assert_eq!((registry.seen().len(), registry.layer_requests()), (4, 1));
}

#[tokio::test]
async fn a_download_outlives_the_run_that_started_it() {
    let (node, registry) = (Node::new(), FakeRegistry::holding("x").await);
    let gate = hold_layers(&registry);
    let mut first = Box::pin(node.pull_as("a", &registry.name, &[]));
    tokio::select! {
        _ = &mut first => panic!("the layer is held"),
        () = eventually(|| registry.layer_requests() == 1) => {}
    }
    let reported = Mutex::new(Progress::default());
    let request = PullRequest { reference: &registry.name, namespace: "b", docker_configs: &[] };
    let second = node.store.pull(request, |progress| *reported.lock().unwrap() = progress);
    let leave = async {
        eventually(|| reported.lock().unwrap().total_bytes > 100_000).await;
        drop(first);
        gate.cancel();
    };
    tokio::join!(second, leave).0.unwrap();
    assert_eq!(registry.layer_requests(), 1);
}

#[tokio::test]
async fn a_download_that_nobody_waits_for_leaves_nothing() {
    let (node, registry) = (Node::new(), FakeRegistry::holding("x").await);
    let gate = hold_layers(&registry);
    // More often than there are turns, so that a leaked one would show.
    for round in 1..=5 {
        tokio::select! {
            _ = node.pull(&registry.name) => panic!("the layer is held"),
            () = eventually(|| registry.layer_requests() == round && node.file_count() == 1) => {}
        }
        eventually(|| node.file_count() == 0).await;
    }
    gate.cancel();
    node.pull(&registry.name).await.unwrap();
}
