//! One namespace's request for one name: from the cache if it is approved, else from the first
//! source that serves it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::access::{Approval, Standing};
use crate::cache::Entry;
use crate::digest::{Digest, fingerprint};
use crate::error::Cause;
use crate::fetch::Fetch;
use crate::flights::{Progress, Reporter};
use crate::manifest::{Document, Manifest};
use crate::reference::{Reference, Version};
use crate::registry::{Failures, Keyring, RegistryError, Session, retry_delay};
use crate::store::{Image, PullRequest, Shared};

/// How long a run whose image is cached waits for each source to confirm it.
const RECHECK_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_INDEX_DEPTH: usize = 3;

pub(crate) struct Pull {
    shared: Arc<Shared>,
    reference: Reference,
    namespace: String,
    sources: Vec<Session>,
    /// Equal for two requests only if every registry would treat them alike.
    key: String,
}

impl Pull {
    pub fn new(shared: Arc<Shared>, request: &PullRequest<'_>) -> Result<Self, Cause> {
        let reference = Reference::parse(request.reference)?;
        let keyring = Keyring::parse(request.docker_configs)?;
        let sources = Session::all(&shared.hosts, &reference, &keyring);
        let name = reference.to_string();
        let identities = sources.iter().flat_map(Session::identity);
        let key = fingerprint([request.namespace, &name].into_iter().chain(identities));
        Ok(Self { shared, reference, namespace: request.namespace.into(), sources, key })
    }

    pub async fn run(self, on_progress: impl FnMut(Progress)) -> Result<Image, Cause> {
        let approved = self.shared.approvals.get(&self.key, &self.reference.version);
        let cached = approved.and_then(|(approval, standing)| {
            Some((self.shared.cache.get(&approval.image)?, approval, standing))
        });
        match cached {
            Some((entry, approval, Standing::Valid)) => Ok(Image::new(entry, approval.digest)),
            Some((entry, approval, Standing::Ageing)) => {
                let image = Image::new(entry.clone(), approval.digest.clone());
                tokio::spawn(async move { self.recheck(approval, entry).await });
                Ok(image)
            }
            expired => {
                let (shared, key) = (self.shared.clone(), self.key.clone());
                let flight = shared.requests.join(&key, |report| async move {
                    if let Some((entry, approval, _)) = expired
                        && let Some(image) = self.recheck(approval, entry).await
                    {
                        return Ok(image);
                    }
                    self.try_sources(report).await
                });
                flight.wait(on_progress).await
            }
        }
    }

    /// Asks once whether an approval still holds, and renews or withdraws it. It also holds
    /// while the host that gave it is down and no other source answers.
    async fn recheck(&self, approval: Approval, entry: Arc<Entry>) -> Option<Image> {
        let asked_at = Instant::now();
        let renewed = match self.current_digest().await {
            Ok((digest, host)) => {
                (digest == approval.digest).then_some(Approval { host, ..approval })
            }
            Err(failures) if failures.of(&approval.host).is_some_and(RegistryError::is_outage) => {
                tracing::warn!(image = approval.name, %failures, "using the cached image unchecked");
                Some(approval)
            }
            Err(_) => None,
        };
        match renewed {
            Some(approval) => Some(self.approve(approval, entry, asked_at).await),
            None => {
                self.shared.approvals.remove(&self.key);
                self.save(None, true).await;
                None
            }
        }
    }

    /// The digest that the first answering source gives, and that source's host.
    async fn current_digest(&self) -> Result<(Digest, String), Failures> {
        let mut failures = Failures::default();
        for mut source in self.sources.iter().cloned() {
            if !failures.allow_another_login(source.host()) {
                continue;
            }
            let error = match timeout(RECHECK_TIMEOUT, source.current_digest()).await {
                Ok(Ok(digest)) => return Ok((digest, source.host().into())),
                Ok(Err(Cause::Registry(error))) => error,
                Ok(Err(other)) => RegistryError::Protocol(other.to_string()),
                Err(_) => RegistryError::Unreachable("no answer in time".into()),
            };
            failures.record(source.host(), error);
        }
        Err(failures)
    }

    /// Goes through the sources in order, and then again through those that may yet recover.
    async fn try_sources(&self, report: Reporter) -> Result<Image, Cause> {
        let mut sources = self.sources.clone();
        let mut failures = Failures::default();
        for tries in 1.. {
            let mut round = Failures::default();
            let mut again: Vec<Session> = Vec::new();
            let mut wait = Duration::ZERO;
            for mut source in sources {
                if !round.allow_another_login(source.host()) {
                    if again.last().is_some_and(|last| last.host() == source.host()) {
                        again.push(source);
                    }
                    continue;
                }
                let error = match self.try_source(&mut source, &report).await {
                    Err(Cause::Registry(error)) => error,
                    result => return result,
                };
                tracing::debug!(image = %self.reference, host = source.host(), %error, tries);
                round.record(source.host(), error.clone());
                failures.record(source.host(), error.clone());
                if let Some(delay) = retry_delay(&error, tries) {
                    wait = wait.max(delay);
                    again.push(source);
                }
            }
            if again.is_empty() {
                break;
            }
            sources = again;
            sleep(wait).await;
        }
        Err(Cause::Sources(failures))
    }

    async fn try_source(&self, source: &mut Session, report: &Reporter) -> Result<Image, Cause> {
        let (name, asked_at) = (self.reference.to_string(), Instant::now());
        let (digest, entry) = match self.cached_for_others(source, &name).await? {
            Some(found) => found,
            None => {
                let (digest, manifest_digest, manifest) = self.resolve(source).await?;
                // Keyed by repository too. Anyone can serve a copy of a manifest from a registry
                // of their own, and that must not open the layers that it names.
                let key = fingerprint([&self.reference.location(), manifest_digest.as_str()]);
                (digest, self.fetch(source, key, manifest, report).await?)
            }
        };
        let approval =
            Approval { name, digest, image: entry.key.clone(), host: source.host().into() };
        Ok(self.approve(approval, entry, asked_at).await)
    }

    /// Spares the manifests if the source shows us the digest that it showed someone else.
    async fn cached_for_others(
        &self,
        source: &mut Session,
        name: &str,
    ) -> Result<Option<(Digest, Arc<Entry>)>, Cause> {
        let others = self.shared.approvals.of_name(name);
        if others.is_empty() {
            return Ok(None);
        }
        let digest = source.current_digest().await?;
        let same = others.iter().find(|other| other.digest == digest);
        Ok(same.and_then(|other| self.shared.cache.get(&other.image)).map(|entry| (digest, entry)))
    }

    /// The digest that the name stands for, and the manifest for our platform with its own.
    async fn resolve(&self, source: &mut Session) -> Result<(Digest, Digest, Manifest), Cause> {
        let (named, mut body) = source.manifest(&self.reference.version).await?;
        let mut digest = named.clone();
        for _ in 0..=MAX_INDEX_DEPTH {
            let child = match Document::parse(&body, &self.shared.limits)? {
                Document::Manifest(manifest) => return Ok((named, digest, manifest)),
                Document::Index(child) => child,
            };
            (digest, body) = source.manifest(&Version::Digest(child.digest)).await?;
            if body.len() as u64 != child.size {
                return Err(Cause::Unusable(format!("its index has the wrong size for {digest}")));
            }
        }
        Err(Cause::Unusable(format!("its indexes are nested more than {MAX_INDEX_DEPTH} deep")))
    }

    /// Shares the download with everyone whom the repository has shown this manifest.
    async fn fetch(
        &self,
        source: &Session,
        key: String,
        manifest: Manifest,
        report: &Reporter,
    ) -> Result<Arc<Entry>, Cause> {
        loop {
            if let Some(entry) = self.shared.cache.get(&key) {
                return Ok(entry);
            }
            let mut is_ours = false;
            let flight = self.shared.fetches.join(&key, |report| {
                is_ours = true;
                let (shared, namespace) = (self.shared.clone(), self.namespace.clone());
                let (key, manifest, source) = (key.clone(), manifest.clone(), source.clone());
                async move {
                    let turn = shared.turns.take(&namespace).await?;
                    if let Some(entry) = shared.cache.get(&key) {
                        return Ok(entry);
                    }
                    let (cache, limits) = (shared.cache.clone(), shared.limits.clone());
                    Fetch { key, manifest, cache, limits, turn }.run(source, report).await
                }
            });
            match flight.wait(|progress| report(progress)).await {
                // That verdict was on someone else's credentials.
                Err(Cause::Registry(error)) if !is_ours && error.concerns_access() => {}
                result => return result,
            }
        }
    }

    async fn approve(&self, approval: Approval, entry: Arc<Entry>, asked_at: Instant) -> Image {
        let image = Image::new(entry.clone(), approval.digest.clone());
        let changed = self.shared.approvals.put(&self.key, approval, asked_at);
        self.save(Some(entry), changed).await;
        image
    }

    /// What is saved here only matters after a restart, so a failure does not fail the pull.
    async fn save(&self, used: Option<Arc<Entry>>, approvals_changed: bool) {
        let shared = self.shared.clone();
        let saved = tokio::task::spawn_blocking(move || {
            if approvals_changed {
                shared.approvals.save()?;
            }
            used.map_or(Ok(()), |entry| entry.touch())
        });
        if let Ok(Err(error)) = saved.await {
            tracing::warn!(%error, "cannot save the image cache's records");
        }
    }
}
