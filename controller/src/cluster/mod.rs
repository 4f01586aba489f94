//! The leader's picture of the cluster, and every decision that follows from it. No I/O, no clock.
//!
//! [`Cluster::observe`] takes in a change and marks the runs that it touches. [`Cluster::decide`]
//! looks at those runs only, and returns what to do.
//!
//! - `view`: what is kept of a run. `steps`: what one run needs next, as a pure function.
//! - `runs`: each run's place in the queue and its one write at a time. `decide` drives them.
//! - `nodes`: links, and which runs each agent holds. `liveness`: when an agent counts as lost.
//! - `templates`: revisions, the nodes that build them, pools and their status.
//! - `notices`: the events that a change deserves.

mod decide;
mod liveness;
mod messages;
mod nodes;
mod notices;
mod runs;
mod steps;
mod templates;
#[cfg(test)]
mod tests;
mod view;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Instant;

use sandboxrun_rules::placement::Scheduler;

pub use self::liveness::LeaseView;
pub use self::messages::{Action, Change, Input, LinkId, Now, Setback, Watched, Write, Written};
pub use self::notices::Notice;
pub use self::templates::{TemplateView, TemplateWrite};
pub use self::view::{ObjectId, RunView};

type Uid = String;

pub struct Cluster {
    began: Instant,
    /// Nothing is decided until this is empty.
    unlisted: Vec<Watched>,
    runs: HashMap<Uid, runs::Run>,
    nodes: BTreeMap<String, nodes::NodeState>,
    scheduler: Scheduler<Uid>,
    templates: templates::Templates,
    contact: liveness::Contact,
    /// Runs whose place in the queue or on a node may be out of date, in order of arrival.
    touched: Vec<Uid>,
    /// Runs that wait for their turn to write.
    urgent: Lane,
    background: Lane,
    timers: BTreeSet<(Instant, Uid)>,
    grants: u64,
    actions: Vec<Action>,
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Uid>,
    writing: usize,
}

impl Cluster {
    pub fn new(now: Now) -> Self {
        Self {
            began: now.instant,
            unlisted: vec![Watched::Runs, Watched::Templates, Watched::Nodes, Watched::Leases],
            runs: HashMap::new(),
            nodes: BTreeMap::new(),
            scheduler: Scheduler::default(),
            templates: templates::Templates::new(now),
            contact: liveness::Contact::new(now),
            touched: Vec::new(),
            urgent: Lane::default(),
            background: Lane::default(),
            timers: BTreeSet::new(),
            // An agent may hold a grant from an earlier leader, so ids do not start from zero.
            grants: now.wall.as_microsecond().unsigned_abs(),
            actions: Vec::new(),
        }
    }

    pub fn observe(&mut self, input: Input, now: Now) {
        match input {
            Input::Listed(watched) => self.unlisted.retain(|other| *other != watched),
            Input::Run(view) => self.see_run(*view, now),
            Input::RunGone(uid) => self.forget_run(&uid),
            Input::Written { uid, written } => self.finish_write(uid, written, now),
            Input::Prepared { uid, grant } => self.grant(uid, grant),
            Input::Node { name, node } => self.see_node(&name, node, now),
            Input::Template(view) => self.see_template(*view, now),
            Input::TemplateGone(uid) => self.forget_template(&uid),
            Input::PullSecrets { uid, names, found } => {
                self.see_pull_secrets(&uid, &names, found, now)
            }
            Input::Lease(lease) => self.see_lease(lease, now),
            Input::LeaseGone(name) => self.forget_lease(&name),
            Input::Hello { link, hello } => self.open_link(link, hello, now),
            Input::Said { link, node, message } => self.hear(link, &node, message),
            Input::LinkClosed { link, node } => self.close_link(link, &node),
        }
    }

    /// When to decide again, even if nothing is observed.
    pub fn next_wake(&self) -> Option<Instant> {
        self.timers
            .first()
            .map(|(at, _)| *at)
            .into_iter()
            .chain(self.templates.next_round())
            .min()
            .filter(|_| self.unlisted.is_empty())
    }
}
