//! The connection to a cluster.

use std::path::PathBuf;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use sandboxrun_crds::SandboxRun;

use crate::Error;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// What `kubectl`'s flags of the same names choose. The default is what it does without them.
#[derive(Clone, Debug, Default)]
pub struct ConnectOptions {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
}

/// A cluster, and the namespace in which runs are created.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) client: Client,
    url: String,
}

impl Cluster {
    /// Reads the kubeconfig or, in a Pod that has none, the service account. It sends no request.
    pub async fn connect(options: ConnectOptions) -> Result<Self, Error> {
        let unusable = |error: &dyn std::error::Error| Error::Config(error.to_string());
        let implicit = options.kubeconfig.is_none() && options.context.is_none();
        let file = options.kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let choice = KubeConfigOptions { context: options.context, ..Default::default() };
        let mut config = match file {
            Ok(file) => Config::from_custom_kubeconfig(file, &choice).await,
            Err(error) if implicit => Config::incluster().map_err(|_| error),
            Err(error) => Err(error),
        }
        .map_err(|error| unusable(&error))?;
        if let Some(namespace) = options.namespace {
            config.default_namespace = namespace;
        }
        let url = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        Ok(Self { client: Client::try_from(config).map_err(|error| unusable(&error))?, url })
    }

    /// The API server's address.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The namespace in which runs are created.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub(crate) fn runs(&self) -> Api<SandboxRun> {
        Api::default_namespaced(self.client.clone())
    }
}

/// Awaits one request, which kube itself would do without end.
pub(crate) async fn answer<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let reply = tokio::time::timeout(REQUEST_TIMEOUT, request).await;
    Ok(reply.map_err(|_| Error::NoAnswer(REQUEST_TIMEOUT))??)
}
