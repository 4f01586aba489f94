//! What goes into the cluster's picture, and what comes out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use sandboxrun_crds::{Outcome, SandboxRunStatus};
use sandboxrun_rpc::{Grant, GrantId, Hello, PullSecret, TemplateOrder, ToAgent, ToController};
use sandboxrun_rules::placement::Node;

use super::view::ObjectId;
use super::{LeaseView, Notice, RunView, TemplateView, TemplateWrite};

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
    Templates,
    Nodes,
    Leases,
}

pub enum Input {
    /// Every object of this kind has been seen.
    Listed(Watched),
    Run(Box<RunView>),
    /// By UID.
    RunGone(String),
    Template(Box<TemplateView>),
    /// By UID.
    TemplateGone(String),
    /// Follows each [`Action::ReadPullSecrets`].
    PullSecrets {
        uid: String,
        names: Vec<String>,
        found: Result<Vec<PullSecret>, Setback>,
    },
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
    WriteTemplate(Box<TemplateWrite>),
    /// For the template with this UID.
    ReadPullSecrets {
        uid: String,
        namespace: String,
        names: Vec<String>,
    },
    Send {
        link: LinkId,
        message: ToAgent,
    },
    CloseLink(LinkId),
    Announce(Notice),
    Unlabel {
        node: String,
    },
    DeleteLease {
        name: String,
        resource_version: String,
    },
}

/// A change to a run, to be made only if the run is still at this version.
#[derive(Debug)]
pub struct Write {
    pub run: ObjectId,
    pub resource_version: String,
    pub change: Change,
}

#[derive(Debug)]
pub enum Change {
    Bind(Box<SandboxRunStatus>, GrantId, Option<Arc<TemplateOrder>>),
    Status(Box<SandboxRunStatus>),
    ObservedGeneration(i64),
    Delete,
}
