//! Remembers what a registry last said to a namespace with its credentials: that a name stands
//! for a digest, and that they may read it. Only such an approval opens a cached image.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::digest::Digest;
use crate::lock;
use crate::reference::Version;

const TAG_LIFETIME: Duration = Duration::from_secs(30);
/// A digest cannot move, so this only bounds how long revoked credentials go unnoticed.
const DIGEST_LIFETIME: Duration = Duration::from_secs(600);
const MAX_APPROVALS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Approval {
    /// The image's full name.
    pub name: String,
    pub digest: Digest,
    /// The image's key in the cache.
    pub image: String,
    /// The registry or mirror that gave it.
    pub host: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Valid,
    /// Valid, and the caller should ask again in the background, so that no run has to wait.
    Ageing,
    Expired,
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Held {
    approval: Approval,
    /// `None` after a restart.
    #[serde(skip)]
    asked_at: Option<Instant>,
    #[serde(skip)]
    renewing: bool,
}

/// Keyed by a fingerprint of the namespace, the name and the credentials.
pub(crate) struct Approvals {
    held: Mutex<HashMap<String, Held>>,
    /// Locked while it is written.
    file: Mutex<PathBuf>,
}

impl Approvals {
    /// A missing or damaged file only means that registries are asked again.
    pub fn open(file: PathBuf) -> Self {
        let saved = fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self { held: Mutex::new(saved.unwrap_or_default()), file: Mutex::new(file) }
    }

    /// Answers `Ageing` to only one caller for each renewal.
    pub fn get(&self, key: &str, version: &Version) -> Option<(Approval, Standing)> {
        let mut all = lock(&self.held);
        let held = all.get_mut(key)?;
        let lifetime = match version {
            Version::Tag(_) => TAG_LIFETIME,
            Version::Digest(_) => DIGEST_LIFETIME,
        };
        let standing = match held.asked_at.map(|at| at.elapsed()).filter(|age| *age < lifetime) {
            None => Standing::Expired,
            Some(age) if age < lifetime / 3 || held.renewing => Standing::Valid,
            Some(_) => Standing::Ageing,
        };
        held.renewing |= standing == Standing::Ageing;
        Some((held.approval.clone(), standing))
    }

    /// True if more than the time changed, so that there is something to save.
    pub fn put(&self, key: &str, approval: Approval, asked_at: Instant) -> bool {
        let mut all = lock(&self.held);
        let changed = all.get(key).is_none_or(|held| held.approval != approval);
        all.insert(key.into(), Held { approval, asked_at: Some(asked_at), renewing: false });
        if all.len() > MAX_APPROVALS {
            let oldest =
                all.iter().min_by_key(|(_, held)| held.asked_at).map(|(key, _)| key.clone());
            oldest.and_then(|key| all.remove(&key));
        }
        changed
    }

    pub fn remove(&self, key: &str) {
        lock(&self.held).remove(key);
    }

    pub fn all(&self) -> Vec<Approval> {
        lock(&self.held).values().map(|held| held.approval.clone()).collect()
    }

    /// The approvals of a name, whoever holds them.
    pub fn of_name(&self, name: &str) -> Vec<Approval> {
        let all = lock(&self.held);
        all.values().map(|held| &held.approval).filter(|a| a.name == name).cloned().collect()
    }

    pub fn save(&self) -> io::Result<()> {
        let file = lock(&self.file);
        let json = serde_json::to_vec(&*lock(&self.held))?;
        let partial = file.with_extension("partial");
        fs::write(&partial, json)?;
        fs::rename(partial, &*file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn approval() -> Approval {
        Approval {
            name: "n".into(),
            digest: Digest::sha256(b""),
            image: "i".into(),
            host: "h".into(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_approval_is_renewed_once_and_then_expires() {
        let approvals = Approvals::open(PathBuf::new());
        let standing = || approvals.get("key", &Version::Tag("latest".into())).unwrap().1;
        assert!(approvals.put("key", approval(), Instant::now()));
        assert_eq!(standing(), Standing::Valid);
        tokio::time::advance(Duration::from_secs(10)).await;
        assert_eq!([standing(), standing()], [Standing::Ageing, Standing::Valid]);
        tokio::time::advance(Duration::from_secs(20)).await;
        assert_eq!(standing(), Standing::Expired);
        let pinned = approvals.get("key", &Version::Digest(Digest::sha256(b"")));
        assert_eq!(pinned.unwrap().1, Standing::Valid);
        assert!(!approvals.put("key", approval(), Instant::now()));
        assert_eq!(standing(), Standing::Valid);
    }

    #[test]
    fn the_oldest_approval_makes_way() {
        let (approvals, start) = (Approvals::open(PathBuf::new()), Instant::now());
        for number in 0..=MAX_APPROVALS as u64 {
            approvals.put(&number.to_string(), approval(), start + Duration::from_nanos(number));
        }
        assert_eq!(approvals.all().len(), MAX_APPROVALS);
        assert!(approvals.get("0", &Version::Tag("latest".into())).is_none());
    }
}
