//! A time limit for each request to the API server, which the client itself does not set.

use std::time::Duration;

const TIME_LIMIT: Duration = Duration::from_secs(8);

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{message} (HTTP {code})")]
    Refused { code: u16, message: String },
    #[error(transparent)]
    Client(Box<kube::Error>),
    #[error("the API server did not answer in time")]
    TimedOut,
}

impl RequestError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { code: 404, .. })
    }

    /// The object has changed or gone since the version that the request named.
    pub fn is_outdated(&self) -> bool {
        matches!(self, Self::Refused { code: 404 | 409, .. })
    }
}

pub async fn bounded<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, RequestError> {
    bounded_by(TIME_LIMIT, request).await
}

pub async fn bounded_by<T>(
    limit: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, RequestError> {
    match tokio::time::timeout(limit, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => {
            Err(RequestError::Refused { code: status.code, message: status.message })
        }
        Ok(Err(error)) => Err(RequestError::Client(Box::new(error))),
        Err(_) => Err(RequestError::TimedOut),
    }
}
