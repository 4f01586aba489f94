//! Pulls through the public API, from a fake registry that can misbehave as real ones do.
#![cfg(test)]

mod access;
mod fake_registry;
mod faults;
mod sharing;

use std::time::Duration;

use sandboxrun_images::{Image, Limits, PullError, PullRequest, RegistryConfig, Store};
use serde_json::json;
use tempfile::TempDir;

struct Node {
    store: Store,
    folder: TempDir,
}

impl Node {
    fn new() -> Self {
        Self::open(TempDir::new().unwrap(), &[])
    }

    /// `mirrors` pairs a registry with its mirror.
    fn open(folder: TempDir, mirrors: &[(&str, &str)]) -> Self {
        let plain = |host: &str, mirror: Option<&str>| RegistryConfig {
            host: host.into(),
            mirror: mirror.map(Into::into),
            plain_http: true,
            ca_bundle: None,
        };
        let mirrors = mirrors.iter().map(|(host, mirror)| plain(host, Some(mirror)));
        let registries = Vec::from_iter(mirrors.chain([plain("127.0.0.1:*", None)]));
        Self { store: Store::open(folder.path(), Limits::default(), &registries).unwrap(), folder }
    }

    async fn pull(&self, name: &str) -> Result<Image, PullError> {
        self.pull_as("default", name, &[]).await
    }

    /// Each password becomes a pull secret for the image's registry.
    async fn pull_as(
        &self,
        namespace: &str,
        reference: &str,
        passwords: &[&str],
    ) -> Result<Image, PullError> {
        let (host, _) = reference.split_once('/').unwrap();
        let secret =
            |password| json!({"auths": {host: {"username": "user", "password": password}}});
        let secrets = Vec::from_iter(passwords.iter().map(|password| secret(password).to_string()));
        let docker_configs = &Vec::from_iter(secrets.iter().map(String::as_bytes));
        self.store.pull(PullRequest { reference, namespace, docker_configs }, drop).await
    }

    fn file_count(&self) -> usize {
        std::fs::read_dir(self.folder.path().join("v1/images")).unwrap().count()
    }
}

async fn skip_seconds(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

async fn eventually(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), poll).await.unwrap();
}

#[track_caller]
fn assert_fails(result: Result<Image, PullError>, hint: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(hint), "{message}");
}
