//! Who may use an image, where credentials go, and when a registry is asked again.

use crate::fake_registry::{FakeRegistry, reply};
use crate::{Node, TempDir, assert_fails, eventually, skip_seconds};

/// `user:right`.
const RIGHT_LOGIN: &str = "Basic dXNlcjpyaWdodA==";

fn require_password(registry: &FakeRegistry) {
    let challenge = || reply(401, &[("www-authenticate", "Basic realm=\"x\"")], "");
    registry.intercept(move |seen| (seen.authorization != RIGHT_LOGIN).then(challenge));
}

#[tokio::test]
async fn a_warm_pull_asks_nothing_and_a_moved_tag_is_noticed_in_thirty_seconds() {
    let (node, registry) = (Node::new(), FakeRegistry::holding("one").await);
    let first = node.pull(&registry.name).await.unwrap();
    let requests = registry.seen().len();
    registry.push("two");
    assert_eq!(node.pull(&registry.name).await.unwrap().path(), first.path());
    assert_eq!(registry.seen().len(), requests);
    skip_seconds(30).await;
    assert_eq!(node.pull(&registry.name).await.unwrap().config().cmd, ["two"]);
    let pinned = node.pull(&format!("{}@{}", registry.name, first.digest())).await.unwrap();
    assert_eq!((pinned.path(), registry.layer_requests()), (first.path(), 2));
}

#[tokio::test]
async fn a_name_in_steady_use_is_checked_in_the_background() {
    let (node, registry) = (Node::new(), FakeRegistry::holding("one").await);
    node.pull(&registry.name).await.unwrap();
    registry.push("two");
    skip_seconds(10).await;
    assert_eq!(node.pull(&registry.name).await.unwrap().config().cmd, ["one"]);
    eventually(|| node.store.cached().is_empty()).await;
    assert_eq!(registry.seen().last().unwrap().method, "HEAD");
    assert_eq!(node.pull(&registry.name).await.unwrap().config().cmd, ["two"]);
}

#[tokio::test]
async fn a_cached_image_opens_only_to_credentials_that_the_registry_accepts() {
    let (node, registry) = (Node::new(), FakeRegistry::holding("private").await);
    require_password(&registry);
    let name = &registry.name;
    node.pull_as("a", name, &["wrong", "right"]).await.unwrap();
    assert_fails(node.pull_as("a", name, &[]).await, "imagePullSecrets has none");
    assert_fails(node.pull_as("b", name, &["wrong"]).await, "refused the pull secret");
    let requests = registry.seen().len();
    node.pull_as("b", name, &["right"]).await.unwrap();
    assert!(registry.seen().len() > requests && registry.layer_requests() == 1);

    registry.intercept(|_| Some(reply(403, &[], "")));
    skip_seconds(30).await;
    assert_fails(node.pull_as("b", name, &["right"]).await, "refused the pull secret");
}

#[tokio::test]
async fn a_copy_of_a_manifest_does_not_open_the_cached_image() {
    let (node, private) = (Node::new(), FakeRegistry::holding("private").await);
    node.pull_as("a", &private.name, &[]).await.unwrap();
    let copy = FakeRegistry::holding("private").await;
    copy.intercept(|seen| seen.is_layer().then(|| reply(404, &[], "")));
    assert_fails(node.pull_as("b", &copy.name, &[]).await, "content was not found");
}

#[tokio::test]
async fn in_an_outage_only_those_approved_before_go_on_even_after_a_restart() {
    let (node, registry) = (Node::new(), FakeRegistry::holding("one").await);
    let digest = node.pull_as("a", &registry.name, &[]).await.unwrap().digest().to_owned();
    registry.intercept(|_| Some(reply(503, &[("retry-after", "3600")], "")));
    let node = Node::open(node.folder, &[]);
    let [cached] = &node.store.cached()[..] else { panic!() };
    assert_eq!((&cached.names[0], &cached.digest), (&format!("{}:latest", registry.name), &digest));
    assert_eq!(node.pull_as("a", &registry.name, &[]).await.unwrap().digest(), digest);
    assert_fails(node.pull_as("b", &registry.name, &[]).await, "503");
}

#[tokio::test]
async fn a_token_is_fetched_again_when_it_expires_and_never_follows_a_redirect() {
    let (registry, storage) = (FakeRegistry::holding("x").await, FakeRegistry::holding("x").await);
    let challenge = format!("Bearer realm=\"http://{}/token\",service=\"a b\"", registry.host);
    let (storage_host, mut issued) = (storage.host.clone(), 0);
    registry.intercept(move |seen| {
        if seen.path == "/token?service=a+b&scope=repository%3Aapp%3Apull" {
            issued += 1;
            let status = if seen.authorization == RIGHT_LOGIN { 200 } else { 401 };
            return Some(reply(status, &[], format!(r#"{{"access_token": "t{issued}"}}"#)));
        }
        if seen.authorization != if seen.is_layer() { "Bearer t2" } else { "Bearer t1" } {
            return Some(reply(401, &[("www-authenticate", &challenge)], ""));
        }
        let location = format!("http://{storage_host}{}", seen.path);
        seen.is_layer().then(|| reply(307, &[("location", &location)], ""))
    });
    Node::new().pull_as("a", &registry.name, &["right"]).await.unwrap();
    let [seen] = &storage.seen()[..] else { panic!() };
    assert!(seen.is_layer() && seen.authorization.is_empty());
}

#[tokio::test]
async fn the_target_of_a_redirect_cannot_ask_for_the_credentials() {
    let (registry, other) = (FakeRegistry::holding("x").await, FakeRegistry::holding("x").await);
    let location = format!("http://{}/elsewhere", other.host);
    registry.intercept(move |_| Some(reply(302, &[("location", &location)], "")));
    let challenge = format!("Bearer realm=\"http://{}/token\"", other.host);
    other.intercept(move |_| Some(reply(401, &[("www-authenticate", &challenge)], "")));
    assert_fails(Node::new().pull_as("a", &registry.name, &["right"]).await, "refused");
    assert!(other.seen().iter().all(|seen| seen.authorization.is_empty()));
}

#[tokio::test]
async fn a_mirror_is_asked_first_and_without_the_registrys_credentials() {
    let (origin, mirror) = (FakeRegistry::holding("o").await, FakeRegistry::holding("m").await);
    let node = Node::open(TempDir::new().unwrap(), &[(&origin.host, &mirror.host)]);
    require_password(&origin);
    assert_eq!(node.pull_as("a", &origin.name, &["right"]).await.unwrap().config().cmd, ["m"]);
    assert!(origin.seen().is_empty() && mirror.seen()[0].path.contains("?ns=127.0.0.1"));

    require_password(&mirror);
    assert_eq!(node.pull_as("b", &origin.name, &["right"]).await.unwrap().config().cmd, ["o"]);
    assert!(mirror.seen().iter().all(|seen| seen.authorization.is_empty()));
}
