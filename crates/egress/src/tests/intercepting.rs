use tokio::io::AsyncWrite;
use tokio_rustls::client::TlsStream;

use super::fake_web::{FakeWeb, handshake};
use super::*;
use crate::{Header, Secret};

const TOKEN: &str = "first-token";
const EMPTY_OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
const BLANK: &str = "\r\n\r\n";

fn with_token(destination: &str, port: u16, token: &str) -> Rule {
    let secret = Some(Secret::new(token));
    let header = Header { name: "Authorization".into(), prefix: "Bearer ".into(), secret };
    Rule { headers: vec![header], path_prefixes: vec!["/v1".into()], ..rule(destination, port) }
}

async fn bench() -> (Bench, FakeWeb) {
    let web = FakeWeb::start().await;
    let settings = Settings { trusted_roots: Some(web.certificate.clone()), ..Settings::default() };
    let rules = ["*.test", "127.0.0.1"].map(|destination| with_token(destination, web.port, TOKEN));
    (Bench::with(settings, rules.into(), AMPLE).await, web)
}

async fn secure(bench: &Bench, host: &str, port: u16) -> TlsStream<UnixStream> {
    let roots = bench.gate.guest_roots().unwrap();
    handshake(bench.connect(host, port).await, host, &roots).await.unwrap()
}

async fn say(stream: &mut (impl AsyncWrite + Unpin), text: &str) {
    stream.write_all(text.as_bytes()).await.and(stream.flush().await).unwrap();
}

/// `start` is a method and a target. Each of `headers` ends its line.
fn request(start: &str, headers: &str) -> String {
    format!("{start} HTTP/1.1\r\nHost: a.test\r\n{headers}\r\n")
}

async fn assert_refused(guest: &mut (impl AsyncRead + Unpin), status: u16, why: &str) {
    let head = read_through(guest, BLANK).await;
    assert!(head.starts_with(&format!("HTTP/1.1 {status} ")), "{head}");
    let line = read_through(guest, "\n").await;
    assert!(line.contains(why), "{line}");
}

#[tokio::test]
async fn each_request_gets_the_present_secret_and_no_record_holds_it() {
    let (bench, web) = bench().await;
    let roots = bench.gate.guest_roots().unwrap();
    assert!(roots.ends_with(&web.certificate));
    let mut guest = secure(&bench, "a.test", web.port).await;
    say(&mut guest, &request("GET /x/../v1/a?key=hidden", "Authorization: own\r\n")).await;
    let mut server = web.accept().await.unwrap();
    let head = read_through(&mut server, BLANK).await;
    assert!(
        head.starts_with("GET /v1/a?key=hidden HTTP/1.1\r\n") && !head.contains("own"),
        "{head}"
    );
    assert!(head.contains("Authorization: Bearer first-token\r\n"), "{head}");
    let redirect = "HTTP/1.1 302 Found\r\nLocation: https://b.test/\r\nContent-Length: 0\r\n\r\n";
    say(&mut server, redirect).await;
    expect(&mut guest, redirect.as_bytes()).await;

    bench.gate.update(on_loopback(vec![with_token("*.test", web.port, "second-token\n")])).unwrap();
    assert_eq!(bench.gate.guest_roots().unwrap(), roots);
    say(&mut guest, &request("GET /v1", "")).await;
    assert!(read_through(&mut server, BLANK).await.contains("Bearer second-token\r\n"));
    say(
        &mut server,
        "HTTP/1.1 200 second-token\r\nX: second-token\r\nContent-Length: 14\r\n\r\n<second-",
    )
    .await;
    assert!(
        read_through(&mut guest, BLANK).await.starts_with("HTTP/1.1 200 OK\r\nX: ************\r\n")
    );
    say(&mut server, "token>").await;
    assert!(read_through(&mut guest, ">").await.ends_with("*****>"));

    let summary = bench.gate.close().await;
    let told = format!("{summary:?} {:?}", bench.events.lock().unwrap());
    assert!(!told.contains("token") && !told.contains("hidden"), "{told}");
    let first = &bench.events(Kind::Request)[0];
    assert_eq!((first.path.as_deref(), first.status), (Some("/x/../v1/a"), Some(302)));
}

#[tokio::test]
async fn what_no_rule_allows_never_reaches_the_server() {
    let (bench, web) = bench().await;
    let mut guest = secure(&bench, "a.test", web.port).await;
    let denials = [
        (request("GET /v1/../other", ""), Reason::PathNotListed("/other".into())),
        (request("PUT /v1/..%2fx", "Content-Length: 2\r\n") + "hi", Reason::AmbiguousPath),
        (request("TRACE /v1", ""), Reason::Trace),
        (request("GET https://b.test/v1", ""), Reason::WrongHost("b.test".into())),
        ("GET /v1 HTTP/1.1\r\nHost: c.test\r\n\r\n".into(), Reason::WrongHost("c.test".into())),
        (request("CONNECT a.test:443", ""), Reason::Tunnel),
    ];
    for (request, reason) in &denials {
        say(&mut guest, request).await;
        assert_refused(&mut guest, 403, &reason.to_string()).await;
    }
    drop(guest);
    let mut plain = bench.connect("a.test", web.port).await;
    say(&mut plain, &request("GET /v1", "")).await;
    assert_refused(&mut plain, 403, "clear text").await;
    say(&mut plain, "SSH-2.0-x\r\n").await;
    assert!(rest(&mut plain).await.starts_with(b"HTTP/1.1 400 "));
    drop(plain);
    let roots = bench.gate.guest_roots().unwrap();
    let forged = handshake(bench.connect("a.test", web.port).await, "b.test", &roots).await;
    assert!(forged.unwrap_err().to_string().contains("AccessDenied"));

    let mut expected = Vec::from(denials.map(|(_, reason)| reason));
    expected.extend([Reason::ClearText, Reason::WrongServerName("b.test".into())]);
    expected.push(Reason::BadHttp("this rule allows nothing else"));
    bench.assert_denials(&expected).await;
    for _ in 0..3 {
        assert_eq!(rest(&mut web.listener.accept().await.unwrap().0).await, b"");
    }
}

#[tokio::test]
async fn the_server_must_prove_its_name_or_address() {
    let (bench, web) = bench().await;
    let mut guest = secure(&bench, "b.test", web.port).await;
    say(&mut guest, "GET /v1 HTTP/1.1\r\nHost: b.test\r\n\r\n").await;
    assert!(web.accept().await.is_err());
    assert_refused(&mut guest, 502, "invalid peer certificate").await;

    let mut guest = secure(&bench, "127.0.0.1", web.port).await;
    say(&mut guest, "GET /v1 HTTP/1.0\r\n\r\n").await;
    let mut server = web.accept().await.unwrap();
    let head = read_through(&mut server, BLANK).await;
    assert!(head.contains(TOKEN) && head.contains("Host: 127.0.0.1:"), "{head}");

    let untrusting = Bench::new(vec![with_token("a.test", web.port, TOKEN)]).await;
    let mut guest = secure(&untrusting, "a.test", web.port).await;
    say(&mut guest, &request("GET /v1", "")).await;
    assert!(web.accept().await.is_err());
    assert_refused(&mut guest, 502, "invalid peer certificate").await;
}

#[tokio::test]
async fn bodies_stream_both_ways_after_100_continue() {
    let (bench, web) = bench().await;
    let mut guest = secure(&bench, "a.test", web.port).await;
    say(&mut guest, &request("POST /v1", "Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n"))
        .await;
    let mut server = web.accept().await.unwrap();
    read_through(&mut server, BLANK).await;
    say(&mut server, "HTTP/1.1 100 Continue\r\n\r\n").await;
    expect(&mut guest, b"HTTP/1.1 100 Continue\r\n\r\n").await;
    for chunk in ["3\r\none\r\n", "3\r\ntwo\r\n", "0\r\n\r\n"] {
        say(&mut guest, chunk).await;
        expect(&mut server, chunk.as_bytes()).await;
    }
    say(&mut server, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").await;
    read_through(&mut guest, BLANK).await;
    for chunk in ["9\r\ndata: 1\n\n\r\n", "5\r\nfirst\r\n", "0\r\n\r\n"] {
        say(&mut server, chunk).await;
        expect(&mut guest, chunk.as_bytes()).await;
    }

    // A reply that breaks off must not look whole.
    say(&mut guest, &request("GET /v1", "")).await;
    read_through(&mut server, BLANK).await;
    say(&mut server, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\na\n\r\n").await;
    read_through(&mut guest, "a\n\r\n").await;
    drop(server);
    assert_eq!(rest(&mut guest).await, b"");
}

#[tokio::test]
async fn a_reply_that_ends_with_its_connection_arrives_whole() {
    let (bench, web) = bench().await;
    for (head, end) in [
        ("HTTP/1.1 200 OK\r\nConnection: close", "all\n\r\n0\r\n\r\n"),
        ("HTTP/1.0 200 OK", "\r\n\r\nall\n"),
        ("HTTP/1.0 200 OK\r\nContent-Length: 4", "\r\n\r\nall\n"),
    ] {
        let mut guest = secure(&bench, "a.test", web.port).await;
        say(&mut guest, &request("GET /v1", "")).await;
        let mut server = web.accept().await.unwrap();
        read_through(&mut server, BLANK).await;
        say(&mut server, &format!("{head}{BLANK}all\n")).await;
        drop(server);
        let mut reply = String::new();
        soon(guest.read_to_string(&mut reply)).await.unwrap();
        assert!(reply.ends_with(end), "{reply:?}");
    }
}

#[tokio::test]
async fn a_websocket_passes_and_no_other_upgrade() {
    let (bench, web) = bench().await;
    for (protocol, passes) in [("websocket", true), ("h2c", false)] {
        let upgrade = format!("Connection: Upgrade\r\nUpgrade: {protocol}\r\n");
        let mut guest = secure(&bench, "a.test", web.port).await;
        say(&mut guest, &request("GET /v1", &upgrade)).await;
        let mut server = web.accept().await.unwrap();
        let head = read_through(&mut server, BLANK).await;
        assert_eq!((head.contains(TOKEN), head.contains(protocol)), (true, passes), "{head}");
        let switch = format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\nhello");
        say(&mut server, &switch).await;
        if passes {
            expect(&mut guest, switch.as_bytes()).await;
            say(&mut guest, "frame").await;
            expect(&mut server, b"frame").await;
        } else {
            assert_refused(&mut guest, 502, "upgrade").await;
        }
    }
}

#[tokio::test]
async fn a_server_that_closes_is_dialled_again_but_no_post_is_repeated() {
    let (listener, port) = listen().await;
    let plain = Rule { allow_plain_http: true, ..with_token("a.test", port, TOKEN) };
    let bench = Bench::new(vec![plain]).await;
    let (mut guest, mut server) = bench.pair(&listener).await;
    let (get, post) = (request("GET /v1", ""), request("POST /v1", "Content-Length: 2\r\n") + "hi");
    // It closes before the first request, then while idle, then as a request arrives.
    for (request, closes_late) in [(&post, false), (&post, false), (&get, true)] {
        if closes_late {
            say(&mut guest, request).await;
            read_through(&mut server, BLANK).await;
            drop(server);
        } else {
            drop(server);
            assert_eq!(bench.look_up("a.test").await, Answer::Accepted);
            say(&mut guest, request).await;
        }
        server = soon(listener.accept()).await.unwrap().0;
        let end = if closes_late { BLANK } else { "\r\nhi" };
        assert!(read_through(&mut server, end).await.contains(TOKEN));
        say(&mut server, EMPTY_OK).await;
        expect(&mut guest, EMPTY_OK.as_bytes()).await;
    }
    say(&mut guest, &post).await;
    read_through(&mut server, "\r\nhi").await;
    drop(server);
    assert_refused(&mut guest, 502, "no valid reply").await;
}

#[tokio::test]
async fn a_last_request_is_delivered_though_the_program_has_ended() {
    let (bench, web) = bench().await;
    let mut guest = secure(&bench, "a.test", web.port).await;
    say(&mut guest, &(request("POST /v1", "Content-Length: 4\r\n") + "done")).await;
    drop(guest);
    let serving = async {
        let mut server = web.accept().await.unwrap();
        read_through(&mut server, "\r\ndone").await;
        say(&mut server, EMPTY_OK).await;
    };
    tokio::join!(bench.gate.close(), serving);
    assert_eq!(bench.events(Kind::Request).len(), 1);
}

#[tokio::test]
async fn an_authority_serves_one_gate_for_all_its_life() {
    let ((bench, web), (other, _)) = (bench().await, bench().await);
    let guest = bench.connect("a.test", web.port).await;
    let error = handshake(guest, "a.test", &other.gate.guest_roots().unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("UnknownIssuer"), "{error}");

    // It outlives a rule that goes and comes back, and another joins it for a new destination.
    let before = bench.gate.guest_roots().unwrap();
    bench.gate.update(Rules::default()).unwrap();
    let rules = ["*.test", "a.example"].map(|destination| with_token(destination, web.port, TOKEN));
    bench.gate.update(on_loopback(rules.into())).unwrap();
    secure(&bench, "a.example", web.port).await;
    handshake(bench.connect("a.test", web.port).await, "a.test", &before).await.unwrap();
}
