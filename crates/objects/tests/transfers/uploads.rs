use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use sandboxrun_objects::Cause;
use tokio::io::{AsyncReadExt, repeat};
use tokio_util::io::InspectReader;

use crate::fake_store::{FakeStore, Reply, Request, pattern, reply};

const MIB: usize = 1 << 20;

fn accept(request: &Request) -> Reply {
    let document: &[u8] = match request.head.split_once(" http").unwrap().0 {
        "post /data/key?uploads=" => b"<Result><UploadId>u</UploadId></Result>",
        "post /data/key?uploadid=u" => b"<Result><ETag>all</ETag></Result>",
        _ => b"",
    };
    reply(200, &format!("etag: first-{}\r\n", request.body.first().unwrap_or(&0)), document)
}

async fn upload(store: &FakeStore, size: usize, source: &[u8]) -> Result<(), Cause> {
    let upload = store.bucket().put("key", size as u64, source).await.map_err(|e| e.cause)?;
    upload.finish().await.map_err(|error| error.cause)
}

async fn wait_for_abort(store: &mut FakeStore) {
    let is_abort = |request: &Request| request.head.starts_with("delete /data/key?uploadid=u ");
    store.requests.wait_for(|requests| requests.iter().any(is_abort)).await.unwrap();
}

#[tokio::test]
async fn up_to_one_part_goes_in_one_request() {
    for size in [0, 1, 8 * MIB] {
        let store = FakeStore::start(accept).await;
        upload(&store, size, &pattern(size)).await.unwrap();
        let [request] = &store.requests.borrow()[..] else { panic!("expected one request") };
        assert!(request.head.starts_with("put /data/key ") && request.body == pattern(size));
        assert_eq!(request.header("content-length"), Some(size.to_string().as_str()));
    }
}

#[tokio::test]
async fn parts_are_sent_again_and_joined_in_order() {
    let (mut part_failed, mut joining_failed) = (false, false);
    let store = FakeStore::start(move |request| {
        if request.head.contains("partnumber=1&") && !std::mem::replace(&mut part_failed, true) {
            return Some(Vec::new());
        }
        if request.head.contains("key?uploadid") && !std::mem::replace(&mut joining_failed, true) {
            return reply(200, "", b"<Error><Code>InternalError</Code></Error>");
        }
        accept(request)
    })
    .await;
    let object = pattern(16 * MIB + 1);
    upload(&store, object.len(), &object).await.unwrap();

    assert_eq!((store.count("put"), store.count("post"), store.count("delete")), (4, 3, 0));
    let requests = store.requests.borrow();
    let joined = String::from_utf8_lossy(&requests.last().unwrap().body);
    for (part, number) in object.chunks(8 * MIB).zip(1..) {
        let query = format!("partnumber={number}&");
        assert!(
            requests.iter().rfind(|request| request.head.contains(&query)).unwrap().body == part
        );
        let entry = format!("<ETag>first-{}</ETag><PartNumber>{number}<", part[0]);
        assert!(joined.contains(&entry), "{joined}");
    }
}

#[tokio::test]
async fn an_upload_that_fails_or_is_dropped_is_aborted() {
    let object = pattern(9 * MIB);
    let is_part = |request: &Request| request.head.starts_with("put");
    let refusing = move |r: &Request| if is_part(r) { reply(403, "", b"") } else { accept(r) };
    let mut store = FakeStore::start(refusing).await;
    assert!(matches!(upload(&store, 9 * MIB, &object).await, Err(Cause::Refused { .. })));
    wait_for_abort(&mut store).await;

    let mut store = FakeStore::start(accept).await;
    assert!(matches!(upload(&store, 10 * MIB, &object).await, Err(Cause::Source(_))));
    wait_for_abort(&mut store).await;

    let mut store = FakeStore::start(accept).await;
    drop(store.bucket().put("key", 9 * MIB as u64, &object[..]).await.unwrap());
    wait_for_abort(&mut store).await;
    assert_eq!(store.count("post /data/key?uploadid"), 0);
}

#[tokio::test]
async fn a_store_that_takes_nothing_holds_back_the_sources() {
    for (uploads, parts_held) in [(1, 3), (7, 16)] {
        let stalling = |r: &Request| if r.head.starts_with("put") { None } else { accept(r) };
        let mut store = FakeStore::start(stalling).await;
        let (bucket, read) = (store.bucket(), Arc::new(AtomicUsize::new(0)));
        for _ in 0..uploads {
            let (bucket, read) = (bucket.clone(), read.clone());
            let source = InspectReader::new(repeat(1).take(1 << 30), move |bytes: &[u8]| {
                read.fetch_add(bytes.len(), Ordering::Relaxed);
            });
            tokio::spawn(async move { bucket.put("key", 1 << 30, source).await.map(drop) });
        }
        store.requests.wait_for(|requests| requests.len() >= uploads + parts_held).await.unwrap();
        tokio::time::sleep(Duration::from_millis(200)).await;
        assert_eq!(read.load(Ordering::Relaxed), parts_held * 8 * MIB);
    }
}
