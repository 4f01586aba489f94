//! HTTP for object_store, with a bound on all that a server can make us wait for or hold.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{HeaderValue, USER_AGENT};
use hyper::http::response::Parts;
use hyper::{Method, Response, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService,
};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::Cause;

/// How long a connection may move nothing.
pub(crate) const STALL: Duration = Duration::from_secs(30);
/// A store may be silent while it joins an upload's parts.
const COMPLETION_STALL: Duration = Duration::from_secs(300);
/// For any reply that is not an object.
const MAX_DOCUMENT_BYTES: usize = 64 * 1024;

type Request = hyper::Request<BoxBody<Bytes, HttpError>>;

/// A pool of connections, all made by one dialler. Clones share it.
#[derive(Clone)]
pub struct Client {
    send: Arc<dyn Fn(Request) -> legacy::ResponseFuture + Send + Sync>,
}

impl Client {
    /// `dial` gets a name or a bare address, and a port. It fails with `Cause::Forbidden`, which
    /// is final, or with `Cause::Unreachable`.
    pub fn new<F>(
        tls: &rustls::ClientConfig,
        dial: impl Fn(String, u16) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<TcpStream, Cause>> + Send + 'static,
    {
        let connect = tower::service_fn(move |uri: Uri| -> BoxFuture<'static, _> {
            let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
            let usual_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
            dial(host.into(), uri.port_u16().unwrap_or(usual_port)).map_ok(TokioIo::new).boxed()
        });
        let mut tls = tls.clone();
        tls.alpn_protocols.clear();
        let pool = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            // S3 closes an idle connection after 20 seconds.
            .pool_idle_timeout(Duration::from_secs(15))
            .pool_max_idle_per_host(16)
            .build(HttpsConnector::from((connect, tls)));
        Self { send: Arc::new(move |request| pool.request(request)) }
    }

    async fn exchange(&self, mut request: HttpRequest) -> Result<HttpResponse, Cause> {
        let user_agent = concat!("sandboxrun/", env!("CARGO_PKG_VERSION"));
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static(user_agent));
        let method = request.method().clone();
        let is_completion = method == Method::POST && request.body().content_length() > 0;
        let patience = if is_completion { COMPLETION_STALL } else { STALL };

        let (head, body) = self.send_unless_stalled(request, patience).await?.into_parts();
        if method == Method::GET && head.status.is_success() {
            let body = body.map_err(|error| Cause::of_transport(&error).into());
            return Ok(Response::from_parts(head, HttpResponseBody::new(body)));
        }
        let document =
            timeout(patience, read_document(body)).await.map_err(|_| Cause::Stalled)??;
        match refusal(&head, &document) {
            Some(cause) => Err(cause),
            None => {
                let body = Full::new(Bytes::from(document)).map_err(|never| match never {});
                Ok(Response::from_parts(head, HttpResponseBody::new(body)))
            }
        }
    }

    /// A slow upload may take any time, so long as it moves.
    async fn send_unless_stalled(
        &self,
        request: HttpRequest,
        patience: Duration,
    ) -> Result<Response<Incoming>, Cause> {
        let moved = Arc::new(Notify::new());
        let on_frame = moved.clone();
        let request =
            request.map(|body| body.inspect_frame(move |_| on_frame.notify_one()).boxed());
        let stalled = async { while timeout(patience, moved.notified()).await.is_ok() {} };
        tokio::select! {
            biased;
            response = (self.send)(request) => response.map_err(|error| Cause::of_transport(&error)),
            () = stalled => Err(Cause::Stalled),
        }
    }
}

/// The start of a body, however long it is.
async fn read_document(mut body: Incoming) -> Result<Vec<u8>, Cause> {
    let mut document = Vec::new();
    while document.len() < MAX_DOCUMENT_BYTES
        && let Some(frame) = body.frame().await
    {
        let frame = frame.map_err(|error| Cause::of_transport(&error))?;
        document.extend_from_slice(&frame.into_data().unwrap_or_default());
    }
    Ok(document)
}

/// S3 may report a failure to join an upload's parts under the status 200.
fn refusal(head: &Parts, document: &[u8]) -> Option<Cause> {
    let (status, code) = (head.status, error_code(&String::from_utf8_lossy(document)));
    if status.is_success() && code.is_none() {
        return None;
    }
    let region = || head.headers.get("x-amz-bucket-region")?.to_str().ok()?.parse().ok();
    let misdirected =
        status.is_redirection() || code.as_deref() == Some("AuthorizationHeaderMalformed");
    Some(match region().filter(|_| misdirected) {
        Some(region) => Cause::WrongRegion(region),
        None if status.is_redirection() => Cause::Redirected,
        None => Cause::Refused { status, code },
    })
}

fn error_code(document: &str) -> Option<String> {
    let (code, _) = document.split_once("<Code>")?.1.split_once("</Code>")?;
    let is_word = (1..=64).contains(&code.len()) && code.bytes().all(|b| b.is_ascii_alphanumeric());
    is_word.then(|| code.to_owned())
}

impl From<Cause> for HttpError {
    fn from(cause: Cause) -> Self {
        Self::new(HttpErrorKind::Unknown, cause)
    }
}

#[async_trait]
impl HttpService for Client {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        Ok(self.exchange(request).await?)
    }
}

impl HttpConnector for Client {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
