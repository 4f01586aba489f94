//! What goes into the cluster's picture, and what comes out.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use sandboxrun_crds::{Outcome, SandboxRunStatus};
use sandboxrun_rpc::{Grant, GrantId, Hello, ToController};
use sandboxrun_rules::placement::Node;

use super::view::RunRef;
use super::{LeaseView, Notice, RunView};

/// One moment on both clocks. Statuses need the wall clock; judging a silence must not use it.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

impl Now {
    pub fn read() -> Self {
        Self { instant: Instant::now(), wall: Timestamp::now() }
    }

    /// Zero if `time` has passed.
    pub(super) fn until(self, time: Timestamp) -> Duration {
        time.duration_since(self.wall).try_into().unwrap_or_default()
    }
}

/// Rises in the order in which connections were accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watched {
    Runs,
    Nodes,
    Leases,
}

pub enum Input {
    /// Every object of this kind has been seen.
    Listed(Watched),
    Run(Box<RunView>),
    /// By UID.
    RunGone(String),
    Node {
        name: String,
        node: Option<Node>,
    },
    Lease(LeaseView),
    /// By name.
    LeaseGone(String),
    Hello {
        link: LinkId,
        hello: Hello,
    },
    Said {
        link: LinkId,
        node: String,
        message: ToController,
    },
    LinkClosed {
        link: LinkId,
        node: String,
    },
    /// Follows each [`Action::Write`].
    Written {
        uid: String,
        written: Written,
    },
    /// Follows each bind that was stored.
    Prepared {
        uid: String,
        grant: Result<Box<Grant>, Setback>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Stored,
    /// Refused, because the run has changed or gone.
    Outdated,
    /// It may or may not have been stored.
    Failed,
}

/// What becomes of a bound run that certainly has not started, and will not on this binding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setback {
    Requeue(String),
    Fail(Box<Outcome>),
}

#[derive(Debug)]
pub enum Action {
    Write(Write),
    Grant { link: LinkId, grant: Box<Grant> },
    CloseLink(LinkId),
    Announce(Notice),
    Unlabel { node: String },
    DeleteLease { name: String, resource_version: String },
}

/// A change to a run, to be made only if the run is still at this version.
#[derive(Debug)]
pub struct Write {
    pub run: RunRef,
    pub resource_version: String,
    pub change: Change,
}

#[derive(Debug)]
pub enum Change {
    Bind(Box<SandboxRunStatus>, GrantId),
    Status(Box<SandboxRunStatus>),
    ObservedGeneration(i64),
    Delete,
}
