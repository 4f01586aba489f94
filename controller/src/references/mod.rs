//! Reads the Secrets and ConfigMaps that a run names, when it is granted. Nothing is cached.

#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use sandboxrun_crds::{Outcome, ResolvedRun};
use sandboxrun_rpc::PullSecret;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use self::values::{Data, Kind, Problem, Source, Values, Wanted};
use crate::cluster::Setback;
use crate::request::{RequestError, bounded};

const CONCURRENT_READS: usize = 32;
/// One `kubectl apply` or GitOps sync may create the run a moment before its Secret.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct References {
    client: Client,
    reads: Arc<Semaphore>,
}

enum Failure {
    Unusable(Problem),
    Unreadable(Source, RequestError),
}

impl References {
    pub fn new(client: Client) -> Self {
        Self { client, reads: Arc::new(Semaphore::new(CONCURRENT_READS)) }
    }

    /// Puts the values in the run's `env`, and returns its pull secrets.
    pub async fn fill_in(
        &self,
        namespace: &str,
        run: &mut ResolvedRun,
    ) -> Result<Vec<PullSecret>, Setback> {
        Ok(self.patiently(namespace, Wanted::by(run)).await?.put_in(run))
    }

    pub async fn pull_secrets(
        &self,
        namespace: &str,
        names: &[String],
    ) -> Result<Vec<PullSecret>, Setback> {
        let wanted = Wanted { env: &[], image_pull_secrets: names };
        Ok(self.patiently(namespace, wanted).await?.into_pull_secrets())
    }

    async fn patiently(&self, namespace: &str, wanted: Wanted<'_>) -> Result<Values, Setback> {
        let give_up = Instant::now() + PATIENCE;
        loop {
            match self.gather(namespace, wanted).await {
                Ok(values) => return Ok(values),
                Err(_) if Instant::now() < give_up => sleep(RETRY_INTERVAL).await,
                Err(Failure::Unusable(Problem { reason, message })) => {
                    return Err(Setback::Fail(Box::new(Outcome::never_started(reason, message))));
                }
                Err(Failure::Unreadable(source, error)) => {
                    return Err(Setback::Requeue(format!("cannot read {source}: {error}")));
                }
            }
        }
    }

    /// Holds one object at a time, and keeps only the keys that the run uses.
    async fn gather(&self, namespace: &str, wanted: Wanted<'_>) -> Result<Values, Failure> {
        let mut values = Values::default();
        for source in values::sources(wanted) {
            let data = match self.read(namespace, &source).await {
                Ok(data) => Some(data),
                Err(error) if error.is_not_found() => None,
                Err(error) => return Err(Failure::Unreadable(source, error)),
            };
            values.take(wanted, &source, data.as_ref()).map_err(Failure::Unusable)?;
        }
        Ok(values)
    }

    async fn read(&self, namespace: &str, source: &Source) -> Result<Data, RequestError> {
        if !source.has_valid_name() {
            return Err(RequestError::Refused { code: 404, message: "not a valid name".into() });
        }
        let _permit = self.reads.acquire().await;
        let client = self.client.clone();
        Ok(match source.kind {
            Kind::Secret => {
                let secret =
                    bounded(Api::<Secret>::namespaced(client, namespace).get(&source.name)).await?;
                bytes(secret.data, |value| value.0)
            }
            Kind::ConfigMap => {
                let map =
                    bounded(Api::<ConfigMap>::namespaced(client, namespace).get(&source.name))
                        .await?;
                bytes(map.data, String::into_bytes)
            }
        })
    }
}

fn bytes<V>(data: Option<BTreeMap<String, V>>, convert: fn(V) -> Vec<u8>) -> Data {
    data.into_iter().flatten().map(|(key, value)| (key, convert(value))).collect()
}
