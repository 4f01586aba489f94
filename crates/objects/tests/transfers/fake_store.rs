//! A server on loopback whose every reply a test chooses, byte for byte.

use std::sync::{Arc, Mutex};

use rustls::{ClientConfig, RootCertStore};
use sandboxrun_objects::{Bucket, Cause, Client, Credentials, Region, Signing};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

/// The connection is closed after each reply. `None` is a server that never answers.
pub type Reply = Option<Vec<u8>>;

pub fn reply(status: u16, headers: &str, body: &[u8]) -> Reply {
    cut_reply(status, headers, body, body.len())
}

pub fn cut_reply(status: u16, headers: &str, body: &[u8], sent: usize) -> Reply {
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}content-length: {length}");
    Some([head.as_bytes(), b"\r\n\r\n", &body[..sent]].concat())
}

pub struct FakeStore {
    pub port: u16,
    pub requests: watch::Receiver<Vec<Request>>,
}

impl FakeStore {
    pub async fn start(answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (log, requests) = watch::channel(Vec::new());
        let answer = Arc::new(Mutex::new(answer));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (log, answer) = (log.clone(), answer.clone());
                tokio::spawn(serve(stream, move |request| {
                    let reply = answer.lock().unwrap()(&request);
                    log.send_modify(|requests| requests.push(request));
                    reply
                }));
            }
        });
        Self { port, requests }
    }

    pub fn bucket(&self) -> Bucket {
        let credentials = Credentials::new("id", "hunter2", "").unwrap();
        bucket("http://store.test", self.port, RootCertStore::empty(), Signing::Fixed(credentials))
    }

    pub fn count(&self, start: &str) -> usize {
        self.requests.borrow().iter().filter(|request| request.head.starts_with(start)).count()
    }
}

pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl FnOnce(Request) -> Reply,
) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).await.ok().filter(|&read| read > 0)?;
    }
    let mut request = Request { head: head.to_lowercase(), body: Vec::new() };
    request.body = vec![0; request.header("content-length").map_or(0, |n| n.parse().unwrap())];
    stream.read_exact(&mut request.body).await.ok()?;
    match answer(request) {
        Some(reply) => stream.write_all(&reply).await.ok()?,
        None => std::future::pending().await,
    }
    stream.shutdown().await.ok()
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The bucket `data`. Whatever its endpoint says, it dials `port` on loopback.
pub fn bucket(endpoint: &str, port: u16, roots: RootCertStore, signing: Signing) -> Bucket {
    let tls = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let tls = tls.unwrap().with_root_certificates(roots).with_no_client_auth();
    let client = Client::new(&tls, move |host, _| async move {
        match host.as_str() {
            "forbidden.test" => Err(Cause::Forbidden("not there".into())),
            _ => Ok(TcpStream::connect(("127.0.0.1", port)).await.unwrap()),
        }
    });
    let (endpoint, public) = (endpoint.parse().unwrap(), "https://public.test".parse().unwrap());
    Bucket::new(&client, &endpoint, Some(&public), &Region::default(), "data", signing).unwrap()
}

/// Bytes in which a part that is out of place shows.
pub fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}
