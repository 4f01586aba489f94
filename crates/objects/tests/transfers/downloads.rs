use sandboxrun_objects::{Cause, Error};
use tokio::io::AsyncReadExt;

use crate::fake_store::{FakeStore, Reply, Request, cut_reply, pattern, reply};

async fn download(store: &FakeStore) -> Result<Vec<u8>, Cause> {
    let mut reader = store.bucket().get("key").await.map_err(|error| error.cause)?.into_reader();
    let mut bytes = Vec::new();
    let read = reader.read_to_end(&mut bytes).await;
    read.map(|_| bytes).map_err(|error| error.downcast::<Error>().unwrap().cause)
}

/// The range that was asked for, cut after `at_most` bytes.
fn serve_range(request: &Request, object: &[u8], etag: &str, at_most: usize) -> Reply {
    let (size, etag) = (object.len(), format!("etag: {etag}\r\n"));
    let Some(range) = request.header("range") else {
        return cut_reply(200, &etag, object, at_most.min(size));
    };
    let start: usize = range.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap();
    let headers = format!("{etag}content-range: bytes {start}-{}/{size}\r\n", size - 1);
    cut_reply(206, &headers, &object[start..], at_most.min(size - start))
}

#[tokio::test]
async fn a_download_resumes_for_as_long_as_it_gets_further() {
    let object = pattern(7 << 20);
    let served = object.clone();
    let store =
        FakeStore::start(move |request| serve_range(request, &served, "\"1\"", 1_100_000)).await;
    assert!(download(&store).await.unwrap() == object);
    let requests = store.requests.borrow();
    assert_eq!(requests.len(), 7);
    assert!(requests[1..].iter().all(|request| request.header("if-match") == Some("\"1\"")));
}

#[tokio::test]
async fn a_trickle_of_broken_connections_is_given_up() {
    let store = FakeStore::start(|request| serve_range(request, &pattern(100), "\"1\"", 1)).await;
    assert!(matches!(download(&store).await, Err(Cause::Broken(_))));
    assert_eq!(store.count("get"), 5);
}

#[tokio::test]
async fn two_versions_are_never_mixed() {
    for heeds_if_match in [true, false] {
        let store = FakeStore::start(move |request| match request.header("range") {
            None => serve_range(request, b"old old", "\"1\"", 3),
            Some(_) if heeds_if_match => reply(412, "", b""),
            Some(_) => serve_range(request, b"new new", "\"2\"", 7),
        });
        assert_eq!(download(&store.await).await, Err(Cause::Changed));
    }
    let store = FakeStore::start(|request| serve_range(request, b"old old", "W/\"1\"", 3)).await;
    assert!(matches!(download(&store).await, Err(Cause::Broken(_))));
    assert_eq!(store.count("get"), 1);
}

#[tokio::test]
async fn an_empty_object_is_empty() {
    let store = FakeStore::start(|_| reply(200, "", b"")).await;
    assert_eq!(download(&store).await, Ok(Vec::new()));
}

#[tokio::test]
async fn a_size_is_asked_for_with_head_and_a_refusal_explained_by_get() {
    let store = FakeStore::start(|request| match request.head.split_once(" http").unwrap().0 {
        "head /data/there" => cut_reply(200, "", &[0; 9], 0),
        "head /data/gone" => reply(404, "", b""),
        _ => reply(404, "", b"<Error><Code>NoSuchKey</Code></Error>"),
    })
    .await;
    assert_eq!(store.bucket().size("there").await, Ok(9));
    assert_eq!(store.count("get"), 0);
    let error = store.bucket().size("gone").await.unwrap_err();
    assert_eq!(error.to_string(), "s3://data/gone: the server answered 404 Not Found (NoSuchKey)");
}
