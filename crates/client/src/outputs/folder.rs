//! Creates files below one folder, and follows no link on the way.
//!
//! Each step is relative to the open folder before it, so nothing can be swapped for a link between
//! a check and a write.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::SaveError;

const FOLDER: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_CLOEXEC);

pub(super) struct Folder(OwnedFd);

/// A file under a name of its own until it is published. Dropped before that, it is removed.
pub(super) struct Draft {
    pub file: File,
    parent: OwnedFd,
    own_name: String,
    name: String,
}

impl Folder {
    /// `path` itself may be a link, since the user chose it.
    pub fn open(path: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(path)?;
        Ok(Self(open(path, FOLDER, Mode::empty())?))
    }

    pub fn draft(&self, path: &str) -> Result<Draft, SaveError> {
        if !sandboxrun_rules::is_relative_path(path) || path.contains(char::is_control) {
            return Err(SaveError::Path);
        }
        let mut parts = path.split('/');
        let name = parts.next_back().ok_or(SaveError::Path)?.to_owned();
        let parent = parts.try_fold(self.0.try_clone()?, enter)?;
        let own_name = format!(".sandboxrun-{:016x}", RandomState::new().hash_one(path));
        let new = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = openat(&parent, own_name.as_str(), new, Mode::from_bits_truncate(0o666));
        Ok(Draft { file: file.map_err(io::Error::from)?.into(), parent, own_name, name })
    }
}

fn enter(parent: OwnedFd, name: &str) -> Result<OwnedFd, SaveError> {
    let opened = match mkdirat(&parent, name, Mode::from_bits_truncate(0o777)) {
        Ok(()) | Err(Errno::EEXIST) => {
            openat(&parent, name, FOLDER | OFlag::O_NOFOLLOW, Mode::empty())
        }
        Err(error) => Err(error),
    };
    opened.map_err(|error| match error {
        Errno::ENOTDIR | Errno::ELOOP => SaveError::NotAFolder(name.to_owned()),
        other => io::Error::from(other).into(),
    })
}

impl Draft {
    /// A link of that name is replaced, and what it pointed to stays as it is.
    pub fn publish(self) -> io::Result<()> {
        self.file.sync_data()?;
        Ok(renameat(&self.parent, self.own_name.as_str(), &self.parent, self.name.as_str())?)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // Once it is published, nothing has that name.
        let _ = unlinkat(&self.parent, self.own_name.as_str(), UnlinkatFlags::NoRemoveDir);
    }
}
