use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::PrivateKeyDer;
use rustls::{RootCertStore, ServerConfig};
use sandboxrun_objects::{Cause, Signing};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::fake_store::{FakeStore, bucket, provider, reply, serve};

#[tokio::test]
async fn a_refusal_is_final_and_tells_only_its_status_and_code() {
    let endless = b"HTTP/1.1 403 X\r\ncontent-length: 999999999999999\r\n\r\n<Code>Denied</Code>";
    for (answer, cause) in [
        (
            reply(403, "", b"<Code>Denied</Code>hunter2"),
            "the server answered 403 Forbidden (Denied)",
        ),
        (reply(400, "", b"<Code>\x1b[2J</Code>"), "the server answered 400 Bad Request"),
        (
            Some([&endless[..], &[b' '; 1 << 20]].concat()),
            "the server answered 403 Forbidden (Denied)",
        ),
        (
            reply(307, "location: http://store.test/other\r\n", b""),
            "the server answered with a redirect, and none is followed",
        ),
        (
            reply(301, "x-amz-bucket-region: eu-west-1\r\n", b""),
            "the bucket is in the region eu-west-1",
        ),
    ] {
        let store = FakeStore::start(move |_| answer.clone()).await;
        let error = store.bucket().get("a/b").await.err().unwrap();
        assert_eq!(error.to_string(), format!("s3://data/a/b: {cause}"));
        assert_eq!(store.count(""), 1);
    }
}

#[tokio::test]
async fn a_silent_server_is_given_up() {
    let mut store = FakeStore::start(|_| None).await;
    let bucket = store.bucket();
    let asking = tokio::spawn(async move { bucket.size("key").await });
    store.requests.changed().await.unwrap();
    tokio::time::pause();
    assert_eq!(asking.await.unwrap().unwrap_err().cause, Cause::Stalled);
}

#[tokio::test]
async fn only_credentials_sign_a_request_and_only_the_dialler_connects() {
    let store = FakeStore::start(|_| reply(200, "", b"")).await;
    let unsigned =
        |endpoint| bucket(endpoint, store.port, RootCertStore::empty(), Signing::Unsigned);
    store.bucket().size("a b+é").await.unwrap();
    unsigned("http://store.test").size("key").await.unwrap();
    let error = unsigned("http://forbidden.test").size("key").await.unwrap_err();
    assert_eq!(error.cause, Cause::Forbidden("not there".into()));

    let [signed, anonymous] = &store.requests.borrow()[..] else { panic!("expected two requests") };
    assert!(signed.head.starts_with("head /data/a%20b%2b%c3%a9 "));
    assert!(signed.header("authorization").unwrap().contains("credential=id/"));
    assert_eq!(anonymous.header("authorization"), None);
}

#[tokio::test]
async fn a_certificate_needs_a_trusted_root_and_the_endpoints_name() {
    let identity = rcgen::generate_simple_self_signed(["store.test".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
    let config =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let chain = vec![identity.cert.der().clone()];
    let config = config.unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        let acceptor = TlsAcceptor::from(Arc::new(config));
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(stream) = acceptor.accept(stream).await {
                serve(stream, |_| reply(200, "", b"")).await;
            }
        }
    });

    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let size = async |endpoint, roots| {
        bucket(endpoint, port, roots, Signing::Unsigned).size("key").await.map_err(|e| e.cause)
    };
    assert_eq!(size("https://store.test", roots.clone()).await, Ok(0));
    assert!(matches!(size("https://other.test", roots).await, Err(Cause::Tls(_))));
    assert!(matches!(size("https://store.test", RootCertStore::empty()).await, Err(Cause::Tls(_))));
}

#[tokio::test]
async fn a_presigned_url_names_the_public_endpoint_and_an_attachment() {
    let store = FakeStore::start(|_| None).await;
    let url = store.bucket().presigned_url("a b.html", Duration::from_secs(60)).await.unwrap();
    assert!(url.starts_with("https://public.test/data/a%20b.html?"), "{url}");
    assert!(url.contains("response-content-disposition=attachment"));
    assert!(url.contains("X-Amz-Expires=60&") && !url.contains("hunter2"));
}
