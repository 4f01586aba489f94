use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{StatusCode, Uri};
use sandboxrun_crds::bounds::MAX_OUTPUTS;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::Barrier;
use tokio::time::Instant;

use super::*;
use crate::files::fake_client;
use crate::files::store::StoreSettings;
use crate::files::store::tests::{OWNER, fake_settings};

static LARGE: [u8; 200_000] = [7; 200_000];

/// A store on this port of loopback. With none, it cannot be reached.
fn store(port: Option<u16>) -> (Store, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
        std::fs::write(folder.path().join(name), "fake").unwrap();
    }
    let settings = StoreSettings { credentials_dir: Some(folder.path().into()), ..fake_settings() };
    (Store::new(settings, fake_client(port)).unwrap(), folder)
}

/// Answers `together` uploads at a time, and refuses the file `bad`.
async fn fake_server(together: usize) -> (u16, Arc<AtomicUsize>) {
    let (barrier, stored) = (Arc::new(Barrier::new(together)), Arc::new(AtomicUsize::new(0)));
    let count = stored.clone();
    let put = move |uri: Uri, _: axum::body::Bytes| async move {
        barrier.wait().await;
        count.fetch_add(1, Ordering::Relaxed);
        let is_bad = uri.path().ends_with("/bad");
        (if is_bad { StatusCode::BAD_REQUEST } else { StatusCode::OK }, [("etag", "1")])
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let app = Router::new().fallback(put).layer(DefaultBodyLimit::disable());
    tokio::spawn(async { axum::serve(listener, app).await });
    (port, stored)
}

async fn feed(collector: &mut Collector<'_>, files: &[(&str, &[u8])]) {
    for &(path, content) in files {
        collector.file(path.into(), content.len() as u64, content).await.unwrap();
    }
}

async fn collect(store: Result<&Store, &'static str>, files: &[(&str, &[u8])]) -> Outcome {
    let mut collector = Collector::new(store, OWNER);
    feed(&mut collector, files).await;
    collector.wait_until_uploading(0).await;
    added_to(Reason::Completed, "", collector.finish())
}

fn added_to(reason: Reason, message: &str, collected: Collected) -> Outcome {
    let mut outcome = Outcome::new(reason, message);
    collected.add_to(&mut outcome);
    outcome
}

fn fates(outcome: &Outcome) -> Vec<&str> {
    let fate = |file: &OutputFile| match (&file.text, &file.url, &file.location, &file.dropped) {
        (Some(_), None, None, None) => "inline",
        (None, Some(_), Some(_), None) => "stored",
        (None, None, None, Some(_)) => "dropped",
        _ => "confused",
    };
    outcome.outputs.iter().map(fate).collect()
}

#[tokio::test]
async fn with_no_store_a_large_file_is_hashed_and_dropped_with_the_reason() {
    let outcome = collect(Err(NO_STORE), &[("large", &LARGE), ("small", b"a")]).await;
    assert_eq!((outcome.reason, fates(&outcome)), (Reason::Completed, vec!["dropped", "inline"]));
    let large = &outcome.outputs[0];
    assert_eq!(large.sha256, Some(hex::encode(digest(&SHA256, &LARGE))));
    assert!(large.dropped.as_ref().unwrap().contains("128Ki, and the cluster has no store"));
}

#[tokio::test]
async fn files_that_the_list_leaves_out_are_uploaded_several_at_once() {
    let (port, stored) = fake_server(UPLOADS_AT_ONCE).await;
    let files = vec![("a", &b"a"[..]); MAX_OUTPUTS + 2 * UPLOADS_AT_ONCE];
    let (store, _folder) = store(Some(port));
    let outcome = collect(Ok(&store), &files).await;
    assert_eq!((outcome.reason, outcome.outputs_omitted), (Reason::Completed, 32));
    assert_eq!(stored.load(Ordering::Relaxed), 32);
    assert!(
        outcome.message.ends_with("32 entries, whose files are in s3://bucket/runs/team/uid/.")
    );
}

#[tokio::test]
async fn one_refused_file_costs_no_other() {
    let (store, _folder) = store(Some(fake_server(1).await.0));
    let outcome = collect(Ok(&store), &[("bad", &LARGE), ("good", &LARGE), ("small", b"a")]).await;
    assert_eq!(outcome.reason, Reason::OutputUploadFailed);
    assert_eq!(fates(&outcome), ["dropped", "stored", "inline"]);
    assert!(outcome.message.contains("400 Bad Request"), "{}", outcome.message);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_down_is_waited_for_once_and_hides_no_failure_of_the_programs() {
    let (store, _folder) = store(None);
    let (mut collector, began) = (Collector::new(Ok(&store), OWNER), Instant::now());
    feed(&mut collector, &[("a", &LARGE[..]); 10 * UPLOADS_AT_ONCE]).await;
    collector.wait_until_uploading(0).await;
    assert!(began.elapsed() < Duration::from_secs(10));

    let outcome = added_to(Reason::Timeout, "Too slow.", collector.finish());
    assert_eq!(outcome.reason, Reason::Timeout);
    assert!(outcome.message.starts_with("Too slow. Not all of /out was kept: an upload failed"));
    assert!(outcome.outputs.iter().all(|file| file.dropped.is_some() && file.sha256.is_some()));
}

#[tokio::test]
async fn an_early_end_gives_no_url_that_the_store_has_not_confirmed() {
    let (store, _folder) = store(Some(fake_server(2).await.0));
    let mut collector = Collector::new(Ok(&store), OWNER);
    feed(&mut collector, &[("small", b"a"), ("unanswered", &LARGE)]).await;
    assert!(collector.file("cut".into(), 2, &b"a"[..]).await.is_err());
    let outcome = added_to(Reason::Completed, "", collector.finish());
    assert_eq!(fates(&outcome), ["inline", "dropped", "dropped"]);
}
