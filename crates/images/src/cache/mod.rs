//! The bounded set of finished images on disk. The least recently used one that nobody holds
//! makes way.
//!
//! An image is `KEY.erofs` and its record, `KEY.json`. The record is written last and removed
//! first, so whatever has none is debris, and is swept at the next start.

mod partial;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::error::Cause;
use crate::limits::Limits;
use crate::lock;
use crate::manifest::ImageConfig;

/// Changes with the files' layout, and with any change in what flattening produces.
const LAYOUT: &str = "v1";
const MAX_IMAGES: usize = 1024;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    config: ImageConfig,
    file_bytes: u64,
    /// What the image counts toward its limits, which may be lower after a restart.
    unpacked_bytes: u64,
    entries: u64,
}

/// A cached image. It is not evicted while anyone else holds its `Arc`.
#[derive(Debug)]
pub(crate) struct Entry {
    pub key: String,
    pub path: PathBuf,
    pub config: ImageConfig,
    /// Holes are not counted.
    pub disk_bytes: u64,
}

struct Slot {
    entry: Arc<Entry>,
    last_used: SystemTime,
}

#[derive(Default)]
struct State {
    slots: HashMap<String, Slot>,
    /// Taken by pulls in progress.
    reserved_bytes: u64,
}

pub(crate) struct Cache {
    folder: PathBuf,
    capacity: u64,
    state: Mutex<State>,
}

/// Makes the folder of the current layout under `root`, and removes those of other layouts.
pub(crate) fn prepare_layout(root: &Path) -> io::Result<PathBuf> {
    let current = root.join(LAYOUT);
    DirBuilder::new().recursive(true).mode(0o700).create(&current)?;
    for item in fs::read_dir(root)? {
        let item = item?;
        let name = item.file_name();
        let version = name.to_str().and_then(|name| name.strip_prefix('v'));
        if name != LAYOUT && version.is_some_and(|version| version.parse::<u32>().is_ok()) {
            fs::remove_dir_all(item.path())?;
        }
    }
    Ok(current)
}

impl Cache {
    pub fn open(folder: PathBuf, limits: &Limits) -> io::Result<Arc<Self>> {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let paths = fs::read_dir(&folder)?.map(|item| Ok(item?.path()));
        let paths: Vec<PathBuf> = paths.collect::<io::Result<_>>()?;
        let loaded = paths.iter().filter_map(|path| load(path, limits));
        let slots: HashMap<_, _> = loaded.map(|slot| (slot.entry.key.clone(), slot)).collect();
        for path in &paths {
            if !key_of(path).is_some_and(|key| slots.contains_key(key)) {
                fs::remove_file(path)?;
            }
        }
        let state = Mutex::new(State { slots, reserved_bytes: 0 });
        let cache = Self { folder, capacity: limits.cache_bytes, state };
        // The capacity may have shrunk. Nothing is held yet, so room can always be made.
        cache.reserve(0).map_err(io::Error::other)?;
        Ok(Arc::new(cache))
    }

    pub fn get(&self, key: &str) -> Option<Arc<Entry>> {
        let mut state = lock(&self.state);
        let slot = state.slots.get_mut(key)?;
        // Someone who needs disk may have deleted it by hand.
        if !slot.entry.path.exists() {
            state.slots.remove(key);
            return None;
        }
        slot.last_used = SystemTime::now();
        Some(slot.entry.clone())
    }

    /// The disk that each image takes, by key. This does not count as a use.
    pub fn sizes(&self) -> HashMap<String, u64> {
        let state = lock(&self.state);
        state.slots.iter().map(|(key, slot)| (key.clone(), slot.entry.disk_bytes)).collect()
    }

    /// Takes `bytes` of the capacity, evicting what it must.
    fn reserve(&self, bytes: u64) -> Result<(), Cause> {
        loop {
            let mut state = lock(&self.state);
            let cached: u64 = state.slots.values().map(|slot| slot.entry.disk_bytes).sum();
            let fits = cached + state.reserved_bytes + bytes <= self.capacity;
            if fits && state.slots.len() < MAX_IMAGES {
                state.reserved_bytes += bytes;
                return Ok(());
            }
            drop(state);
            if !self.evict_one() {
                return Err(Cause::CacheFull(self.capacity));
            }
        }
    }

    /// False if every image is held.
    fn evict_one(&self) -> bool {
        let mut state = lock(&self.state);
        let idle = state.slots.values().filter(|slot| Arc::strong_count(&slot.entry) == 1);
        let Some(oldest) = idle.min_by_key(|slot| slot.last_used) else { return false };
        let entry = oldest.entry.clone();
        state.slots.remove(&entry.key);
        // The names go under the lock, so that a new pull of this image cannot lose its files.
        // Freeing the blocks is slow, and waits for the last descriptor to close.
        let last_descriptor = File::open(&entry.path);
        for path in [&entry.record_path(), &entry.path] {
            if let Err(error) = fs::remove_file(path) {
                tracing::warn!(path = %path.display(), %error, "cannot remove a cached image");
            }
        }
        drop(state);
        drop(last_descriptor);
        tracing::info!(key = entry.key, bytes = entry.disk_bytes, "evicted an image");
        true
    }
}

impl Entry {
    fn record_path(&self) -> PathBuf {
        self.path.with_extension("json")
    }

    /// Notes a use on disk, so that the order of eviction outlasts a restart.
    pub fn touch(&self) -> io::Result<()> {
        File::open(self.record_path())?.set_modified(SystemTime::now())
    }
}

fn key_of(path: &Path) -> Option<&str> {
    path.file_stem()?.to_str()
}

/// The image that a record describes, if it is whole and within today's limits.
fn load(record_path: &Path, limits: &Limits) -> Option<Slot> {
    record_path.extension().filter(|extension| *extension == "json")?;
    let record: Record = serde_json::from_slice(&fs::read(record_path).ok()?).ok()?;
    let path = record_path.with_extension("erofs");
    let file = fs::metadata(&path).ok()?;
    let usable = file.len() == record.file_bytes
        && record.unpacked_bytes <= limits.image_bytes
        && record.entries <= limits.image_entries;
    let key = key_of(record_path)?.to_owned();
    let entry = Entry { key, path, config: record.config, disk_bytes: disk_bytes(&file) };
    let last_used = fs::metadata(record_path).and_then(|record| record.modified()).ok()?;
    usable.then(|| Slot { entry: Arc::new(entry), last_used })
}

fn disk_bytes(file: &fs::Metadata) -> u64 {
    (file.blocks() * 512).min(file.len())
}
