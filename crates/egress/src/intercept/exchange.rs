//! One request and its reply: decided, passed on and recorded.

use std::convert::Infallible;
use std::error::Error;
use std::future::ready;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HeaderValue, TRANSFER_ENCODING, UPGRADE,
};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::mask::Mask;
use super::rewrite;
use super::server::Server;
use crate::audit::inert;
use crate::gate::Connection;
use crate::http::is_websocket;
use crate::{Event, Kind, Reason, lock};

/// How much of a denied request's body is read, and for how long, before the answer.
const MAX_DISCARDED: usize = 16 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);

type ReplyBody = UnsyncBoxBody<Bytes, io::Error>;
type Reply = Response<ReplyBody>;

/// The requests of one connection, which come one at a time.
pub(super) struct Exchanges {
    connection: Arc<Connection>,
    is_encrypted: bool,
    server: tokio::sync::Mutex<Server>,
    /// The program's and the server's, once they have agreed on a WebSocket.
    upgrades: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

/// Records a request when dropped, so also one whose reply never came.
struct Record<'a> {
    connection: &'a Connection,
    method: String,
    path: String,
    outcome: Result<StatusCode, Reason>,
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let event = Event {
            method: Some(std::mem::take(&mut self.method)),
            path: Some(std::mem::take(&mut self.path)),
            status: self.outcome.as_ref().ok().map(StatusCode::as_u16),
            ..self.connection.event(Kind::Request)
        };
        self.connection.gate.audit.record(&event.because(self.outcome.as_ref().err()));
    }
}

impl Exchanges {
    pub fn new(connection: Arc<Connection>, server: TcpStream, is_encrypted: bool) -> Self {
        let server = Server::new(server, is_encrypted).into();
        Self { connection, is_encrypted, server, upgrades: Mutex::default() }
    }

    pub fn into_upgrades(self) -> Option<(OnUpgrade, OnUpgrade)> {
        self.upgrades.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Result<Reply, Infallible> {
        let (mut head, body) = request.into_parts();
        let mut record = Record {
            connection: &self.connection,
            method: inert(head.method.as_str()),
            path: inert(head.uri.path()),
            outcome: Err(Reason::Abandoned),
        };
        let upgrade = head.extensions.remove::<OnUpgrade>();
        let endpoint = &self.connection.endpoint;
        let prepared = self.connection.policy().route(endpoint).and_then(|route| {
            let wants_websocket = rewrite::prepare(&mut head, endpoint, &route, self.is_encrypted)?;
            let mask = Mask::new(route.0.iter().flat_map(|grant| &grant.secrets));
            Ok((upgrade.filter(|_| wants_websocket), mask))
        });
        let result = match prepared {
            Ok((upgrade, mask)) => {
                self.forward(Request::from_parts(head, body), upgrade, mask).await
            }
            Err(reason) => {
                record.outcome = Err(reason.clone());
                // A client that is cut off while it sends reports that, and not the answer.
                if !head.headers.contains_key(EXPECT) {
                    _ = timeout(DISCARD_TIMEOUT, discard(body)).await;
                }
                Err(reason)
            }
        };
        record.outcome = result.as_ref().map(Response::status).map_err(Reason::clone);
        Ok(result.unwrap_or_else(|reason| refusal(&reason)))
    }

    async fn forward(
        &self,
        request: Request<Incoming>,
        upgrade: Option<OnUpgrade>,
        mask: Option<Mask>,
    ) -> Result<Reply, Reason> {
        let mut reply = self.server.lock().await.send(&self.connection, request).await?;
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            let agreed = reply.headers().get(UPGRADE).is_some_and(|to| is_websocket(to.as_bytes()));
            let upgrade = upgrade.filter(|_| agreed);
            let upgrade = upgrade.ok_or_else(|| Reason::BadReply("an unasked upgrade".into()))?;
            *lock(&self.upgrades) = Some((upgrade, hyper::upgrade::on(&mut reply)));
        }
        if let Some(mask) = &mask {
            mask.apply_to_headers(reply.headers_mut());
            reply.extensions_mut().remove::<ReasonPhrase>();
        }
        // Such a server closes unless it says otherwise, and a client may wait for that.
        if reply.version() == Version::HTTP_10 {
            reply.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
        }
        let is_framed = [CONTENT_LENGTH, TRANSFER_ENCODING]
            .iter()
            .any(|name| reply.headers().contains_key(name));
        Ok(reply.map(|body| self.stream_back(body, is_framed, mask)))
    }

    /// Trailers are left out.
    fn stream_back(&self, body: Incoming, is_framed: bool, mask: Option<Mask>) -> ReplyBody {
        if body.is_end_stream() {
            return ReplyBody::default();
        }
        // Many servers end an unframed body by closing, with no TLS alert, and clients accept it.
        let pieces = body
            .into_data_stream()
            .take_while(move |piece| ready(is_framed || !piece.as_ref().is_err_and(is_abrupt_end)));
        let pieces = pieces.map_err(io::Error::other);
        let pieces = match mask {
            Some(mask) => mask.apply_to_body(pieces).boxed(),
            None => pieces.boxed(),
        };
        // A server that is silent must not keep a connection that the program has left.
        let pieces = pieces.take_until(self.connection.ending.clone().cancelled_owned());
        StreamBody::new(pieces.map_ok(Frame::data)).boxed_unsync()
    }
}

fn is_abrupt_end(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

async fn discard(body: Incoming) {
    let mut body = Limited::new(body, MAX_DISCARDED);
    while let Some(Ok(_)) = body.frame().await {}
}

fn refusal(reason: &Reason) -> Reply {
    let mut reply =
        Response::new(Full::from(reason.line()).map_err(io::Error::other).boxed_unsync());
    *reply.status_mut() =
        if reason.is_denial() { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    reply
}
