//! The bounds on the cache and on one image. `docs/images.md` lists them for users.

use std::fmt;

pub(crate) const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const GIB: u64 = 1 << 30;

pub(crate) const MAX_LAYERS: usize = 256;
pub(crate) const MAX_DEPTH: usize = 256;
pub(crate) const MAX_NAME_BYTES: usize = 255;
pub(crate) const MAX_PATH_BYTES: usize = 4095;
pub(crate) const MAX_XATTR_BYTES: u64 = 64 * KIB;
/// Names, link targets and extended attributes stay in memory until the last layer ends.
pub(crate) const MAX_METADATA_BYTES: u64 = 64 * MIB;
const LIGHT_ENTRIES: u64 = 100_000;
const LIGHT_METADATA_BYTES: u64 = 8 * MIB;
pub(crate) const MAX_ZSTD_WINDOW_BYTES: u64 = 32 * MIB;
/// A manifest, an index or an image's configuration.
pub(crate) const MAX_DOCUMENT_BYTES: u64 = 4 * MIB;
/// The part of the configuration that stays in memory while the image is cached.
pub(crate) const MAX_PROCESS_BYTES: u64 = 256 * KIB;

/// The bounds that an operator chooses.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Disk for all cached images and pulls in progress.
    pub cache_bytes: u64,
    /// One image's files, unpacked, over all its layers.
    pub image_bytes: u64,
    /// One image's files, folders and links, over all its layers.
    pub image_entries: u64,
    /// Images fetched at once. One namespace gets half of them.
    pub concurrent_pulls: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            cache_bytes: 20 * GIB,
            image_bytes: 10 * GIB,
            image_entries: 1_000_000,
            concurrent_pulls: 4,
        }
    }
}

impl Limits {
    /// No image can outgrow the cache, or the 32-bit block and inode numbers of its file system.
    pub(crate) fn attainable(self) -> Self {
        Self {
            image_bytes: self.image_bytes.min(self.cache_bytes).min(1024 * GIB),
            image_entries: self.image_entries.min(1 << 30),
            concurrent_pulls: self.concurrent_pulls.max(1),
            ..self
        }
    }
}

/// The limit that an image went past.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Exceeded {
    #[error("it is larger than the limit of {} for one image", Size(*.0))]
    Bytes(u64),
    #[error("it has more than the limit of {0} entries (files, folders and links)")]
    Entries(u64),
    #[error("it has {0} layers, more than the limit of {MAX_LAYERS}")]
    Layers(usize),
    #[error(
        "its names, link targets and extended attributes are over the limit of {}",
        Size(MAX_METADATA_BYTES)
    )]
    Metadata,
    #[error("its manifest or configuration is over the limit of {}", Size(MAX_DOCUMENT_BYTES))]
    Document,
    #[error("its command and environment are over the limit of {}", Size(MAX_PROCESS_BYTES))]
    Process,
}

/// What one image has used of its limits so far.
#[derive(Debug)]
pub(crate) struct Budget {
    limits: Limits,
    pub bytes: u64,
    pub entries: u64,
    metadata_bytes: u64,
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self { limits, bytes: 0, entries: 0, metadata_bytes: 0 }
    }

    pub fn spend_bytes(&mut self, bytes: u64) -> Result<(), Exceeded> {
        self.bytes = self.bytes.saturating_add(bytes);
        let limit = self.limits.image_bytes;
        if self.bytes > limit { Err(Exceeded::Bytes(limit)) } else { Ok(()) }
    }

    pub fn spend_entry(&mut self) -> Result<(), Exceeded> {
        self.entries += 1;
        let limit = self.limits.image_entries;
        if self.entries > limit { Err(Exceeded::Entries(limit)) } else { Ok(()) }
    }

    /// Whether the image's tree has outgrown what every pull may keep in memory at once.
    pub fn is_heavy(&self) -> bool {
        self.entries > LIGHT_ENTRIES || self.metadata_bytes > LIGHT_METADATA_BYTES
    }

    pub fn spend_metadata(&mut self, bytes: usize) -> Result<(), Exceeded> {
        self.metadata_bytes += bytes as u64;
        if self.metadata_bytes > MAX_METADATA_BYTES { Err(Exceeded::Metadata) } else { Ok(()) }
    }
}

/// Shows a number of bytes as a Kubernetes quantity, as the operator would have written it.
pub(crate) struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(GIB, "Gi"), (MIB, "Mi"), (KIB, "Ki")];
        match units.iter().find(|(unit, _)| self.0 > 0 && self.0.is_multiple_of(*unit)) {
            Some((unit, suffix)) => write!(f, "{}{suffix}", self.0 / unit),
            None => write!(f, "{} bytes", self.0),
        }
    }
}
