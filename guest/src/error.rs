//! An error that says what was being done, for a status that a person reads.

use std::fmt::Display;
use std::io;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

pub trait Context<T> {
    /// Gives "cannot ACTION: CAUSE".
    fn to(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn to(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error(format!("cannot {action}: {}", cause.into())))
    }
}
