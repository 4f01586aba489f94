//! What can go wrong, and how the VMM ends.

use std::fmt::Display;
use std::io::{self, Write};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A system call or an ioctl, by name.
    #[error("{0}: {1}")]
    Call(&'static str, io::Error),
    #[error("the agent sent a command out of turn, or with the wrong descriptors")]
    OutOfTurn,
    #[error("the guest has read a tenant's disk, so its memory cannot be shared")]
    NotShareable,
    #[error("this kernel lacks {0}")]
    Unsupported(&'static str),
    #[error("cannot load the guest: {0}")]
    Load(String),
    #[error("guest memory: {0}")]
    Memory(#[from] vm_memory::GuestMemoryError),
}

pub trait Named<T> {
    /// Names the call that gave this result.
    fn named(self, call: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Named<T> for std::result::Result<T, E> {
    fn named(self, call: &'static str) -> Result<T> {
        self.map_err(|cause| Error::Call(call, cause.into()))
    }
}

/// Ends every thread at once, leaving a line for the agent.
pub fn exit(code: i32, last_words: impl Display) -> ! {
    let _ = io::stderr().write_all(format!("{last_words}\n").as_bytes());
    // SAFETY: it runs no handlers, so other threads cannot see half-destroyed state.
    unsafe { libc::_exit(code) }
}
