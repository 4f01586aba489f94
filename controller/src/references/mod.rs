//! Reads the Secrets and ConfigMaps that a run or a template names, by name. Nothing is cached.

mod inputs;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use sandboxrun_crds::{Hidden, Outcome, ResolvedRun};
use sandboxrun_rpc::PullSecret;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use self::values::{Data, Kind, Problem, Source, Values, Wanted};
use crate::cluster::{Fetched, Needs, SecretRead, Setback};
use crate::request::{RequestError, bounded};

/// Runs and templates whose values are being gathered. It bounds memory as well as requests.
const CONCURRENT_READS: usize = 32;
/// Secrets of live runs that are being read again. They have a bound of their own, to delay no grant.
const CONCURRENT_POLLS: usize = 8;
/// One `kubectl apply` or GitOps sync may create the run a moment before its Secret.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct References {
    client: Client,
    reads: Arc<Semaphore>,
    polls: Arc<Semaphore>,
}

enum Failure {
    Unusable(Problem),
    Unreadable(Source, RequestError),
}

impl References {
    pub fn new(client: Client) -> Self {
        let [reads, polls] = [CONCURRENT_READS, CONCURRENT_POLLS].map(Semaphore::new).map(Arc::new);
        Self { client, reads, polls }
    }

    /// Puts the values in the run's `env`, `network` and `inputs`, and returns its pull secrets.
    pub async fn fill_in(
        &self,
        namespace: &str,
        run: &mut ResolvedRun,
    ) -> Result<Vec<PullSecret>, Setback> {
        Ok(self.patiently(namespace, Wanted::by(run)).await?.put_in(run))
    }

    pub async fn for_template(&self, namespace: &str, needs: &Needs) -> Result<Fetched, Setback> {
        let values = self.patiently(namespace, Wanted::by_template(needs)).await?;
        Ok(values.into_fetched(needs))
    }

    /// The keys that are there and can go in a header.
    pub async fn poll(&self, read: &SecretRead) -> Result<BTreeMap<String, Hidden>, RequestError> {
        let _permit = self.polls.acquire().await;
        let source = Source { kind: Kind::Secret, name: read.name.clone() };
        let data = self.find(&read.namespace, &source).await?;
        let value =
            |key: &String| Some((key.clone(), values::header_text(key, data.as_ref()).ok()?));
        Ok(read.keys.iter().filter_map(value).collect())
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
        let (mut values, sources) = (Values::default(), values::sources(wanted));
        if sources.is_empty() {
            return Ok(values);
        }
        let _permit = self.reads.acquire().await;
        for source in sources {
            let data = match self.find(namespace, &source).await {
                Ok(data) => data,
                Err(error) => return Err(Failure::Unreadable(source, error)),
            };
            values.take(wanted, &source, data.as_ref()).map_err(Failure::Unusable)?;
        }
        Ok(values)
    }

    async fn find(&self, namespace: &str, source: &Source) -> Result<Option<Data>, RequestError> {
        match self.read(namespace, source).await {
            Err(error) if error.is_not_found() => Ok(None),
            read => read.map(Some),
        }
    }

    async fn read(&self, namespace: &str, source: &Source) -> Result<Data, RequestError> {
        if !source.has_valid_name() {
            return Err(RequestError::Refused { code: 404, message: "not a valid name".into() });
        }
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
                let mut data = bytes(map.data, String::into_bytes);
                data.extend(bytes(map.binary_data, |value| value.0));
                data
            }
        })
    }
}

fn bytes<V>(data: Option<BTreeMap<String, V>>, convert: fn(V) -> Vec<u8>) -> Data {
    data.into_iter().flatten().map(|(key, value)| (key, convert(value))).collect()
}
