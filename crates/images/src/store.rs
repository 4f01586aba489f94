//! The crate's front door: a store of images in one folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use crate::access::Approvals;
use crate::cache::{self, Cache, Entry};
use crate::digest::Digest;
use crate::error::{OpenError, PullError};
use crate::flights::{Flights, Progress};
use crate::limits::Limits;
use crate::manifest::ImageConfig;
use crate::pull::Pull;
use crate::registry::{Hosts, RegistryConfig};
use crate::turns::Turns;

/// Clones share one cache. Only one store may be open on a folder.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

pub(crate) struct Shared {
    pub limits: Limits,
    pub hosts: Arc<Hosts>,
    pub cache: Arc<Cache>,
    pub approvals: Approvals,
    /// By namespace, name and credentials.
    pub requests: Flights<Image>,
    /// By cache key.
    pub fetches: Flights<Arc<Entry>>,
    pub turns: Turns,
}

pub struct PullRequest<'a> {
    pub reference: &'a str,
    pub namespace: &'a str,
    /// The `.dockerconfigjson` or `.dockercfg` of each pull secret, in the spec's order.
    pub docker_configs: &'a [&'a [u8]],
}

/// Keeps the image in the cache until the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Image {
    entry: Arc<Entry>,
    digest: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CachedImage {
    /// The names it was pulled by, each as [`normalize`](crate::normalize) gives it.
    pub names: Vec<String>,
    pub digest: String,
    /// On disk.
    pub size_bytes: u64,
}

impl Store {
    /// Takes over what an earlier store left in `folder`, and sweeps what it left unfinished.
    /// This blocks.
    pub fn open(
        folder: &Path,
        limits: Limits,
        registries: &[RegistryConfig],
    ) -> Result<Self, OpenError> {
        let limits = limits.attainable();
        let hosts = Arc::new(Hosts::new(registries)?);
        let unusable = |error| OpenError::Folder { path: folder.into(), error };
        let layout = cache::prepare_layout(folder).map_err(unusable)?;
        Ok(Self(Arc::new(Shared {
            hosts,
            cache: Cache::open(layout.join("images"), &limits).map_err(unusable)?,
            approvals: Approvals::open(layout.join("approvals.json")),
            requests: Flights::new(),
            fetches: Flights::new(),
            turns: Turns::new(limits.concurrent_pulls),
            limits,
        })))
    }

    /// Gives the image, from the cache if this namespace's credentials were recently checked.
    ///
    /// Drop the future to cancel; the download goes on only while another caller waits for it.
    /// `on_progress` is called only while layers are fetched, about four times a second.
    pub async fn pull(
        &self,
        request: PullRequest<'_>,
        on_progress: impl FnMut(Progress) + Send,
    ) -> Result<Image, PullError> {
        let pulled = async { Pull::new(self.0.clone(), &request)?.run(on_progress).await };
        pulled.await.map_err(|cause| PullError::new(request.reference, cause))
    }

    /// The images that are on disk under some name.
    pub fn cached(&self) -> Vec<CachedImage> {
        let sizes = self.0.cache.sizes();
        let mut names: BTreeMap<_, BTreeSet<String>> = BTreeMap::new();
        for approval in self.0.approvals.all() {
            let image = (approval.digest.to_string(), approval.image);
            names.entry(image).or_default().insert(approval.name);
        }
        let images = names.into_iter().filter_map(|((digest, key), names)| {
            Some(CachedImage {
                names: Vec::from_iter(names),
                digest,
                size_bytes: *sizes.get(&key)?,
            })
        });
        images.collect()
    }
}

impl Image {
    pub(crate) fn new(entry: Arc<Entry>, digest: Digest) -> Self {
        Self { entry, digest }
    }

    /// What the name stood for: the digest of the index, if there is one, else of the manifest.
    pub fn digest(&self) -> &str {
        self.digest.as_str()
    }

    /// The EROFS file. Only this process's user can open it.
    pub fn path(&self) -> &Path {
        &self.entry.path
    }

    pub fn config(&self) -> &ImageConfig {
        &self.entry.config
    }
}
