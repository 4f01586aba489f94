//! Registries that are busy, broken or lying.

use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::Bytes;
use futures::stream;
use sandboxrun_images::Fault;

use crate::fake_registry::{FakeRegistry, Seen, in_halves, reply};
use crate::{Node, TempDir, assert_fails, eventually, skip_seconds};

fn damaged(seen: &Seen, position: usize) -> axum::response::Response {
    let mut content = seen.content.clone().unwrap().to_vec();
    content[position] ^= 1;
    reply(200, &[], content)
}

fn endless() -> axum::response::Response {
    let chunks = stream::repeat_with(|| Ok::<_, std::io::Error>(Bytes::from_static(&[0; 4096])));
    reply(200, &[], Body::from_stream(chunks))
}

#[tokio::test]
async fn too_many_requests_is_waited_out() {
    let registry = FakeRegistry::holding("x").await;
    let mut refused = Vec::new();
    registry.intercept(move |seen| {
        let is_new = !refused.contains(&seen.path);
        refused.push(seen.path.clone());
        is_new.then(|| reply(429, &[("retry-after", "1")], ""))
    });
    let started = Instant::now();
    Node::new().pull(&registry.name).await.unwrap();
    assert!(started.elapsed() >= Duration::from_secs(3), "a manifest, a config and a layer");
    assert_eq!(registry.seen().len(), 6);
}

#[tokio::test]
async fn a_refusal_is_not_retried_and_is_quoted_short_and_plain() {
    let registry = FakeRegistry::holding("x").await;
    let body = format!(r#"{{"errors": [{{"message": "no\u001b[2J\n{}"}}]}}"#, "x".repeat(9000));
    registry.intercept(move |_| Some(reply(404, &[], body.clone())));
    let error = Node::new().pull(&registry.name).await.unwrap_err();
    let message = error.to_string();
    assert!(message.contains("image was not found (no?[2J?xx") && message.len() < 400, "{message}");
    assert_eq!((error.fault(), registry.seen().len()), (Fault::Spec, 1));
}

#[tokio::test]
async fn a_broken_download_resumes_whether_or_not_the_registry_has_ranges() {
    let whole = FakeRegistry::holding("abc").await;
    let node = Node::new();
    let expected = std::fs::read(node.pull(&whole.name).await.unwrap().path()).unwrap();
    for has_ranges in [true, false] {
        let registry = FakeRegistry::holding("abc").await;
        registry.intercept(move |seen| {
            let content = seen.content.clone().filter(|_| seen.is_layer())?;
            if seen.range.is_empty() {
                let start = Ok::<_, std::io::Error>(content.slice(..1000));
                return Some(reply(200, &[], Body::from_stream(stream::iter([start]))));
            }
            let range = [("content-range", "bytes 1000-301567/301568")];
            has_ranges.then(|| reply(206, &range, content.slice(1000..)))
        });
        let image = node.pull(&registry.name).await.unwrap();
        assert!(std::fs::read(image.path()).unwrap() == expected);
        assert_eq!(registry.seen().last().unwrap().range, "bytes=1000-");
    }
}

#[tokio::test]
async fn a_stalled_download_is_taken_up_again() {
    let (node, registry) = (Node::new(), FakeRegistry::holding("abc").await);
    let mut stalls = 0..1;
    registry.intercept(move |seen| {
        (seen.is_layer() && stalls.next().is_some())
            .then(|| in_halves(seen, std::future::pending()))
    });
    let pass_time = async {
        eventually(|| registry.layer_requests() == 1).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
        skip_seconds(30).await;
    };
    tokio::join!(node.pull(&registry.name), pass_time).0.unwrap();
    assert_eq!(registry.layer_requests(), 2);
}

#[tokio::test]
async fn content_that_does_not_match_its_digest_is_never_cached() {
    type Fault = fn(&Seen) -> Option<axum::response::Response>;
    let faults: [Fault; 5] = [
        |seen| seen.is_layer().then(|| damaged(seen, 5000)),
        |seen| seen.is_layer().then(|| damaged(seen, 150)),
        |seen| seen.is_layer().then(endless),
        |seen| (seen.path.contains("blobs") && !seen.is_layer()).then(|| damaged(seen, 3)),
        |_| Some(reply(200, &[("docker-content-digest", &format!("sha256:{:064}", 0))], "{}")),
    ];
    let tries = faults.map(async |fault| {
        let (node, registry) = (Node::new(), FakeRegistry::holding("x").await);
        registry.intercept(fault);
        assert_fails(node.pull(&registry.name).await, "does not match its digest");
        assert_eq!(node.file_count(), 0);
        assert!(registry.seen().iter().all(|seen| seen.path != "/foreign"));
    });
    futures::future::join_all(tries).await;
}

#[tokio::test]
async fn a_damaged_mirror_falls_back_to_the_registry() {
    let (origin, mirror) = (FakeRegistry::holding("x").await, FakeRegistry::holding("x").await);
    mirror.intercept(|seen| seen.is_layer().then(|| damaged(seen, 5000)));
    let node = Node::open(TempDir::new().unwrap(), &[(&origin.host, &mirror.host)]);
    node.pull(&origin.name).await.unwrap();
    assert_eq!((mirror.layer_requests(), origin.layer_requests(), node.file_count()), (1, 1, 2));
}

#[tokio::test]
async fn endless_answers_are_cut_off() {
    let (node, registry) = (Node::new(), FakeRegistry::holding("x").await);
    registry.intercept(|_| Some(endless()));
    assert_fails(node.pull(&registry.name).await, "over the limit of 4Mi");
    registry.intercept(|_| Some(reply(302, &[("location", "/again")], "")));
    assert_fails(node.pull(&registry.name).await, "more than 10 redirects");
}
