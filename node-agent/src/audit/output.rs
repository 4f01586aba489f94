//! Where the lines go: the standard output, or a file and its older parts.

use std::fmt;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use sandboxrun_crds::Bytes;

/// The log and its rotated files.
const FILES: u64 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    Stdout,
    File(PathBuf),
}

impl From<&str> for Output {
    fn from(flag: &str) -> Self {
        match flag {
            // Rotation would rename the link.
            "-" | "/dev/stdout" => Self::Stdout,
            path => Self::File(path.into()),
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout => formatter.write_str("the standard output"),
            Self::File(path) => path.display().fmt(formatter),
        }
    }
}

impl Output {
    pub fn check(&self) -> io::Result<()> {
        match self {
            Self::Stdout => Ok(()),
            Self::File(path) => open(path).map(drop),
        }
    }

    /// Writes whole lines, and keeps all the files within `size`. A new file begins with `heading`,
    /// which is told whether the oldest was deleted for it.
    pub fn append(
        &self,
        lines: &[u8],
        size: Bytes,
        heading: impl FnOnce(bool) -> Vec<u8>,
    ) -> io::Result<()> {
        let Self::File(path) = self else {
            let mut stdout = io::stdout().lock();
            return stdout.write_all(lines).and_then(|()| stdout.flush());
        };
        // Opened each time, so that no line goes to a file that someone has moved or deleted.
        let mut file = open(path)?;
        let mut length = file.metadata()?.len();
        let mut before = Vec::new();
        if length > 0 && length + lines.len() as u64 >= size.0 / FILES {
            before = heading(rotate(path)?);
            (file, length) = (open(path)?, 0);
        } else if length > 0 {
            // A crash can tear a line, which must not spoil the next.
            let mut last = [0];
            file.read_exact_at(&mut last, length - 1)?;
            before.extend((last != *b"\n").then_some(b'\n'));
        }
        let written = file.write_all(&before).and_then(|()| file.write_all(lines));
        // The caller tries again with all the lines.
        written.inspect_err(|_| drop(file.set_len(length)))
    }
}

fn open(path: &Path) -> io::Result<File> {
    let open = || File::options().read(true).append(true).create(true).mode(0o600).open(path);
    match (open(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            open()
        }
        (opened, _) => opened,
    }
}

/// Says whether it deleted a file.
fn rotate(path: &Path) -> io::Result<bool> {
    let part = |age| path.with_added_extension(format!("{age}"));
    // Only as far as the first gap, so that trying again after a failure deletes nothing more.
    let gap = (1..FILES).find(|age| !part(*age).exists());
    for age in (1..gap.unwrap_or(FILES - 1)).rev() {
        fs::rename(part(age), part(age + 1))?;
    }
    fs::rename(path, part(1))?;
    Ok(gap.is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append(path: &Path, line: &str) {
        let heading = |deleted| format!("new {deleted}\n").into_bytes();
        Output::File(path.into()).append(line.as_bytes(), Bytes(800), heading).unwrap();
    }

    #[test]
    fn the_newest_lines_are_kept_in_order_and_a_deletion_is_noted() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("audit.jsonl");
        (0..500).for_each(|number| append(&path, &format!("{number:09}\n")));

        let parts = (1..FILES).rev().map(|age| folder.path().join(format!("audit.jsonl.{age}")));
        let text: String = parts.chain([path]).map(|p| fs::read_to_string(p).unwrap()).collect();
        assert_eq!(fs::read_dir(&folder).unwrap().count() as u64, FILES);
        assert!((600..=800).contains(&text.len()), "{text}");
        assert_eq!(text.matches("new true\n").count() as u64, FILES);
        let numbers: Vec<u32> = text.lines().filter_map(|line| line.parse().ok()).collect();
        assert_eq!(numbers, (numbers[0]..500).collect::<Vec<_>>());
    }

    #[test]
    fn a_torn_or_deleted_log_costs_no_later_line() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("audit/log");
        append(&path, "torn");
        append(&path, "whole\n");
        assert_eq!(fs::read_to_string(&path).unwrap(), "torn\nwhole\n");

        fs::remove_dir_all(folder.path().join("audit")).unwrap();
        append(&path, "next\n");
        assert_eq!(fs::read_to_string(&path).unwrap(), "next\n");
    }
}
