//! `kubectl sandbox run`: creates a run, follows it, prints its result, and deletes it.

mod flags;
mod input;
mod progress;
mod signals;
mod spec;
mod verdict;

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::time::Duration;

use sandboxrun_client::{Cluster, RunHandle};
use sandboxrun_crds::SandboxRunStatus;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::terminal;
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
    let mut stdin = Stdin::read(flags.stdin).await?;
    let run = spec::build(&flags, script, stdin.text.take());

    let mut signals = Signals::catch().map_err(RunError::Signals)?;
    let mut submission = pin!(cluster.submit(&run));
    let (handle, early_signal) = match signals.interrupt(&mut submission).await {
        Ok(handle) => (handle?, None),
        // The API server may have the request already, and a run must not be left behind.
        Err(code) => match signals.interrupt(timeout(WIND_UP, submission)).await {
            Ok(Ok(Ok(handle))) => (handle, Some(code)),
            _ => return Ok(code),
        },
    };

    let ending = follow(&handle, &mut signals, early_signal, &flags).await;
    let afterword = if flags.keep {
        Some(format!("kept the run {} in the namespace {}", handle.name(), cluster.namespace()))
    } else {
        delete(&handle, &mut signals).await
    };
    let late = stdin.came_late().then(|| {
        "standard input came after the run had started without it; pass -i to wait for it".into()
    });
    let result = match ending {
        Ok(Ending { status: Some(status), exit_code }) => {
            match signals.interrupt(report(status, flags.json)).await {
                Ok(written) => written.map(|()| exit_code).map_err(RunError::Output),
                Err(code) => return Ok(code),
            }
        }
        Ok(Ending { status: None, exit_code }) => Ok(exit_code),
        Err(error) => Err(error),
    };
    late.iter().chain(&afterword).for_each(|note| terminal::note(note));
    result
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
async fn report(status: SandboxRunStatus, json: bool) -> io::Result<()> {
    let print = move || {
        if json {
            return terminal::print(&format!("{}\n", serde_json::to_string_pretty(&status)?));
        }
        terminal::print(status.stdout.as_deref().unwrap_or_default())?;
        terminal::print_error(status.stderr.as_deref().unwrap_or_default())?;
        verdict::notes(&status).iter().for_each(|note| terminal::note(note));
        Ok(())
    };
    let (sender, printed) = oneshot::channel();
    std::thread::spawn(move || sender.send(print()));
    printed.await.map_err(io::Error::other)?
}
