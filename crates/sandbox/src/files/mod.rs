//! The host's end of a file transfer: `inputs` into /in, and `outputs` out of /out.

mod inputs;
mod outputs;
#[cfg(test)]
mod tests;

use std::io;

pub use inputs::Inputs;
pub use outputs::{FileBytes, Output, Outputs};
use sandboxrun_protocol::files::MAX_LINE;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// The size of one read or write.
const PIECE: usize = 256 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("the guest's disk is full")]
    NoRoom,
    /// The caller's reader failed, or ended early.
    #[error(transparent)]
    Source(io::Error),
    #[error("{0}")]
    Guest(String),
}

impl FileError {
    pub(crate) fn guest(cause: impl std::fmt::Display) -> Self {
        Self::Guest(crate::outcome::one_line(&cause.to_string()))
    }
}

async fn read_message<M: DeserializeOwned>(
    guest: impl AsyncBufRead + Unpin,
) -> Result<M, FileError> {
    let mut line = Vec::new();
    guest.take(MAX_LINE).read_until(b'\n', &mut line).await.map_err(FileError::guest)?;
    // The parser's own text would quote the guest.
    serde_json::from_slice(&line).map_err(|_| FileError::guest("the guest broke off the transfer"))
}
