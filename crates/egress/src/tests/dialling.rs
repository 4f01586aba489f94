use super::*;
use crate::UpstreamProxy;
use crate::guard::Kind::Loopback;

fn guarded() -> Reason {
    Reason::Guarded { address: [127, 0, 0, 3].into(), kind: Loopback }
}

#[tokio::test]
async fn only_an_allowed_name_causes_a_query() {
    let (_listener, port) = listen().await;
    let bench = Bench::new(vec![rule("a.test", port), rule("*.b.test", port)]).await;
    bench.dns.set("gone.b.test", &[]);
    assert_eq!(bench.look_up("secret.c.test").await, Answer::Denied);
    assert_eq!(bench.look_up("a.test\n\x1b").await, Answer::Denied);
    assert_eq!(bench.answer("c.test", port).await, Answer::Denied);
    assert_eq!(bench.answer("other.b.test", 0).await, Answer::Denied);
    assert_eq!(bench.answer("127.0.0.1", port).await, Answer::Denied);
    assert_eq!(bench.look_up("A.Test.").await, Answer::Accepted);
    assert_eq!(bench.look_up("gone.b.test").await, Answer::NotFound);
    assert_eq!(bench.dns.asked(), ["a.test", "gone.b.test"]);
    assert_eq!(bench.events(Kind::Lookup)[1].host, "a.test??");
    assert_eq!(bench.gate.guest_roots(), None);
    let (name, address) = (Reason::NameNotListed, Reason::AddressNotListed);
    bench
        .assert_denials(&[name.clone(), name, address, Reason::BadHost, Reason::PortNotListed])
        .await;
}

#[tokio::test]
async fn each_connection_is_checked_and_goes_to_the_first_address_that_works() {
    let (listener, port) = listen().await;
    let forbidden = TcpListener::bind(("127.0.0.3", port)).await.unwrap().into_std().unwrap();
    let bench = Bench::new(vec![rule("a.test", port), rule("127.0.0.0/8", port)]).await;
    bench.dns.set("a.test", &[3, 2, 1]);
    bench.pair(&listener).await;
    assert_eq!(bench.events(Kind::Connection)[0].address, Some([127, 0, 0, 1].into()));
    bench.dns.set("a.test", &[2]);
    assert_eq!(bench.answer("a.test", port).await, Answer::Failed);
    assert_eq!(bench.answer("::ffff:127.0.0.1", port).await, Answer::Accepted);

    bench.dns.set("a.test", &[3]);
    assert_eq!(bench.answer("a.test", port).await, Answer::Denied);
    assert_eq!(bench.answer("::ffff:127.0.0.3", port).await, Answer::Denied);
    assert_eq!(bench.look_up("a.test").await, Answer::Denied);
    assert_eq!(bench.proxy.dial_guarded("a.test", port, &[]).await.unwrap_err(), guarded());
    assert!(forbidden.accept().is_err());
    bench.assert_denials(&[guarded(), guarded(), guarded()]).await;
    bench.proxy.dial_trusted("127.0.0.3", port).await.unwrap();
}

async fn behind(url: String, no_proxy: &str, port: u16) -> Bench {
    let upstream_proxy = Some(UpstreamProxy::new(&url, &[no_proxy.into()]).unwrap());
    Bench::with(
        Settings { upstream_proxy, ..Settings::default() },
        vec![rule("*.test", port)],
        AMPLE,
    )
    .await
}

/// Plays the upstream proxy for one connection.
async fn reply_to_connect(listener: &TcpListener, reply: &str) -> (String, TcpStream) {
    let mut stream = listener.accept().await.unwrap().0;
    let request = read_through(&mut stream, "\r\n\r\n").await;
    stream.write_all(reply.as_bytes()).await.unwrap();
    (request, stream)
}

#[tokio::test]
async fn an_upstream_proxy_gets_the_address_that_was_checked() {
    let ((upstream, upstream_port), (direct, port)) = (listen().await, listen().await);
    let bench = behind(format!("http://me:pw@127.0.0.1:{upstream_port}"), "near.test", port).await;
    let accepting = reply_to_connect(&upstream, "HTTP/1.1 200 OK\r\nVia: x\r\n\r\n220 hello");
    let (mut guest, (request, _tunnel)) = tokio::join!(bench.connect("a.test", port), accepting);
    assert!(request.starts_with(&format!("CONNECT 127.0.0.1:{port} HTTP/1.1\r\n")), "{request}");
    assert!(request.contains("Proxy-Authorization: Basic bWU6cHc=\r\n"), "{request}");
    expect(&mut guest, b"220 hello").await;

    let refusing = reply_to_connect(&upstream, "HTTP/1.1 407 No\r\n\r\n");
    assert_eq!(tokio::join!(bench.answer("a.test", port), refusing).0, Answer::Failed);
    let reason = bench.events(Kind::Connection)[1].reason.clone();
    assert_eq!(reason.unwrap(), "the upstream proxy answered 407");

    bench.connect("near.test", port).await;
    soon(direct.accept()).await.unwrap();
}

#[tokio::test]
async fn an_upstream_proxy_may_resolve_names_that_the_node_has_nothing_against() {
    let (upstream, port) = listen().await;
    let bench = behind(format!("http://127.0.0.1:{port}?connect=name"), "", port).await;
    bench.dns.set("far.test", &[]);
    bench.dns.set("mixed.test", &[1, 3]);
    assert_eq!(bench.look_up("far.test").await, Answer::Accepted);
    let accepting = reply_to_connect(&upstream, "HTTP/1.0 200 OK\r\n\r\n");
    let (_guest, (request, _tunnel)) = tokio::join!(bench.connect("far.test", port), accepting);
    assert!(request.starts_with(&format!("CONNECT far.test:{port} ")), "{request}");
    assert_eq!(bench.answer("mixed.test", port).await, Answer::Denied);
}
