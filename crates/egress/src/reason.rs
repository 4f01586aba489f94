//! Why a lookup, a connection or a request was denied or failed.

use std::net::IpAddr;

use sandboxrun_protocol::egress::Answer;

use crate::audit::inert;
use crate::guard::Kind;

/// Its text goes to the tenant, so it never shows an address that the tenant did not name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("not a valid host name or address")]
    BadHost,
    #[error("not a request that this node understands")]
    BadRequest,
    #[error("no rule allows this name")]
    NameNotListed,
    #[error("no cidr rule allows this address")]
    AddressNotListed,
    #[error("no rule allows this port")]
    PortNotListed,
    #[error("it leads to {kind}, which only a policy's allowedPrivateCidrs can allow")]
    Guarded { address: IpAddr, kind: Kind },
    #[error("the rule that allowed it was changed or removed")]
    Revoked,

    #[error("limits.connections is used up")]
    TooManyConnections,
    #[error("limits.networkBytes is used up")]
    TooManyBytes,
    #[error("too many connections are open at once")]
    TooManyOpen,

    #[error("the TLS server name (SNI) is {0}, not the host that was allowed")]
    WrongServerName(String),
    #[error("the TLS handshake has no server name (SNI)")]
    NoServerName,
    #[error("not a valid TLS ClientHello")]
    BadHello,
    #[error("the request's Host is {0}, not the host that was allowed")]
    WrongHost(String),
    #[error("not valid HTTP/1: {0}")]
    BadHttp(&'static str),
    #[error("on ports 80 and 443, a name takes only TLS, HTTP/1 or SSH")]
    NotWeb,
    #[error("the request or the TLS handshake was not finished in time")]
    TooSlow,
    #[error("CONNECT is not allowed")]
    Tunnel,
    #[error("no rule allows the method {0} here")]
    MethodNotListed(String),
    #[error("no rule allows the path {0}")]
    PathNotListed(String),
    #[error("the path can be read in more than one way")]
    AmbiguousPath,
    #[error("TRACE would send the rule's secret back")]
    Trace,
    #[error("the rule's secret would go out in clear text: use HTTPS, or set allowPlainHttp")]
    ClearText,

    #[error("no such name")]
    NotFound,
    #[error("the name servers gave no answer")]
    Unresolved,
    #[error("cannot connect: {0}")]
    Unreachable(String),
    #[error("the upstream proxy {0}")]
    UpstreamProxy(String),
    #[error("the program's TLS handshake with the proxy failed: {0}")]
    ClientTls(String),
    #[error("TLS with the server failed: {0}")]
    ServerTls(String),
    #[error("the server gave no valid reply: {0}")]
    BadReply(String),
    #[error("the connection ended first")]
    Abandoned,
}

impl Reason {
    /// Whether a rule or a bound forbade it. Otherwise it was allowed, and failed.
    pub fn is_denial(&self) -> bool {
        self.answer() == Answer::Denied
    }

    pub(crate) fn answer(&self) -> Answer {
        match self {
            Self::NotFound => Answer::NotFound,
            Self::Unresolved
            | Self::Unreachable(_)
            | Self::UpstreamProxy(_)
            | Self::ClientTls(_)
            | Self::ServerTls(_)
            | Self::BadReply(_)
            | Self::Abandoned => Answer::Failed,
            _ => Answer::Denied,
        }
    }

    /// The body of the HTTP reply that tells the program.
    pub(crate) fn line(&self) -> String {
        let what = if self.is_denial() { "denied" } else { "could not complete" };
        format!("sandboxrun {what} this request: {}\n", inert(self.to_string()))
    }
}
