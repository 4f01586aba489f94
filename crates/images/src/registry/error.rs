//! How one registry or mirror failed.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use reqwest::StatusCode;

use super::address::Forbidden;
use crate::digest::Digest;
use crate::error::printable;

/// Reads as the rest of a sentence that starts with the host. `detail` is the registry's own
/// explanation, already printable and in brackets, or empty.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum RegistryError {
    #[error("refused the pull secret's credentials, or has no such repository{detail}")]
    Denied { detail: String },
    #[error(
        "wants credentials or has no such repository, and imagePullSecrets has none for it{detail}"
    )]
    NeedsCredentials { detail: String },
    #[error("says that the {what} was not found{detail}")]
    NotFound { what: &'static str, detail: String },
    #[error("answered {status}{}{detail}", AskedWait(*retry_after))]
    Busy { status: StatusCode, retry_after: Option<Duration>, detail: String },
    #[error("answered {status}{detail}")]
    Status { status: StatusCode, detail: String },
    #[error("cannot be reached: {0}")]
    Unreachable(String),
    #[error("failed the TLS check: {0}")]
    Tls(String),
    #[error("is not allowed: {0}")]
    Forbidden(String),
    #[error("sent content that does not match its digest {0}")]
    Corrupt(Digest),
    #[error("broke the registry protocol: {0}")]
    Protocol(String),
    /// The retries for this are already spent.
    #[error("{0}")]
    GaveUp(Box<RegistryError>),
}

impl RegistryError {
    /// Whether the registry gave no verdict at all on the request.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Busy { .. } | Self::Unreachable(_))
    }

    /// Whether other credentials might get another answer.
    pub fn concerns_access(&self) -> bool {
        matches!(self, Self::Denied { .. } | Self::NeedsCredentials { .. } | Self::NotFound { .. })
    }

    pub(super) fn stalled() -> Self {
        Self::Unreachable("the transfer stalled".into())
    }
}

impl From<reqwest::Error> for RegistryError {
    /// Keeps the root cause only: the outer messages repeat a URL, which may hold a signature.
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let mut cause: &(dyn Error + 'static) = &error;
        while let Some(inner) = inner_error(cause) {
            cause = inner;
        }
        let text = printable(cause.to_string());
        match cause.downcast_ref::<rustls::Error>() {
            Some(rustls::Error::InvalidCertificate(_)) => Self::Tls(format!(
                "{text}; a private certificate authority goes in the chart's registries[].caBundle"
            )),
            Some(rustls::Error::InvalidMessage(_)) => Self::Tls(format!(
                "{text}; a registry without TLS needs the chart's registries[].plainHttp"
            )),
            _ if cause.is::<Forbidden>() => Self::Forbidden(text),
            _ if error.is_builder() => Self::Protocol(text),
            _ => Self::Unreachable(text),
        }
    }
}

/// `io::Error::source` skips the error that it wraps.
fn inner_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<std::io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    }
}

struct AskedWait(Option<Duration>);

impl fmt::Display for AskedWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |wait| write!(f, " and asks for a wait of {}s", wait.as_secs()))
    }
}

/// The latest failure of each host, in the order they were tried.
#[derive(Clone, Debug, Default)]
pub(crate) struct Failures(Vec<(String, RegistryError)>);

impl Failures {
    pub fn record(&mut self, host: &str, error: RegistryError) {
        match self.0.iter_mut().find(|(known, _)| known == host) {
            Some((_, latest)) => *latest = error,
            None => self.0.push((host.into(), error)),
        }
    }

    /// A host that is down or busy is not asked again with the next credentials.
    pub fn allow_another_login(&self, host: &str) -> bool {
        self.of(host).is_none_or(RegistryError::concerns_access)
    }

    pub fn of(&self, host: &str) -> Option<&RegistryError> {
        self.0.iter().find(|(known, _)| known == host).map(|(_, error)| error)
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sentences = self.0.iter().map(|(host, error)| format!("{host} {error}"));
        f.write_str(&Vec::from_iter(sentences).join("; then "))
    }
}
