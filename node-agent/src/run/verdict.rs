//! How a run's end reads in its status: the one place that chooses a reason and words a message.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use nix::sys::signal::Signal;
use sandboxrun_crds::{Duration, Limits, Outcome, Output, Reason, Usage};
use sandboxrun_images::{Fault, PullError};
use sandboxrun_rules::LaunchError;
use sandboxrun_sandbox::Verdict;

use super::progress::Start;
use crate::catalog::BuildFailure;
use crate::journal::JournalError;

/// An end that is not the program's own.
#[derive(Debug)]
pub enum Failure {
    Cancelled,
    StartTimeout {
        limit: Duration,
        doing: String,
    },
    Pull(PullError),
    Launch(LaunchError),
    Template(BuildFailure),
    Boot(sandboxrun_templates::Error),
    Journal(JournalError),
    /// The Lease ran out.
    Fenced,
    GraceOver,
    /// Found in the journal, with no result.
    AgentDied,
    Internal(String),
}

impl Failure {
    /// The program certainly never started.
    pub fn before_start(self) -> Outcome {
        let never_started = !matches!(self, Self::Journal(JournalError::Recorded));
        self.outcome(never_started)
    }

    /// The program started, or may have.
    pub fn after_start(self) -> Outcome {
        self.outcome(false)
    }

    fn outcome(self, never_started: bool) -> Outcome {
        let (reason, mut message) = self.explain();
        if reason.fault() == Some(sandboxrun_crds::Fault::Platform) {
            message.push_str(if never_started {
                " The program never started, so it is safe to create the run again."
            } else {
                " The program may have run in part; create the run again if that is safe."
            });
        }
        Outcome { never_started, ..Outcome::new(reason, message) }
    }

    fn explain(self) -> (Reason, String) {
        match self {
            Self::Cancelled => (Reason::Cancelled, "Cancelled through spec.cancel.".into()),
            Self::StartTimeout { limit, doing } => (
                Reason::StartTimeout,
                format!(
                    "After the startTimeout of {limit}, the run was still {doing}. Raise \
                     spec.startTimeout, or use a smaller image or a nearer registry."
                ),
            ),
            Self::Pull(error) => match error.fault() {
                Fault::Spec => (Reason::ImagePullFailed, error.to_string()),
                Fault::Platform => (Reason::InternalError, sentence(error)),
            },
            Self::Launch(error) => (Reason::StartError, error.to_string()),
            Self::Template(failure) => (
                if failure.is_the_specs() { Reason::StartError } else { Reason::InternalError },
                format!("The node could not prepare the template: {}", sentence(failure.message)),
            ),
            Self::Boot(error) => {
                (Reason::InternalError, format!("No VM for the run: {error}. {}", error.fix()))
            }
            Self::Journal(error) => (Reason::InternalError, format!("{error}. {}", error.fix())),
            Self::Fenced => (
                Reason::NodeLost,
                "The node lost touch with the API server, and stopped its VMs.".into(),
            ),
            Self::GraceOver => (
                Reason::AgentRestarted,
                "The node's agent was told to stop, and the run outlasted its grace period.".into(),
            ),
            Self::AgentDied => (
                Reason::AgentRestarted,
                "The node's agent restarted, and the run's VM ended with it.".into(),
            ),
            Self::Internal(cause) => {
                (Reason::InternalError, format!("{} See the node agent's log.", sentence(cause)))
            }
        }
    }
}

fn sentence(text: impl ToString) -> String {
    format!("{}.", text.to_string().trim_end_matches('.'))
}

/// The outcome of a program that was handed to its VM.
pub fn of_program(
    ended: sandboxrun_sandbox::Outcome,
    stopped_by: Option<Failure>,
    start: Start,
    limits: &Limits,
) -> Outcome {
    let mut outcome = judge(ended.verdict, stopped_by, limits);
    outcome.image_digest = Some(start.image_digest);
    outcome.started_from = Some(start.from);
    if outcome.never_started {
        return outcome;
    }
    let (stdout, stderr) = (ended.stdout.excerpt(), ended.stderr.excerpt());
    outcome.started_at = Some(MicroTime(start.at));
    outcome.output = Some(Output {
        truncated: stdout.truncated || stderr.truncated,
        stdout: stdout.text,
        stderr: stderr.text,
        stdout_bytes: ended.stdout.total_bytes(),
        stderr_bytes: ended.stderr.total_bytes(),
    });
    outcome.usage = Some(Usage {
        wall_millis: Duration::from(ended.usage.wall).as_millis(),
        cpu_millis: Duration::from(ended.usage.cpu).as_millis(),
        peak_memory_bytes: ended.usage.peak_memory_bytes,
    });
    outcome
}

fn judge(verdict: Verdict, stopped_by: Option<Failure>, limits: &Limits) -> Outcome {
    let over = |reason, what: &str, field: &str, limit: &dyn std::fmt::Display| {
        let message = format!("The program {what} {limit}. Raise limits.{field} if it needs more.");
        Outcome::new(reason, message)
    };
    match verdict {
        Verdict::Exited(code) => {
            let reason = if code == 0 { Reason::Completed } else { Reason::NonZeroExit };
            Outcome { exit_code: Some(code.into()), ..Outcome::new(reason, exit_message(code)) }
        }
        Verdict::StartError(cause) => Outcome::never_started(
            Reason::StartError,
            format!(
                "{} Check the command, user and workingDir against the image.",
                sentence(cause)
            ),
        ),
        Verdict::Timeout => {
            over(Reason::Timeout, "was still running after", "timeout", &limits.timeout)
        }
        Verdict::CpuTimeExceeded => {
            let limit = limits.cpu_time.unwrap_or_default();
            over(Reason::CpuTimeExceeded, "used up its CPU time of", "cpuTime", &limit)
        }
        Verdict::OutOfMemory => {
            over(Reason::OutOfMemory, "used up its memory of", "memory", &limits.memory)
        }
        Verdict::GuestCrashed(cause) => Outcome::new(
            Reason::GuestCrashed,
            format!(
                "The guest crashed under the program: {} Set unprivileged: true to keep a \
                 program away from its VM's kernel.",
                sentence(cause)
            ),
        ),
        Verdict::Stopped => stopped_by
            .unwrap_or_else(|| Failure::Internal("The VM was stopped for no known cause".into()))
            .after_start(),
        Verdict::Broken(cause) => {
            Failure::Internal(format!("The VM failed: {cause}")).after_start()
        }
    }
}

fn exit_message(code: u8) -> String {
    match (code, Signal::try_from(i32::from(code) - 128)) {
        (0, _) => String::new(),
        (_, Ok(signal)) => {
            format!("The program exited with code {code}, as {signal} gives. See status.stderr.")
        }
        (_, Err(_)) => format!("The program exited with code {code}. See status.stderr."),
    }
}

#[cfg(test)]
mod tests {
    use sandboxrun_crds::bounds::DEFAULT_LIMITS;

    use super::*;

    #[test]
    fn each_verdict_has_its_reason_and_names_its_cause() {
        let limits = Limits { cpu_time: Some(Duration::from_secs(2)), ..DEFAULT_LIMITS };
        for (verdict, reason, exit_code, words) in [
            (Verdict::Exited(0), Reason::Completed, Some(0), ""),
            (Verdict::Exited(7), Reason::NonZeroExit, Some(7), "code 7."),
            (Verdict::Exited(128), Reason::NonZeroExit, Some(128), "code 128."),
            (Verdict::Exited(137), Reason::NonZeroExit, Some(137), "SIGKILL"),
            (Verdict::StartError("no nope".into()), Reason::StartError, None, "no nope."),
            (Verdict::Timeout, Reason::Timeout, None, "limits.timeout"),
            (Verdict::CpuTimeExceeded, Reason::CpuTimeExceeded, None, "2s. Raise limits.cpuTime"),
            (Verdict::OutOfMemory, Reason::OutOfMemory, None, "256Mi. Raise limits.memory"),
            (Verdict::GuestCrashed("panic".into()), Reason::GuestCrashed, None, "panic."),
            (Verdict::Broken("killed".into()), Reason::InternalError, None, "may have run"),
            (Verdict::Stopped, Reason::NodeLost, None, "lost touch"),
        ] {
            let outcome = judge(verdict, Some(Failure::Fenced), &limits);
            assert_eq!((outcome.reason, outcome.exit_code), (reason, exit_code));
            assert_eq!(outcome.never_started, reason == Reason::StartError);
            assert!(outcome.message.contains(words), "{}", outcome.message);
        }
    }

    #[test]
    fn a_retry_is_called_safe_only_when_it_is() {
        for (outcome, safe) in [
            (Failure::GraceOver.before_start(), true),
            (Failure::Journal(JournalError::Full).before_start(), true),
            (Failure::Journal(JournalError::Recorded).before_start(), false),
            (Failure::GraceOver.after_start(), false),
            (Failure::AgentDied.after_start(), false),
        ] {
            assert_eq!(outcome.never_started, safe);
            assert_eq!(outcome.message.contains("it is safe to"), safe, "{}", outcome.message);
        }
    }
}
