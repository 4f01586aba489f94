//! An image that is being written. Dropped unpublished, it leaves nothing behind.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use tempfile::NamedTempFile;

use super::{Cache, Entry, Record, Slot, disk_bytes};
use crate::erofs::{BLOCK_BYTES, Storage};
use crate::error::Cause;
use crate::limits::Budget;
use crate::lock;
use crate::manifest::ImageConfig;

pub(crate) struct Partial {
    file: NamedTempFile,
    room: Room,
}

/// A share of the cache's capacity. It grows with what is really written, so a header that lies
/// about a size evicts nothing.
struct Room {
    cache: Arc<Cache>,
    bytes: u64,
}

impl Drop for Room {
    fn drop(&mut self) {
        lock(&self.cache.state).reserved_bytes -= self.bytes;
    }
}

impl Cache {
    pub fn begin(self: &Arc<Self>) -> Result<Partial, Cause> {
        let file = self.making_space(|| self.temporary_file())?;
        Ok(Partial { file, room: Room { cache: self.clone(), bytes: 0 } })
    }

    fn temporary_file(&self) -> io::Result<NamedTempFile> {
        tempfile::Builder::new().prefix("pull-").suffix(".partial").tempfile_in(&self.folder)
    }

    /// The disk may fill before the cache does. Idle images then go, until `write` succeeds.
    pub(super) fn making_space<T>(
        &self,
        mut write: impl FnMut() -> io::Result<T>,
    ) -> Result<T, Cause> {
        loop {
            match write().map_err(Cause::disk) {
                Err(Cause::DiskFull) if self.evict_one() => {}
                result => return result,
            }
        }
    }
}

impl Partial {
    /// Makes the image durable, and then visible.
    pub fn publish(
        self,
        key: &str,
        config: ImageConfig,
        used: &Budget,
    ) -> Result<Arc<Entry>, Cause> {
        let Self { file, mut room } = self;
        let cache = room.cache.clone();
        file.as_file().sync_all().map_err(Cause::disk)?;
        let written = file.as_file().metadata().map_err(Cause::disk)?;
        let (unpacked_bytes, entries) = (used.bytes, used.entries);
        let record = Record { config, file_bytes: written.len(), unpacked_bytes, entries };
        let record_file = cache.making_space(|| {
            let mut record_file = cache.temporary_file()?;
            record_file.write_all(&serde_json::to_vec(&record)?)?;
            record_file.as_file().sync_all()?;
            Ok(record_file)
        })?;
        let path = cache.folder.join(format!("{key}.erofs"));
        let disk_bytes = disk_bytes(&written);
        let entry = Arc::new(Entry { key: key.into(), path, config: record.config, disk_bytes });

        let mut state = lock(&cache.state);
        // An abandoned pull of the same image may have finished after all.
        if let Some(slot) = state.slots.get(key) {
            return Ok(slot.entry.clone());
        }
        file.persist(&entry.path).map_err(|failed| Cause::disk(failed.error))?;
        if let Err(failed) = record_file.persist(entry.record_path()) {
            std::fs::remove_file(&entry.path).map_err(Cause::disk)?;
            return Err(Cause::disk(failed.error));
        }
        state.slots.insert(key.into(), Slot { entry: entry.clone(), last_used: SystemTime::now() });
        state.reserved_bytes -= std::mem::take(&mut room.bytes);
        drop(state);

        File::open(&cache.folder).and_then(|folder| folder.sync_all()).map_err(Cause::disk)?;
        Ok(entry)
    }
}

impl Storage for Partial {
    fn write_at(&mut self, offset: u64, data: &[u8]) -> Result<(), Cause> {
        let end = (offset + data.len() as u64).next_multiple_of(BLOCK_BYTES);
        let bytes = end - offset / BLOCK_BYTES * BLOCK_BYTES;
        self.room.cache.reserve(bytes)?;
        self.room.bytes += bytes;
        self.room.cache.making_space(|| self.file.as_file().write_all_at(data, offset))
    }

    fn discard(&mut self, range: Range<u64>) -> Result<(), Cause> {
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let (offset, length) = (range.start as i64, (range.end - range.start) as i64);
        match fallocate(self.file.as_file(), punch, offset, length) {
            // A file system without holes keeps the space, and the cache counts it.
            Ok(()) | Err(Errno::EOPNOTSUPP) => Ok(()),
            Err(errno) => Err(Cause::disk(errno.into())),
        }
    }
}
