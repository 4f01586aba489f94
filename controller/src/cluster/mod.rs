//! The leader's picture of the cluster, and every decision that follows from it. No I/O, no clock.
//!
//! [`Cluster::observe`] takes in a change and marks the runs that it touches. [`Cluster::decide`]
//! looks at those runs only, and returns what to do.
//!
//! - `view`: what is kept of a run. `steps`: what one run needs next, as a pure function.
//! - `policies`: which apply to each namespace. `basis`: a run that waits, resolved under them.
//! - `networks`: live runs' rules and Secrets. `addresses`: the cluster's own networks.
//! - `runs`: each run's place in the queue and its one write at a time. `decide` drives them,
//!   through a `lane` for each kind of write.
//! - `nodes`: links, and which runs each agent holds. `liveness`: when an agent counts as lost.
//! - `templates`: revisions, the nodes that build them, pools and their status.
//! - `notices`: the events that a change deserves.

mod addresses;
mod basis;
mod decide;
mod lane;
mod liveness;
mod messages;
mod networks;
mod nodes;
mod notices;
mod policies;
mod runs;
mod steps;
mod templates;
#[cfg(test)]
mod tests;
mod view;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use sandboxrun_rules::placement::Scheduler;

pub use self::addresses::{networks, networks_of_node};
pub use self::basis::Grounds;
use self::lane::Lane;
pub use self::liveness::LeaseView;
pub use self::messages::{Action, Change, Input, LinkId, Now, Setback, Watched, Write, Written};
pub use self::networks::SecretRead;
pub use self::notices::Notice;
pub use self::policies::{Labels, read_policy};
pub use self::templates::{Fetched, Needs, TemplateView, TemplateWrite};
pub use self::view::{ObjectId, RunView};

type Uid = String;

pub struct Cluster {
    began: Instant,
    /// Nothing is decided until this is empty.
    unlisted: Vec<Watched>,
    runs: HashMap<Uid, runs::Run>,
    nodes: BTreeMap<String, nodes::NodeState>,
    /// Links that have not been told the cluster's addresses.
    new_links: BTreeSet<LinkId>,
    addresses: addresses::Addresses,
    namespaces: policies::Namespaces,
    rotation: networks::Rotation,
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

impl Cluster {
    pub fn new(now: Now) -> Self {
        Self {
            began: now.instant,
            unlisted: Watched::ALL.into(),
            runs: HashMap::new(),
            nodes: BTreeMap::new(),
            new_links: BTreeSet::new(),
            addresses: addresses::Addresses::default(),
            namespaces: policies::Namespaces::default(),
            rotation: networks::Rotation::default(),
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
            Input::Prepared { uid, grant } => self.grant(uid, grant, now),
            Input::Node { name, node } => self.see_node(&name, node, now),
            Input::Template(view) => self.see_template(*view, now),
            Input::TemplateGone(uid) => self.forget_template(&uid),
            Input::Fetched { uid, needs, found } => self.see_fetched(&uid, &needs, found, now),
            Input::Policy { name, policy } => self.namespaces.see_policy(name, policy),
            Input::Namespace { name, labels } => self.namespaces.see_labels(name, labels),
            Input::Addresses { kind, name, networks } => self.addresses.see((kind, name), networks),
            Input::Secret { read, values } => self.see_secret(read, values),
            Input::Lease(lease) => self.see_lease(lease, now),
            Input::LeaseGone(name) => self.forget_lease(&name),
            Input::Hello { link, version, hello } => self.open_link(link, version, hello, now),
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
            .chain(self.rotation.next_poll)
            .min()
            .filter(|_| self.unlisted.is_empty())
    }
}
