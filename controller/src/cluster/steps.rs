//! What one run needs next.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use sandboxrun_crds::{Outcome, Phase, Reason};

use super::Setback;
use super::view::{Final, Live, RunView, Stage};

/// The agent enforces `startTimeout`. The controller steps in this long after it should have.
pub(super) const START_BACKSTOP: Duration = Duration::from_secs(30);
const BACKSTOP_RECHECK: Duration = Duration::from_secs(5);

/// Where a run stands, beyond what its own object says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// Not bound. `since` is when its wait began.
    Waiting { since: Timestamp },
    /// Not bound, and its spec does not go with its template or its policies.
    Unresolvable(Box<Outcome>),
    /// Not bound, but a node has been chosen.
    Placed,
    /// Bound, and the agent holds it or may. `agent_seen` is when that agent last proved that it
    /// could write, if the controller has been there to see it.
    Held { agent_seen: Option<Timestamp> },
    /// Bound, and the agent neither holds it nor has a record of it.
    Dropped(Setback),
    /// Bound under a journal that the node no longer has.
    JournalLost,
    /// Bound to a node whose agent has stopped its VMs by now.
    AgentLost,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Nothing, until the run changes or this time comes.
    Rest(Option<Timestamp>),
    Bind,
    Requeue(String),
    Finish(Box<Outcome>),
    ObserveGeneration,
    Delete,
}

/// `ttl` is the run's own, with its policies' `maxTtl` applied.
pub(super) fn next(
    run: &RunView,
    standing: Standing,
    ttl: Option<Duration>,
    now: Timestamp,
) -> Step {
    match &run.stage {
        Stage::Final(end) => after_the_end(run, end, ttl, now),
        Stage::Live(live) => match &live.status.node_name {
            None => unbound(run, live, standing, now),
            Some(node) => bound(run, live, node, standing, now),
        },
    }
}

pub(super) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

fn after_the_end(run: &RunView, end: &Final, ttl: Option<Duration>, now: Timestamp) -> Step {
    let expires = ttl.filter(|_| !run.deleting).map(|ttl| later(end.finished, ttl));
    if expires.is_some_and(|expires| expires <= now) {
        Step::Delete
    } else if end.observed_generation != Some(run.generation) {
        Step::ObserveGeneration
    } else {
        Step::Rest(expires)
    }
}

fn unbound(run: &RunView, live: &Live, standing: Standing, now: Timestamp) -> Step {
    if live.status.phase != Phase::Pending {
        return may_have_started(
            Reason::InternalError,
            "the run's status has lost its nodeName".into(),
        );
    }
    let own = match &live.own {
        Ok(own) => own,
        Err(problem) => return never_started(Reason::InvalidSpec, problem.clone()),
    };
    if run.is_withdrawn() {
        return cancelled();
    }
    let since = match standing {
        Standing::Waiting { since } => since,
        Standing::Unresolvable(outcome) => return Step::Finish(outcome),
        _ => return Step::Bind,
    };
    let Some(timeout) = own.queue_timeout else { return Step::Rest(None) };
    if now < later(since, timeout) {
        return Step::Rest(Some(later(since, timeout)));
    }
    let waited = sandboxrun_crds::Duration::from(timeout);
    never_started(
        Reason::QueueTimeout,
        format!("no node took the run within its queueTimeout of {waited}"),
    )
}

fn bound(run: &RunView, live: &Live, node: &str, standing: Standing, now: Timestamp) -> Step {
    let starting = live.status.phase == Phase::Scheduled && live.status.started_at.is_none();
    let start_deadline = (live.own.as_ref().ok().zip(live.status.scheduled_at.as_ref()))
        .map(|(own, scheduled)| later(scheduled.0, own.start_timeout));
    let perhaps = if starting { "The program may have started" } else { "The program had started" };
    match standing {
        Standing::Dropped(_) if !starting => may_have_started(
            Reason::InternalError,
            format!(
                "the agent on {node} has no record of this run. {perhaps}, and is not run again"
            ),
        ),
        Standing::Dropped(_) if run.is_withdrawn() => cancelled(),
        Standing::Dropped(Setback::Fail(outcome)) => Step::Finish(outcome),
        Standing::Dropped(Setback::Requeue(why)) if start_deadline.is_some_and(|at| at <= now) => {
            never_started(
                Reason::StartTimeout,
                format!("the run did not start on {node} within its startTimeout: {why}"),
            )
        }
        Standing::Dropped(Setback::Requeue(why)) => {
            Step::Requeue(format!("not started on {node}: {why}"))
        }
        Standing::JournalLost => may_have_started(
            Reason::NodeLost,
            format!("{node} has lost its record of started runs. {perhaps}, and is not run again"),
        ),
        Standing::AgentLost => may_have_started(
            Reason::NodeLost,
            format!(
                "the agent on {node} stopped renewing its Lease. {perhaps}, and is not run again"
            ),
        ),
        Standing::Held { agent_seen } if starting => {
            let Some(backstop) = start_deadline.map(|at| later(at, START_BACKSTOP)) else {
                return Step::Rest(None);
            };
            // A silent agent may be running the program, unable to say so. That ends as NodeLost.
            if agent_seen.is_none_or(|seen| seen < backstop) {
                return Step::Rest(Some(backstop.max(later(now, BACKSTOP_RECHECK))));
            }
            may_have_started(
                Reason::StartTimeout,
                format!(
                    "the agent on {node} reported no start within the run's startTimeout; see its log"
                ),
            )
        }
        Standing::Held { .. }
        | Standing::Waiting { .. }
        | Standing::Unresolvable(_)
        | Standing::Placed => Step::Rest(None),
    }
}

fn cancelled() -> Step {
    never_started(Reason::Cancelled, "the run was cancelled before it started".into())
}

fn never_started(reason: Reason, message: String) -> Step {
    Step::Finish(Box::new(Outcome::never_started(reason, message)))
}

fn may_have_started(reason: Reason, message: String) -> Step {
    Step::Finish(Box::new(Outcome::new(reason, message)))
}
