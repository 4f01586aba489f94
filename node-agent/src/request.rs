//! A request to the API server that cannot hang for ever.

use std::time::Duration;

use kube::core::Status;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("{0}")]
    Failed(Box<kube::Error>),
    #[error("the API server did not answer in time")]
    TimedOut,
}

pub async fn patiently<T>(
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, RequestError> {
    within(PATIENCE, request).await
}

pub async fn within<T>(
    patience: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, RequestError> {
    match timeout(patience, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err(RequestError::Refused(status)),
        Ok(Err(error)) => Err(RequestError::Failed(Box::new(error))),
        Err(_) => Err(RequestError::TimedOut),
    }
}
