use super::fake_web::{FakeWeb, handshake};
use super::*;
use crate::relay::{ACCESS_DENIED, fake_hello, fake_retry_request};

const FORGED: &str = "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n";

fn wrong_host() -> Reason {
    Reason::WrongHost("b.test".into())
}

async fn bench() -> (Bench, TcpListener) {
    let (listener, port) = listen().await;
    (Bench::new(vec![rule("a.test", port), rule("127.0.0.1", port)]).await, listener)
}

/// Gives the proxy a turn after each byte.
async fn dribble(guest: &mut UnixStream, bytes: &[u8]) {
    for byte in bytes {
        _ = guest.write_u8(*byte).await;
        tokio::task::yield_now().await;
    }
}

#[tokio::test]
async fn any_protocol_passes_with_half_close_and_is_counted() {
    let (bench, listener) = bench().await;
    let (mut guest, mut server) = bench.pair(&listener).await;
    server.write_all(b"220 hello").await.unwrap();
    expect(&mut guest, b"220 hello").await;
    // It could still become a request line, and yet the server must see it now.
    guest.write_all(b"ping").await.unwrap();
    expect(&mut server, b"ping").await;
    let bulk = pattern(3 << 20);
    let sending = async { guest.write_all(&bulk).await.and(guest.shutdown().await).unwrap() };
    assert!(tokio::join!(sending, rest(&mut server)).1 == bulk);
    let sending = async { server.write_all(&bulk).await.and(server.shutdown().await).unwrap() };
    assert!(tokio::join!(sending, rest(&mut guest)).1 == bulk);

    let entries = bench.gate.close().await.entries;
    let counts = entries.iter().map(|e| (e.connections, e.bytes_sent, e.bytes_received));
    assert_eq!(Vec::from_iter(counts), [(1, (3 << 20) + 4, (3 << 20) + 9)]);
    assert_eq!(bench.events(Kind::Close)[0].stream, bench.events(Kind::Connection)[0].stream);
}

#[tokio::test]
async fn slow_readers_hold_their_servers_back_and_no_one_else() {
    let (bench, listener) = bench().await;
    let piece = pattern(251 << 10);
    // More than there are pipes.
    let mut stalled = Vec::new();
    for _ in 0..34 {
        let (guest, server) = bench.pair(&listener).await;
        nix::sys::socket::setsockopt(&server, nix::sys::socket::sockopt::SndBuf, &(1 << 16))
            .unwrap();
        stalled.push((guest, server));
    }
    let filling = stalled.iter_mut().map(async |(_, server)| {
        let patience = Duration::from_millis(100);
        for _ in 0..200 {
            if tokio::time::timeout(patience, server.write_all(&piece)).await.is_err() {
                return;
            }
        }
        panic!("50 MB went to a guest that reads nothing");
    });
    futures::future::join_all(filling).await;
    let (mut guest, mut server) = bench.pair(&listener).await;
    let sending = async { server.write_all(&piece).await.and(server.shutdown().await).unwrap() };
    assert!(tokio::join!(sending, rest(&mut guest)).1 == piece);

    // What was left in their pipes reaches no later connection.
    drop(stalled);
    while bench.events(Kind::Close).len() < 34 {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let (mut guest, mut server) = bench.pair(&listener).await;
    let sending = async { server.write_all(&piece).await.and(server.shutdown().await).unwrap() };
    assert!(tokio::join!(sending, rest(&mut guest)).1 == piece);
}

#[tokio::test]
async fn tls_passes_untouched_even_with_a_second_hello() {
    let web = FakeWeb::start().await;
    let bench = Bench::new(vec![rule("a.test", web.port)]).await;
    let guest = bench.connect("a.test", web.port).await;
    let (guest, server) = tokio::join!(handshake(guest, "a.test", &web.certificate), web.accept());
    let (mut guest, mut server) = (guest.unwrap(), server.unwrap());
    let kind = guest.get_ref().1.handshake_kind();
    assert_eq!(kind, Some(rustls::HandshakeKind::FullWithHelloRetryRequest));
    guest.write_all(b"hello").await.unwrap();
    expect(&mut server, b"hello").await;
}

#[tokio::test]
async fn no_hello_names_another_host() {
    let (bench, listener) = bench().await;
    let (mut guest, mut server) = bench.pair(&listener).await;
    dribble(&mut guest, &fake_hello("b.test")).await;
    assert_eq!(rest(&mut guest).await, ACCESS_DENIED);
    assert!(rest(&mut server).await.len() <= 1);
    drop(guest);

    // The second is sent ahead, behind ChangeCipherSpec and early data.
    let (mut guest, mut server) = bench.pair(&listener).await;
    let between = b"\x14\x03\x03\0\x01\x01\x17\x03\x03\0\x02ab";
    dribble(&mut guest, &fake_hello("a.test")).await;
    guest.write_all(&[between, &fake_hello("b.test")[..]].concat()).await.unwrap();
    expect(&mut server, &fake_hello("a.test")).await;
    server.write_all(&fake_retry_request()).await.unwrap();
    assert_eq!(rest(&mut server).await, between);
    assert!(rest(&mut guest).await.ends_with(ACCESS_DENIED));
    bench.assert_denials(&[Reason::WrongServerName("b.test".into())]).await;
}

#[tokio::test]
async fn each_request_on_a_connection_names_the_host() {
    let (bench, listener) = bench().await;
    let (mut guest, mut server) = bench.pair(&listener).await;
    let head = "POST / HTTP/1.1\r\nHost: a.test\r\n";
    let length = FORGED.len();
    let sized = format!("{head}Content-Length: {length}\r\n\r\n{FORGED}");
    let chunked = format!(
        "{head}Transfer-Encoding: chunked\r\n\r\n{length:x}\r\n{FORGED}\r\n0\r\nA: b\r\n\r\n"
    );
    let honest = format!("{sized}\r\n{chunked}");
    dribble(&mut guest, honest.as_bytes()).await;
    expect(&mut server, honest.as_bytes()).await;
    guest.write_all(format!("{honest}{FORGED}").as_bytes()).await.unwrap();
    assert_eq!(rest(&mut server).await, honest.as_bytes());
    server.write_all(b"replies").await.unwrap();
    drop(server);
    let replies = String::from_utf8(rest(&mut guest).await).unwrap();
    assert!(replies.starts_with("repliesHTTP/1.1 403 ") && replies.ends_with(&wrong_host().line()));
    bench.assert_denials(&[wrong_host()]).await;
}

#[tokio::test]
async fn no_disguise_gets_a_request_line_through() {
    let (bench, listener) = bench().await;
    for request in [
        FORGED,
        "\r\n\r\ngEt / HTTP/1.1\r\nhost: b.test\r\n\r\n",
        " \tGET\t/\tHTTP/1.1\r\nHost: b.test\r\n\r\n",
        "GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
        "CONNECT b.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        &format!("{} / HTTP/1.1\r\nHost: b.test\r\n\r\n", "X".repeat(200_000)),
        &format!("GET / HTTP/1.1\r\nHost: a.test\r\nX: {}\r\n\r\n", "x".repeat(70_000)),
    ] {
        let (mut guest, mut server) = bench.pair(&listener).await;
        let (slow, fast) = request.as_bytes().split_at(20);
        let sending = async {
            dribble(&mut guest, slow).await;
            guest.write_all(fast).await.unwrap();
        };
        let seen = tokio::join!(sending, rest(&mut server)).1;
        assert!(!seen.trim_ascii_start().contains(&b'\n'), "{request:.80}");
        assert!(rest(&mut guest).await.starts_with(b"HTTP/1.1 403 "), "{request:.80}");
    }

    // A cidr rule allows the address, whatever is behind it.
    let mut guest = bench.connect("127.0.0.1", listener.local_addr().unwrap().port()).await;
    guest.write_all(FORGED.as_bytes()).await.unwrap();
    expect(&mut listener.accept().await.unwrap().0, FORGED.as_bytes()).await;
}

#[tokio::test]
async fn only_frames_follow_a_websocket_upgrade_unread() {
    let (bench, listener) = bench().await;
    let upgrade = b"GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\n\r\n";
    for (next, passes) in [(&b"\x81\x82maskhi"[..], true), (FORGED.as_bytes(), false)] {
        let (mut guest, mut server) = bench.pair(&listener).await;
        guest.write_all(upgrade).await.unwrap();
        expect(&mut server, upgrade).await;
        guest.write_all(next).await.and(guest.shutdown().await).unwrap();
        assert_eq!(rest(&mut server).await, if passes { next } else { b"" });
    }
    bench.assert_denials(&[wrong_host()]).await;
}

#[tokio::test]
async fn the_webs_ports_take_no_unknown_protocol() {
    // The test's own listener stands in for an upstream proxy, so nothing dials port 443.
    let (listener, port) = listen().await;
    let upstream_proxy = crate::UpstreamProxy::new(&format!("http://127.0.0.1:{port}"), &[]).ok();
    assert!(upstream_proxy.is_some());
    let settings = Settings { upstream_proxy, ..Settings::default() };
    let bench = Bench::with(settings, vec![rule("a.test", 443)], AMPLE).await;
    for (bytes, passes) in [
        (&b"SSH-2.0-x\r\n"[..], true),
        (b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n", true),
        (&fake_hello("a.test"), true),
        (b"\0GET / HTTP/1.1\r\nHost: b.test\r\n\r\n", false),
    ] {
        let tunnel = async {
            let mut server = listener.accept().await.unwrap().0;
            read_through(&mut server, "\r\n\r\n").await;
            server.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            server
        };
        let (mut guest, mut server) = tokio::join!(bench.connect("a.test", 443), tunnel);
        dribble(&mut guest, bytes).await;
        drop(guest);
        assert_eq!(rest(&mut server).await, if passes { bytes } else { b"" });
    }
    bench.assert_denials(&[Reason::NotWeb]).await;
}
