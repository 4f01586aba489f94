//! The thread that writes the queued lines, in order. It never gives one up.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread::{self, sleep};
use std::time::Duration;

use sandboxrun_crds::Bytes;
use tokio::sync::watch;
use tracing::{error, info};

use super::Subject;
use super::line::{self, Event};
use super::output::Output;
use super::unfinished::Unfinished;
use crate::node::Node;

/// Lines that are waiting go out together, up to about this size.
const BATCH_BYTES: usize = 32 << 10;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const SYNC_INTERVAL: Duration = Duration::from_secs(5);

/// How many bytes of one subject's lines are in the queue.
pub type Backlog = watch::Sender<usize>;

pub struct Queued {
    line: Vec<u8>,
    mark: Mark,
    backlog: Backlog,
}

pub enum Mark {
    None,
    Started(Subject),
    Ended(Subject),
}

impl Queued {
    pub fn new(line: Vec<u8>, mark: Mark, backlog: &Backlog) -> Self {
        backlog.send_modify(|bytes| *bytes += line.len());
        Self { line, mark, backlog: backlog.clone() }
    }
}

pub struct Writer {
    pub output: Output,
    pub size: Bytes,
    pub unfinished: Unfinished,
    pub unfinished_path: PathBuf,
    pub node_name: String,
    pub node: Node,
}

impl Writer {
    /// The thread ends when the last sender is dropped.
    pub fn spawn(self) -> io::Result<Sender<Queued>> {
        let mut files = vec![self.unfinished_path.clone()];
        if let Output::File(path) = &self.output {
            files.push(path.clone());
        }
        let (dirty, changes) = mpsc::sync_channel(1);
        thread::Builder::new().name("audit-sync".into()).spawn(move || sync(&files, changes))?;
        let (sender, queue) = mpsc::channel();
        thread::Builder::new().name("audit".into()).spawn(move || self.run(queue, dirty))?;
        Ok(sender)
    }

    fn run(mut self, queue: Receiver<Queued>, dirty: SyncSender<()>) {
        while let Ok(first) = queue.recv() {
            let (mut lines, mut batch) = (first.line.clone(), vec![first]);
            while lines.len() < BATCH_BYTES
                && let Ok(next) = queue.try_recv()
            {
                lines.extend(&next.line);
                batch.push(next);
            }
            self.write(&lines, &batch);
            let repaired = self.node.send_if_modified(|state| state.audit_error.take().is_some());
            if repaired {
                info!("the audit log can be written again");
            }
            for Queued { line, backlog, .. } in batch {
                backlog.send_modify(|bytes| *bytes -= line.len());
            }
            let _ = dirty.try_send(());
        }
    }

    /// In this order a crash can cause an end line too many, but never one too few.
    fn write(&mut self, lines: &[u8], batch: &[Queued]) {
        let Self { output, size, unfinished, unfinished_path, node_name, node } = self;
        let marks = || batch.iter().map(|queued| &queued.mark);
        for mark in marks() {
            if let Mark::Started(subject) = mark {
                insist(node, &unfinished_path.display(), || unfinished.add(subject));
            }
        }
        let heading =
            |oldest_deleted| line::encode(node_name, None, &Event::Rotated { oldest_deleted });
        insist(node, output, || output.append(lines, *size, heading));
        for mark in marks() {
            if let Mark::Ended(subject) = mark {
                insist(node, &unfinished_path.display(), || unfinished.remove(subject));
            }
        }
    }
}

/// Repeats `write` until it succeeds. Meanwhile the node takes no runs.
fn insist(node: &Node, to: &dyn std::fmt::Display, mut write: impl FnMut() -> io::Result<()>) {
    while let Err(error) = write() {
        report(node, format!("{to}: {error}"));
        sleep(RETRY_INTERVAL);
    }
}

pub fn report(node: &Node, cause: String) {
    let known = |known: &mut Option<String>| known.replace(cause.clone()).as_ref() == Some(&cause);
    if node.send_if_modified(|state| !known(&mut state.audit_error)) {
        error!("this node takes no runs: cannot write the audit log to {cause}");
    }
}

/// On a thread of its own, so that no start waits for it.
fn sync(files: &[PathBuf], changes: Receiver<()>) {
    for () in changes {
        sleep(SYNC_INTERVAL);
        for path in files.iter().filter(|path| path.is_file()) {
            if let Err(error) = File::open(path).and_then(|file| file.sync_data()) {
                error!("cannot sync {}: {error}", path.display());
            }
        }
    }
}
