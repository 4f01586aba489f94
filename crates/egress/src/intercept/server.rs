//! The connection to the real server, made anew when the server has closed it between requests.

use std::error::Error;

use http_body_util::{Either, Empty};
use hyper::body::{Body, Bytes, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::{HANDSHAKE_TIMEOUT, Stream};
use crate::Reason;
use crate::gate::Connection;
use crate::http::MAX_HEAD;

/// Some servers send far more than a client may.
const MAX_REPLY_HEADERS: usize = 256;

type Outgoing = Either<Incoming, Empty<Bytes>>;

pub(super) struct Server {
    is_encrypted: bool,
    /// Dialled when the program connected, and not spoken on until a request is allowed.
    unused: Option<TcpStream>,
    link: Option<Link>,
}

struct Link {
    sender: SendRequest<Outgoing>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Server {
    pub fn new(stream: TcpStream, is_encrypted: bool) -> Self {
        Self { is_encrypted, unused: Some(stream), link: None }
    }

    pub async fn send(
        &mut self,
        connection: &Connection,
        request: Request<Incoming>,
    ) -> Result<Response<Incoming>, Reason> {
        let (head, body) = request.into_parts();
        // If the server closes as it arrives, only such a request is safe to send twice.
        let spare = (head.method.is_idempotent() && body.is_end_stream())
            .then(|| Request::from_parts(head.clone(), Either::Right(Empty::new())));
        let mut request = Request::from_parts(head, Either::Left(body));

        // A socket that has anything to say before the first request has been given up.
        let is_quiet = |stream: &TcpStream| {
            stream
                .try_read(&mut [0])
                .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
        };
        if let Some(stream) = self.unused.take().filter(is_quiet) {
            self.link = Some(self.link_over(connection, stream).await?);
        }
        if let Some(link) = &mut self.link
            && link.sender.ready().await.is_ok()
        {
            request = match link.sender.try_send_request(request).await {
                Ok(reply) => return Ok(reply),
                Err(mut failure) => {
                    let spare = spare.filter(|_| !failure.error().is_parse());
                    failure.take_message().or(spare).ok_or_else(|| bad_reply(failure.error()))?
                }
            };
        }
        let link = self.link_over(connection, connection.dial_again().await?).await?;
        let link = self.link.insert(link);
        link.sender.send_request(request).await.map_err(|error| bad_reply(&error))
    }

    async fn link_over(&self, connection: &Connection, stream: TcpStream) -> Result<Link, Reason> {
        let stream: Box<dyn Stream> = if self.is_encrypted {
            let name = ServerName::try_from(connection.endpoint.host.to_string());
            let connector = TlsConnector::from(connection.gate.node.trust.client.clone());
            let handshake = connector.connect(name.map_err(|_| Reason::BadHost)?, stream);
            let secured =
                timeout(HANDSHAKE_TIMEOUT, handshake).await.unwrap_or_else(|late| Err(late.into()));
            Box::new(secured.map_err(|error| Reason::ServerTls(error.to_string()))?)
        } else {
            Box::new(stream)
        };
        let (sender, driver) = http1::Builder::new()
            .preserve_header_case(true)
            .title_case_headers(true)
            .max_headers(MAX_REPLY_HEADERS)
            .max_buf_size(MAX_HEAD)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(|error| bad_reply(&error))?;
        Ok(Link { sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver.with_upgrades())) })
    }
}

fn bad_reply(error: &hyper::Error) -> Reason {
    Reason::BadReply(
        error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")),
    )
}
