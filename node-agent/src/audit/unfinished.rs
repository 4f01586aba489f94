//! Who has a start line and no end line yet, so that the next agent can write it after a crash.
//!
//! The log itself cannot tell: it may be the standard output, or have been rotated. The file is
//! slots of one size, each a line of JSON or of spaces, overwritten in place.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Subject;

const VERSION: u32 = 1;
/// A sector, and more than the longest names take.
const SLOT_BYTES: usize = 512;

#[derive(Serialize, Deserialize)]
struct Slot {
    version: u32,
    #[serde(flatten)]
    subject: Subject,
}

pub struct Unfinished {
    file: File,
    slots: Vec<Option<Subject>>,
}

impl Unfinished {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        let mut file = options.read(true).write(true).create(true).mode(0o600).open(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let read = |bytes| serde_json::from_slice::<Slot>(bytes).ok().map(|slot| slot.subject);
        Ok(Self { slots: bytes.chunks(SLOT_BYTES).map(read).collect(), file })
    }

    pub fn subjects(&self) -> Vec<Subject> {
        self.slots.iter().flatten().cloned().collect()
    }

    pub fn add(&mut self, subject: &Subject) -> io::Result<()> {
        let free = self.slots.iter().position(Option::is_none).unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.set(free, Some(subject.clone()))
    }

    pub fn remove(&mut self, subject: &Subject) -> io::Result<()> {
        let slot = self.slots.iter().position(|slot| slot.as_ref() == Some(subject));
        slot.map_or(Ok(()), |slot| self.set(slot, None))
    }

    fn set(&mut self, index: usize, subject: Option<Subject>) -> io::Result<()> {
        let slot = subject.clone().map(|subject| Slot { version: VERSION, subject });
        let mut bytes = slot.as_ref().map_or(Ok(Vec::new()), serde_json::to_vec)?;
        bytes.resize(SLOT_BYTES - 1, b' ');
        bytes.push(b'\n');
        self.file.write_all_at(&bytes, (index * SLOT_BYTES) as u64)?;
        self.slots[index] = subject;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_its_slots_are_reused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("unfinished");
        let line = r#"{"version":1,"kind":"SandboxRun","namespace":"n","name":"r","uid":"u"}"#;
        std::fs::write(&path, format!("{:511}\n{line:511}\n", "torn")).unwrap();
        let mut unfinished = Unfinished::open(&path).unwrap();
        assert_eq!(unfinished.subjects(), [Subject::run("n", "r", "u")]);

        let [namespace, name, uid, revision] = [63, 253, 36, 16].map(|length| "x".repeat(length));
        let longest = Subject::template(&namespace, &name, &uid, &revision);
        unfinished.add(&longest).unwrap();
        unfinished.remove(&Subject::run("n", "r", "u")).unwrap();
        assert_eq!(Unfinished::open(&path).unwrap().subjects(), [longest]);
        assert_eq!(path.metadata().unwrap().len(), 1024);
    }
}
