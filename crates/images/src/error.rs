//! Why a pull failed, in words fit for a run's status, and whose fault that is.

use std::io;
use std::path::PathBuf;

use crate::limits::{Exceeded, Size};
use crate::registry::{Failures, RegistryError};

/// Whose doing a failed pull is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The name, the pull secrets, the registry or the image itself.
    Spec,
    /// This node's disk or cache. Another node may succeed.
    Platform,
}

/// A failed pull. It displays as one line, with no credentials and no control characters.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot pull {image}: {cause}")]
pub struct PullError {
    image: String,
    cause: Cause,
}

impl PullError {
    pub(crate) fn new(image: &str, cause: Cause) -> Self {
        Self { image: printable(image), cause }
    }

    pub fn fault(&self) -> Fault {
        match self.cause {
            Cause::Name(_)
            | Cause::Secret { .. }
            | Cause::Registry(_)
            | Cause::Sources(_)
            | Cause::Unusable(_)
            | Cause::Limit(_)
            | Cause::Layer(_) => Fault::Spec,
            Cause::CacheFull(_) | Cause::DiskFull | Cause::Disk(_) | Cause::Interrupted => {
                Fault::Platform
            }
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("not a valid image name: {0}")]
    Name(&'static str),
    #[error("pull secret number {number} {problem}")]
    Secret { number: usize, problem: String },
    /// One source failed; another may not.
    #[error(transparent)]
    Registry(#[from] RegistryError),
    /// Every source failed.
    #[error("{0}")]
    Sources(Failures),
    #[error("{0}")]
    Unusable(String),
    #[error(transparent)]
    Limit(#[from] Exceeded),
    /// A layer's content is wrong. The text gains its place as it travels up.
    #[error("{0}")]
    Layer(String),
    #[error(
        "this node's image cache of {} is full of images in use; try again or enlarge the cache",
        Size(*.0)
    )]
    CacheFull(u64),
    #[error("this node's disk is full; free some space or shrink the image cache")]
    DiskFull,
    #[error("cannot write to this node's image cache: {0}")]
    Disk(String),
    #[error("the pull was interrupted")]
    Interrupted,
}

impl Cause {
    pub fn layer(problem: impl Into<String>) -> Self {
        Self::Layer(problem.into())
    }

    /// For an error in reading a layer.
    pub fn unreadable(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::layer("the archive ends early"),
            _ => Self::Layer(printable(error.to_string())),
        }
    }

    /// For an error in writing to the cache.
    pub fn disk(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Disk(error.to_string()),
        }
    }

    /// Says where in the image a layer's problem lies.
    pub fn within(self, place: impl FnOnce() -> String) -> Self {
        match self {
            Self::Layer(problem) => Self::Layer(format!("{}: {problem}", place())),
            other => other,
        }
    }
}

/// Why a store could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot use {path} as the image cache: {error}")]
    Folder { path: PathBuf, error: io::Error },
    #[error("registries[{index}].{field}: {problem}")]
    Registry { index: usize, field: &'static str, problem: String },
    #[error("cannot make the registry client: {0}")]
    Client(String),
}

/// Makes text from a tenant or a registry safe for a status, a log and a terminal.
pub(crate) fn printable(text: impl AsRef<[u8]>) -> String {
    const MAX_CHARACTERS: usize = 200;
    let text = String::from_utf8_lossy(text.as_ref());
    let mut characters = text.chars().map(|c| if matches!(c, ' '..='~') { c } else { '?' });
    let mut short: String = characters.by_ref().take(MAX_CHARACTERS).collect();
    if characters.next().is_some() {
        short.push_str("...");
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_is_short_and_plain() {
        assert_eq!(printable("a\x1b[2J\r\n\u{202e}b"), "a?[2J???b");
        assert_eq!(printable(b"caf\xe9"), "caf?");
        assert_eq!(printable("x".repeat(5000)).len(), 203);
    }
}
