//! Reads the script and standard input.
//!
//! Input is part of a run's spec, so all of it is needed before the run starts. Yet many callers
//! leave standard input open and never write to it. So a pipe gets a moment to show its first byte.

use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use sandboxrun_crds::bounds::MAX_TEXT_CHARS;
use tokio::sync::oneshot;
use tokio::time::timeout;

const FIRST_BYTE_WAIT: Duration = Duration::from_millis(500);
const STDIN: &str = "standard input";

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("cannot open {0}: {1}. To run a command of the image, put -- before it")]
    Open(String, io::Error),
    #[error("cannot read {0}: {1}")]
    Read(String, io::Error),
    #[error("{0} is not UTF-8 text. Save text as UTF-8, and encode other data, such as by base64")]
    NotText(String),
    #[error("{0} is over the {MAX_TEXT_CHARS} characters that a run can hold; put it in the image")]
    TooLarge(String),
}

/// What the program will read.
#[derive(Default)]
pub struct Stdin {
    pub text: Option<String>,
    /// Fires if a pipe that was taken as empty is written to after all.
    late: Option<oneshot::Receiver<()>>,
}

impl Stdin {
    /// Reads standard input to its end, unless it is a terminal or silent and `wait` is not set.
    pub async fn read(wait: bool) -> Result<Self, InputError> {
        if !wait && io::stdin().is_terminal() {
            return Ok(Self::default());
        }
        if !wait && !stdin_is_a_file() {
            let (sender, mut first_byte) = oneshot::channel();
            // Not one of the runtime's threads, which it would wait for at exit.
            std::thread::spawn(move || {
                let has_data = io::stdin().lock().fill_buf().is_ok_and(|bytes| !bytes.is_empty());
                has_data.then(|| sender.send(()))
            });
            match timeout(FIRST_BYTE_WAIT, &mut first_byte).await {
                Ok(Ok(())) => {}
                Ok(Err(_)) => return Ok(Self::default()),
                Err(_) => return Ok(Self { text: None, late: Some(first_byte) }),
            }
        }
        Ok(Self { text: Some(text(io::stdin(), STDIN)?), late: None })
    }

    /// Whether input has arrived that the program did not get.
    pub fn came_late(&mut self) -> bool {
        self.late.as_mut().is_some_and(|late| late.try_recv().is_ok())
    }
}

fn stdin_is_a_file() -> bool {
    let metadata =
        io::stdin().as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata());
    metadata.is_ok_and(|metadata| metadata.is_file())
}

/// The text of FILE.
pub fn script(path: &Path) -> Result<String, InputError> {
    if path == Path::new("-") {
        return text(io::stdin(), STDIN);
    }
    let name = path.display().to_string();
    text(File::open(path).map_err(|error| InputError::Open(name.clone(), error))?, &name)
}

fn text(source: impl Read, name: &str) -> Result<String, InputError> {
    const MAX_BYTES: usize = MAX_TEXT_CHARS * 4;
    let mut bytes = Vec::new();
    let read = source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    if read.map_err(|error| InputError::Read(name.to_owned(), error))? > MAX_BYTES {
        return Err(InputError::TooLarge(name.to_owned()));
    }
    let text = String::from_utf8(bytes).map_err(|_| InputError::NotText(name.to_owned()))?;
    if text.chars().count() > MAX_TEXT_CHARS {
        return Err(InputError::TooLarge(name.to_owned()));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_is_bounded_text() {
        let largest = "😀".repeat(MAX_TEXT_CHARS);
        assert_eq!(text(largest.as_bytes(), "a").unwrap(), largest);
        let one_more = io::repeat(b'y').take(MAX_TEXT_CHARS as u64 + 1);
        assert!(matches!(text(one_more, "a"), Err(InputError::TooLarge(_))));
        assert!(matches!(text(io::repeat(b'y'), "a"), Err(InputError::TooLarge(_))));
        assert!(matches!(text(&b"\xff\xfea\0"[..], "a"), Err(InputError::NotText(_))));
    }
}
