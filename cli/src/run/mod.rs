//! `kubectl sandbox run`: creates a run, follows it, prints its result, and deletes it.

mod allow;
mod files_in;
mod files_out;
mod flags;
mod input;
mod progress;
mod signals;
mod spec;
mod verdict;

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use sandboxrun_client::{Cluster, OutputFolder, RunHandle};
use sandboxrun_crds::{SandboxRun, SandboxRunStatus};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::terminal;
use files_in::{Files, FilesError};
pub use flags::Flags;
use input::{InputError, Stdin};
use progress::Progress;
use signals::Signals;
pub use verdict::CLI_FAILED;

/// How long each step of winding up may take after a signal. Another signal ends the step at once.
const WIND_UP: Duration = Duration::from_secs(10);
/// How long a run may have no status before the progress line suggests why.
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(10);
/// Past the queue timeout, the time that a new controller has to take over and enforce it.
const FAILOVER: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Files(#[from] FilesError),
    #[error("--out: cannot use the folder {0}: {1}")]
    Folder(PathBuf, io::Error),
    #[error(transparent)]
    Cluster(#[from] sandboxrun_client::Error),
    #[error("no controller has taken up the run; `kubectl sandbox doctor` says what to fix")]
    NoController,
    #[error("cannot catch signals: {0}")]
    Signals(io::Error),
    #[error("cannot write the output: {0}")]
    Output(io::Error),
}

/// How the wait for a run ended.
struct Ending {
    status: Option<SandboxRunStatus>,
    exit_code: u8,
}

/// Returns the exit code.
pub async fn run(cluster: &Cluster, flags: Flags) -> Result<u8, RunError> {
    let script = flags.file.as_deref().map(input::script).transpose()?;
    let files = Files::read(&flags.files_in)?;
    let open = |path: &Path| OutputFolder::open(path).map_err(|e| RunError::Folder(path.into(), e));
    let folder = flags.out.as_deref().map(open).transpose()?;
    for path in &files.skipped {
        terminal::note(&format!("--in: left out {}, a link or special file", path.display()));
    }
    let mut stdin = Stdin::read(flags.stdin).await?;
    let mut run = spec::build(&flags, script, stdin.text.take(), files.inputs);

    let mut signals = Signals::catch().map_err(RunError::Signals)?;
    let (handle, mut ending) = loop {
        let (handle, early_signal) = match submit(cluster, &run, &mut signals).await? {
            Ok(submitted) => submitted,
            Err(code) => return Ok(code),
        };
        let ending = follow(&handle, &mut signals, early_signal, &flags).await;
        match &ending {
            Ok(Ending { status: Some(status), exit_code: CLI_FAILED })
                if spec::withdraw_default(&mut run.spec, &flags, status) =>
            {
                handle.delete().await?;
            }
            _ => break (handle, ending),
        }
    };

    let mut notes = Vec::new();
    if let (Some(folder), Ok(Ending { status: Some(status), exit_code })) = (&folder, &mut ending) {
        match signals.interrupt(files_out::save(folder, &status.outputs, flags.quiet)).await {
            Ok(failures) if failures.is_empty() => {}
            Ok(failures) => (notes, *exit_code) = (failures, CLI_FAILED),
            Err(code) => (notes, *exit_code) = (vec!["not every output was saved".into()], code),
        }
    }
    // The run's status is the only way to a file that was not saved.
    if flags.keep || !notes.is_empty() {
        let (name, namespace) = (handle.name(), cluster.namespace());
        let until = if flags.keep { "" } else { ", until its ttlAfterFinished" };
        notes.push(format!("kept the run {name} in the namespace {namespace}{until}"));
    } else {
        notes.extend(delete(&handle, &mut signals).await);
    }
    let late = stdin.came_late().then(|| {
        "standard input came after the run had started without it; pass -i to wait for it".into()
    });
    let result = match ending {
        Ok(Ending { status: Some(status), exit_code }) => {
            match signals.interrupt(report(status, flags.json, folder.is_some())).await {
                Ok(written) => written.map(|()| exit_code).map_err(RunError::Output),
                Err(code) => return Ok(code),
            }
        }
        Ok(Ending { status: None, exit_code }) => Ok(exit_code),
        Err(error) => Err(error),
    };
    late.iter().chain(&notes).for_each(|note| terminal::note(note));
    result
}

/// Creates the run, and gives the exit code of a signal that came meanwhile. The inner error is
/// that code too, if no run is known to exist.
async fn submit(
    cluster: &Cluster,
    run: &SandboxRun,
    signals: &mut Signals,
) -> Result<Result<(RunHandle, Option<u8>), u8>, RunError> {
    let mut submission = pin!(cluster.submit(run));
    Ok(match signals.interrupt(&mut submission).await {
        Ok(handle) => Ok((handle?, None)),
        // The API server may have the request already, and a run must not be left behind.
        Err(code) => match signals.interrupt(timeout(WIND_UP, submission)).await {
            Ok(Ok(Ok(handle))) => Ok((handle, Some(code))),
            _ => Err(code),
        },
    })
}

/// Waits for the run to end. A signal cancels it, and its output so far is still fetched.
async fn follow(
    handle: &RunHandle,
    signals: &mut Signals,
    early_signal: Option<u8>,
    flags: &Flags,
) -> Result<Ending, RunError> {
    let progress = Progress::start(flags.quiet);
    let waited = match early_signal {
        Some(code) => Err(code),
        None => {
            signals.interrupt(wait(handle, &progress, flags.placement.queue_timeout.into())).await
        }
    };
    match waited {
        Ok(status) => {
            let status = status?;
            Ok(Ending { exit_code: verdict::exit_code(&status), status: Some(status) })
        }
        Err(exit_code) => {
            progress.say("Cancelling");
            let cancelled = async {
                handle.cancel().await?;
                handle.finished(|_| {}).await
            };
            match signals.interrupt(timeout(WIND_UP, cancelled)).await {
                Ok(Ok(status)) => Ok(Ending { status: Some(status?), exit_code }),
                _ => Ok(Ending { status: None, exit_code }),
            }
        }
    }
}

/// The controller enforces the queue timeout, so without one a run would wait for ever.
async fn wait(
    handle: &RunHandle,
    progress: &Progress,
    queue_timeout: Duration,
) -> Result<SandboxRunStatus, RunError> {
    let answered = Cell::new(false);
    let finished = handle.finished(|status| {
        answered.set(true);
        progress.show(status);
    });
    let abandoned = async {
        sleep(SUSPICIOUS_SILENCE).await;
        if !answered.get() {
            progress.say("No controller has answered yet; `kubectl sandbox doctor` may say why");
        }
        sleep(queue_timeout + FAILOVER - SUSPICIOUS_SILENCE).await;
        !answered.get()
    };
    tokio::select! {
        status = finished => Ok(status?),
        true = abandoned => Err(RunError::NoController),
    }
}

/// Returns a note if the run is left behind.
async fn delete(handle: &RunHandle, signals: &mut Signals) -> Option<String> {
    let cause = match signals.interrupt(timeout(WIND_UP, handle.delete())).await {
        Ok(Ok(Ok(()))) => return None,
        Ok(Ok(Err(error))) => error.to_string(),
        _ => "the cluster has not answered".to_owned(),
    };
    Some(format!("could not delete the run {}: {cause}", handle.name()))
}

/// Prints the result from a thread, so that a reader that has stalled cannot block a signal.
async fn report(status: SandboxRunStatus, json: bool, has_out: bool) -> io::Result<()> {
    let print = move || {
        if json {
            return terminal::print(&format!("{}\n", serde_json::to_string_pretty(&status)?));
        }
        terminal::print(status.stdout.as_deref().unwrap_or_default())?;
        terminal::print_error(status.stderr.as_deref().unwrap_or_default())?;
        let notes =
            [verdict::denials(&status), verdict::files(&status, has_out), verdict::notes(&status)];
        notes.iter().flatten().for_each(|note| terminal::note(note));
        Ok(())
    };
    let (sender, printed) = oneshot::channel();
    std::thread::spawn(move || sender.send(print()));
    printed.await.map_err(io::Error::other)?
}
