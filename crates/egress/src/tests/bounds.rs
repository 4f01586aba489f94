use std::io::ErrorKind;

use super::*;

#[tokio::test]
async fn the_bound_on_connections_bounds_queries_and_events() {
    let bounds = Bounds { connections: 2, ..AMPLE };
    let bench = Bench::with(Settings::default(), vec![rule("*.test", 1)], bounds).await;
    for index in 0..100 {
        let expected = if index < 2 { Answer::Accepted } else { Answer::Denied };
        assert_eq!(bench.look_up(&format!("n{index}.test")).await, expected);
    }
    let summary = bench.gate.close().await;
    assert_eq!(bench.dns.asked().len(), 2);
    assert_eq!((bench.events(Kind::Lookup).len(), summary.unlogged), (18, 82));
    assert_eq!(summary.entries[0].reason, Some(Reason::TooManyConnections.to_string()));
}

#[tokio::test]
async fn the_bound_on_bytes_is_exact_for_relayed_and_intercepted_connections() {
    for methods in [vec![], vec!["GET".to_owned()]] {
        let (listener, port) = listen().await;
        let bounds = Bounds { bytes: 100_000, ..AMPLE };
        let rules = vec![Rule { methods, ..rule("a.test", port) }];
        let bench = Bench::with(Settings::default(), rules, bounds).await;
        let (mut guest, mut server) = bench.pair(&listener).await;
        let request = b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n";
        guest.write_all(request).await.unwrap();
        expect(&mut server, request).await;
        let reply =
            [b"HTTP/1.1 200 OK\r\nContent-Length: 900000\r\n\r\n", &pattern(900_000)[..]].concat();
        let received = tokio::join!(server.write_all(&reply), rest(&mut guest)).1;
        assert_eq!(received.len() + request.len(), 100_000);
        assert_eq!(bench.answer("a.test", port).await, Answer::Denied);
        bench.assert_denials(&[Reason::TooManyBytes]).await;
        assert_eq!(bench.events(Kind::Close)[0].bytes_received, Some(received.len() as u64));
    }
}

#[tokio::test]
async fn a_gate_that_hoards_streams_is_refused_and_another_is_not() {
    let settings = Settings { max_streams: Some(40), ..Settings::default() };
    let bench = Bench::with(settings, vec![rule("a.test", 1)], AMPLE).await;
    let silent = (0..20).map(|_| {
        let (guest, host) = UnixStream::pair().unwrap();
        bench.gate.serve(host);
        guest
    });
    let _silent: Vec<_> = silent.collect();
    assert_eq!(bench.look_up("a.test").await, Answer::Failed);
    let other = bench.proxy.open(on_loopback(vec![rule("a.test", 1)]), AMPLE, |_| {}).unwrap();
    assert_eq!(ask(&other, Request::Lookup { name: b"a.test" }).await.0, Answer::Accepted);
    bench.assert_denials(&[Reason::TooManyOpen]).await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_unknown_or_never_comes_is_refused() {
    let bench = Bench::new(Vec::new()).await;
    for request in [&b"\x09\0\0\0"[..], b"\x01\0\0\x09a"] {
        let (mut guest, host) = UnixStream::pair().unwrap();
        guest.write_all(request).await.unwrap();
        bench.gate.serve(host);
        assert_eq!(guest.read_u8().await.unwrap(), Answer::Failed as u8);
    }
    bench.assert_denials(&[Reason::BadRequest]).await;
}

#[tokio::test]
async fn closing_delivers_the_last_bytes_and_waits_for_no_peer() {
    let (listener, port) = listen().await;
    let bench = Bench::new(vec![rule("a.test", port)]).await;
    let (_idle, _silent) = bench.pair(&listener).await;
    let (mut guest, mut server) = bench.pair(&listener).await;
    let last = pattern(40_000);
    guest.write_all(&last).await.unwrap();
    let summary = bench.gate.close().await;
    assert_eq!((summary.entries[0].connections, summary.entries[0].bytes_sent), (2, 40_000));
    // A connection that had to be cut would end in a reset.
    let mut received = Vec::new();
    server.read_to_end(&mut received).await.unwrap();
    assert!(received == last);

    let (mut late, host) = UnixStream::pair().unwrap();
    bench.gate.serve(host);
    assert_eq!(rest(&mut late).await, b"");
    assert_eq!(bench.gate.close().await, summary);
}

#[tokio::test]
async fn a_connection_ends_with_its_guest_though_the_server_stays() {
    let (listener, port) = listen().await;
    let bench = Bench::new(vec![rule("a.test", port)]).await;
    let (mut guest, mut server) = bench.pair(&listener).await;
    guest.shutdown().await.unwrap();
    assert_eq!(rest(&mut server).await, b"");
    assert_eq!(bench.events(Kind::Close), []);
    drop(guest);
    soon(async {
        while bench.events(Kind::Close).is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_revoked_rule_cuts_its_own_connections() {
    let (listener, port) = listen().await;
    let bench = Bench::new(vec![rule("a.test", port), rule("b.test", port)]).await;
    let (mut revoked, mut its_server) = bench.pair(&listener).await;
    let mut kept = bench.connect("b.test", port).await;
    let mut server = listener.accept().await.unwrap().0;
    bench.gate.update(on_loopback(vec![rule("b.test", port)])).unwrap();
    assert_eq!(rest(&mut revoked).await, b"");
    assert_eq!(its_server.read_u8().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
    server.write_all(b"still here").await.unwrap();
    expect(&mut kept, b"still here").await;

    bench.gate.update(Rules { rules: vec![rule("b.test", port)], ..Rules::default() }).unwrap();
    assert_eq!(rest(&mut kept).await, b"");
    let broken = Rule { methods: vec!["G T".into()], ..rule("a.test", port) };
    assert!(bench.gate.update(on_loopback(vec![rule("b.test", port), broken])).is_err());
    assert_eq!(bench.answer("b.test", port).await, Answer::Denied);
    bench.assert_denials(&[Reason::Revoked, Reason::Revoked, Reason::NameNotListed]).await;
}
