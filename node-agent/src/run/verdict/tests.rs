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
fn lost_outputs_cost_a_run_its_success_but_not_its_exit_code() {
    for (code, reason) in [(0, Reason::OutputUploadFailed), (7, Reason::NonZeroExit)] {
        let outcome = judge(Verdict::Exited(code), None, &DEFAULT_LIMITS);
        let outcome = without_outputs(outcome, &Failure::AgentDied);
        assert_eq!((outcome.reason, outcome.exit_code), (reason, Some(code.into())));
        assert!(outcome.message.starts_with("The program"), "{}", outcome.message);
        assert!(outcome.message.ends_with("are lost: the node's agent restarted."));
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
