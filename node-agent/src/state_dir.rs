//! The state folder, which one agent owns at a time.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// An agent that has just been killed may hold the lock for a moment more.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("another agent is using --state-dir {0}")]
    Taken(PathBuf),
    #[error("cannot use --state-dir {0}: {1}")]
    Io(PathBuf, io::Error),
}

/// Makes the folder if need be, and locks it until the file is dropped. The lock is on the folder
/// itself, so deleting what is in it does not let a second agent in.
pub async fn lock(path: &Path) -> Result<File, LockError> {
    let io_error = |error| LockError::Io(path.into(), error);
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(io_error)?;
    let folder = File::open(path).map_err(io_error)?;
    let deadline = Instant::now() + PATIENCE;
    loop {
        match folder.try_lock() {
            Ok(()) => return Ok(folder),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                sleep(PATIENCE / 30).await;
            }
            Err(TryLockError::WouldBlock) => return Err(LockError::Taken(path.into())),
            Err(TryLockError::Error(error)) => return Err(io_error(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_agent_holds_a_folder_at_a_time() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("state");
        let first = lock(&path).await.unwrap();
        assert!(matches!(lock(&path).await, Err(LockError::Taken(_))));
        drop(first);
        lock(&path).await.unwrap();
    }
}
