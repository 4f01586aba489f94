//! A download through the proxy, beside the same bytes written straight into a vsock stream.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use sandboxrun_egress::{Bounds, Proxy, Rule, Rules, Settings};
use sandboxrun_sandbox::Network;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, UdpSocket, UnixStream};

use crate::figures::{MIB, Report};
use crate::rig::{Rig, SHAPE};

const BYTES: usize = 128 << 20;
const PIECE: usize = 256 * 1024;
const HOST: &str = "source.test";
/// Each round moves three times [`BYTES`].
const MAX_ROUNDS: usize = 3;

const BARE: &str = "download: bare vsock";
const PROXY: &str = "download: vsock through the proxy";
const WHOLE: &str = "download: TCP through init and the proxy";

/// Connects as `protocol::egress` says, or as any program would.
const OVER_VSOCK: &str = r#"
stream = socket.socket(socket.AF_VSOCK)
stream.connect((socket.VMADDR_CID_HOST, 1026))
stream.sendall(b"\2" + port.to_bytes(2, "big") + bytes([len(host)]) + host.encode())
assert stream.recv(1) == b"\0"
"#;
const OVER_TCP: &str = "stream = socket.create_connection((host, port))";
const DOWNLOAD: &str = "
buffer, total = bytearray(1 << 20), 0
while length := stream.recv_into(buffer):
    total += length
print(total)
";

pub async fn measure(rig: &Rig, report: &mut Report) -> Result<()> {
    let port = start_source().await?;
    let nameservers = vec![start_name_server().await?];
    let proxy = Proxy::new(Settings { nameservers, ..Settings::default() })?;
    let rules = Rules {
        rules: vec![Rule { ports: vec![port], ..Rule::to(HOST.parse()?) }],
        allowed_private: vec!["127.0.0.1/32".parse()?],
    };
    let gate = proxy.open(rules, Bounds { connections: u64::MAX, bytes: u64::MAX }, |_| {})?;
    let proxied = Network { roots: None, serve: Arc::new(move |stream| gate.serve(stream)) };
    let bare =
        Network { roots: None, serve: Arc::new(|stream| drop(tokio::spawn(answer(stream)))) };

    let ways =
        [(BARE, OVER_VSOCK, &bare), (PROXY, OVER_VSOCK, &proxied), (WHOLE, OVER_TCP, &proxied)];
    for _ in 0..report.rounds.min(MAX_ROUNDS) {
        for (name, connect, network) in ways {
            let opening = format!("import socket\nhost, port = {HOST:?}, {port}\n");
            let job = rig.script("python", &format!("{opening}{connect}{DOWNLOAD}")).await?;
            let mut sandbox = rig.templates.start(job.image.path(), SHAPE).await?.sandbox;
            // The interpreter's start is measured apart, once its files are cached, and left out.
            let start = rig.script("python", &opening).await?;
            start.time_in(&mut sandbox, "").await?;
            let start = start.time_in(&mut sandbox, "").await?;
            sandbox.connect_network(network.clone());
            let took =
                job.time_in(&mut sandbox, &format!("{BYTES}\n")).await?.saturating_sub(start);
            report.record(&format!("{name}, MiB/s"), BYTES as f64 / MIB / took.as_secs_f64());
            sandbox.destroy().await;
        }
    }
    let [bare, proxy, whole] = [BARE, PROXY, WHOLE].map(|n| report.median(&format!("{n}, MiB/s")));
    report.target("download: time through the proxy over bare vsock", bare / proxy, 1.0 / 0.7);
    report.target("download: the same with init's relay", bare / whole, 1.0 / 0.7);
    Ok(())
}

async fn pour(mut stream: impl AsyncWrite + Unpin) -> std::io::Result<()> {
    let piece = vec![7; PIECE];
    for _ in 0..BYTES / PIECE {
        stream.write_all(&piece).await?;
    }
    stream.shutdown().await
}

/// Accepts whatever the guest asks for, and is the server too.
async fn answer(mut stream: UnixStream) -> std::io::Result<()> {
    stream.read_exact(&mut [0; sandboxrun_protocol::egress::HEADER + HOST.len()]).await?;
    stream.write_u8(sandboxrun_protocol::egress::Answer::Accepted as u8).await?;
    pour(stream).await
}

async fn start_source() -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(pour(stream));
        }
    });
    Ok(port)
}

/// A mock that knows [`HOST`] alone, as 127.0.0.1.
async fn start_name_server() -> Result<SocketAddr> {
    const QUESTION_END: usize = 12 + HOST.len() + 2 + 4;
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = socket.local_addr()?;
    tokio::spawn(async move {
        let mut query = [0; QUESTION_END];
        while let Ok((_, client)) = socket.recv_from(&mut query).await {
            let wants_ipv4 = query[QUESTION_END - 3] == 1;
            query[2..12].copy_from_slice(&[0x81, 0x80, 0, 1, 0, wants_ipv4.into(), 0, 0, 0, 0]);
            let record: &[u8] = b"\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04\x7f\0\0\x01";
            let reply = [&query[..], if wants_ipv4 { record } else { &[] }].concat();
            let _ = socket.send_to(&reply, client).await;
        }
    });
    Ok(address)
}
