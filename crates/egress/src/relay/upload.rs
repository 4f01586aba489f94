//! The client's half of a connection to a name. Nothing that names a host goes on unchecked.

use std::time::Duration;

use tokio::net::{TcpStream, UnixStream};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::flow::Flow;
use super::request::{self, Body, Parsed};
use super::sniff::{Protocol, Sniffer};
use super::{Stop, hello};
use crate::Reason;
use crate::http::MAX_HEAD;
use crate::rules::Endpoint;

/// Where a server is taken to speak HTTP or TLS, however odd the client's bytes.
const WEB_PORTS: [u16; 2] = [80, 443];
/// From the first byte of a hello or a request's head to its last.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Upload<'a> {
    flow: Flow<'a, UnixStream, TcpStream>,
    endpoint: &'a Endpoint,
    protocol: Protocol,
    /// Read from the client. From `checked` on, it is still to be looked at.
    held: Vec<u8>,
    checked: usize,
    /// Due to the server, and sent before the next wait.
    cleared: Vec<u8>,
    /// How many of the next bytes the server has had while the protocol was unknown.
    sent_early: usize,
    has_sent_request: bool,
}

/// The client has sent all it will, or was stopped.
type Step<T = ()> = Result<T, Option<Stop>>;

impl<'a> Upload<'a> {
    pub fn new(flow: Flow<'a, UnixStream, TcpStream>, endpoint: &'a Endpoint) -> Self {
        Self {
            flow,
            endpoint,
            protocol: Protocol::Other,
            held: Vec::new(),
            checked: 0,
            cleared: Vec::new(),
            sent_early: 0,
            has_sent_request: false,
        }
    }

    /// `retry` tells whether the server asked for a second ClientHello.
    pub async fn run(mut self, retry: oneshot::Receiver<bool>) -> Result<(), Stop> {
        let inspected = async {
            self.sniff().await?;
            match self.protocol {
                Protocol::Tls => self.follow_tls(retry).await?,
                Protocol::Http => self.follow_http().await?,
                Protocol::Other => {}
            }
            self.pass(u64::MAX).await
        };
        let stop = inspected.await.err().flatten();
        if let Some(Stop::Refused { .. }) = stop {
            _ = self.flush().await;
        }
        stop.map_or(Ok(()), Err)
    }

    async fn sniff(&mut self) -> Step {
        let is_web = WEB_PORTS.contains(&self.endpoint.port);
        let mut sniffer = Sniffer::default();
        if is_web {
            let mut fed = 0;
            let feed = |bytes: &[u8]| {
                let verdict = sniffer.feed(&bytes[std::mem::replace(&mut fed, bytes.len())..]);
                Ok(verdict.map(|protocol| (protocol, 0)))
            };
            self.protocol = self.parse(feed).await?.0;
            let is_known = self.protocol != Protocol::Other || sniffer.is_ssh();
            return if is_known { Ok(()) } else { Err(self.refuse(Reason::NotWeb)) };
        }
        // Another protocol may wait for a reply to bytes that could still become a request line.
        // They go on at once, which is safe: no server acts on a line that has not ended.
        let mut is_too_long = false;
        loop {
            let fed = self.held.len();
            self.read_more().await?;
            if let Some(protocol) = sniffer.feed(&self.held[fed..]) {
                self.protocol = protocol;
                let is_lost = is_too_long && protocol != Protocol::Other;
                return if is_lost { Err(self.refuse(self.too_long())) } else { Ok(()) };
            }
            self.flow.write(&self.held[fed..]).await?;
            if self.held.len() > MAX_HEAD {
                (self.held, is_too_long) = (Vec::new(), true);
            }
            self.sent_early = self.held.len();
        }
    }

    async fn follow_tls(&mut self, retry: oneshot::Receiver<bool>) -> Step {
        self.pass_hello().await?;
        // What comes next waits for the server, or a second hello could be sent ahead.
        if self.unchecked().is_empty() {
            self.read_more().await?;
        }
        self.flush().await?;
        if retry.await != Ok(true) {
            return Ok(());
        }
        // ChangeCipherSpec and early data may come before it.
        loop {
            let header = |bytes: &[u8]| Ok(bytes.first_chunk().map(|header| (*header, 0)));
            let [kind, _, _, high, low]: [u8; hello::RECORD_HEADER] = self.parse(header).await?.0;
            if kind == hello::HANDSHAKE {
                return self.pass_hello().await;
            }
            self.pass(hello::RECORD_HEADER as u64 + u64::from(u16::from_be_bytes([high, low])))
                .await?;
        }
    }

    async fn pass_hello(&mut self) -> Step {
        let host = &self.endpoint.host;
        self.pass_parsed(|bytes| Ok(hello::check(bytes, host)?.map(|length| ((), length)))).await
    }

    /// Returns once the connection has become a WebSocket.
    async fn follow_http(&mut self) -> Step {
        let endpoint = self.endpoint;
        loop {
            let (head, length) = self.parse(|bytes| request::head(bytes, endpoint)).await?;
            self.checked += length;
            self.cleared.extend(&head.text[std::mem::take(&mut self.sent_early)..]);
            self.has_sent_request = true;
            match head.body {
                Body::Sized(size) => self.pass(size).await?,
                Body::Chunked => self.pass_chunks().await?,
            }
            if head.asks_for_websocket && self.parse(request::is_frame).await?.0 {
                return Ok(());
            }
        }
    }

    async fn pass_chunks(&mut self) -> Step {
        while let size @ 1.. = self.pass_parsed(request::chunk_size).await? {
            self.pass(size).await?;
            self.pass_parsed(request::chunk_end).await?;
        }
        while !self.pass_parsed(request::trailer).await? {}
        Ok(())
    }

    /// Reads until `parser` has enough. It takes nothing.
    async fn parse<T>(&mut self, mut parser: impl FnMut(&[u8]) -> Parsed<T>) -> Step<(T, usize)> {
        let mut deadline = None;
        loop {
            match parser(self.unchecked()) {
                Ok(Some((value, length))) if length <= MAX_HEAD => return Ok((value, length)),
                Ok(None) if self.unchecked().len() <= MAX_HEAD => {}
                Ok(_) => return Err(self.refuse(self.too_long())),
                Err(reason) => return Err(self.refuse(reason)),
            }
            self.flush().await?;
            if self.unchecked().trim_ascii().is_empty() {
                self.read_more().await?;
            } else {
                let deadline = *deadline.get_or_insert_with(|| Instant::now() + HEAD_TIMEOUT);
                let read = timeout_at(deadline, self.read_more()).await;
                read.map_err(|_| self.refuse(Reason::TooSlow))??;
            }
        }
    }

    async fn pass_parsed<T>(&mut self, parser: impl FnMut(&[u8]) -> Parsed<T>) -> Step<T> {
        let (value, length) = self.parse(parser).await?;
        self.pass(length as u64).await?;
        Ok(value)
    }

    /// Lets this many bytes through as they are.
    async fn pass(&mut self, count: u64) -> Step {
        let held = usize::try_from(count).unwrap_or(usize::MAX).min(self.unchecked().len());
        let start = self.checked + std::mem::take(&mut self.sent_early);
        self.checked += held;
        self.cleared.extend(&self.held[start..self.checked]);
        let rest = count - held as u64;
        if rest == 0 {
            return Ok(());
        }
        self.flush().await?;
        if self.flow.pass(rest).await? { Ok(()) } else { Err(None) }
    }

    async fn read_more(&mut self) -> Step {
        self.flush().await?;
        let bytes = self.flow.read().await?;
        self.held.extend(&bytes);
        if bytes.is_empty() { Err(None) } else { Ok(()) }
    }

    /// Also frees the buffers, since a long wait may follow.
    async fn flush(&mut self) -> Result<(), Stop> {
        if self.checked > 0 {
            self.held = self.held.split_off(std::mem::take(&mut self.checked));
        }
        self.flow.write(&std::mem::take(&mut self.cleared)).await
    }

    fn unchecked(&self) -> &[u8] {
        &self.held[self.checked..]
    }

    fn too_long(&self) -> Reason {
        match self.protocol {
            Protocol::Tls => Reason::BadHello,
            Protocol::Http | Protocol::Other => Reason::BadHttp("a head of over 64 KiB"),
        }
    }

    fn refuse(&self, reason: Reason) -> Option<Stop> {
        let notice = if self.protocol == Protocol::Tls {
            hello::ACCESS_DENIED.to_vec()
        } else {
            let line = reason.line();
            let headers = "Content-Type: text/plain\r\nConnection: close\r\nContent-Length";
            format!("HTTP/1.1 403 Forbidden\r\n{headers}: {}\r\n\r\n{line}", line.len())
                .into_bytes()
        };
        Some(Stop::Refused { reason, notice, is_after_requests: self.has_sent_request })
    }
}
