//! Templates: which revision runs get, which nodes build it, and their shares of its pool.
//!
//! - `revisions`: one template, and its roll from one revision to the next.
//! - `fetch`: the Secrets that its order needs. `builds`: what it counts for against a quota.
//! - `shelf`: what one node has been ordered and has reported.
//! - `rounds`: brings orders and statuses in line, a few times a second at most.
//! - `status`: a template's status, from its nodes' reports.

mod builds;
mod fetch;
mod revisions;
mod rounds;
mod shelf;
mod status;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sandboxrun_crds::{Reason, SandboxTemplateStatus, SecretKey, TemplateReason};
use sandboxrun_rpc::{TemplateKey, TemplateOrder};
use sandboxrun_rules::placement::Explanation;
use sandboxrun_rules::placement::quota::Usage;

pub use self::fetch::{Fetched, Needs};
use self::revisions::Template;
pub use self::revisions::TemplateView;
pub(super) use self::shelf::{Shelf, label};
use super::networks::secret_keys;
use super::view::ObjectId;
use super::{Cluster, Now, RunView, Setback, Uid};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// Changes of nodes and of their load are picked up this late.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A namespace and a name.
type Name = (String, String);

pub(super) struct Templates {
    by_uid: BTreeMap<Uid, Template>,
    by_name: HashMap<Name, Uid>,
    /// The live runs that name each template, whether or not it exists.
    users: HashMap<Name, BTreeSet<Uid>>,
    used_by: HashMap<Uid, Name>,
    last_round: Instant,
    hurried: bool,
    /// Whether a round has counted the builds that were under way before this leader.
    counted: bool,
}

/// A template's status, to be written only if the template is still at this version.
#[derive(Debug)]
pub struct TemplateWrite {
    pub template: ObjectId,
    pub resource_version: String,
    pub status: SandboxTemplateStatus,
}

impl Templates {
    pub fn new(now: Now) -> Self {
        Self {
            by_uid: BTreeMap::new(),
            by_name: HashMap::new(),
            users: HashMap::new(),
            used_by: HashMap::new(),
            last_round: now.instant,
            hurried: false,
            counted: false,
        }
    }

    pub fn hurry(&mut self) {
        self.hurried = true;
    }

    pub fn next_round(&self) -> Option<Instant> {
        let pause = if self.hurried { SHORTEST_PAUSE } else { LONGEST_PAUSE };
        (self.hurried || !self.by_uid.is_empty()).then_some(self.last_round + pause)
    }

    pub fn note_user(&mut self, run: &RunView) {
        if let Some(name) = wanted_by(run) {
            self.users.entry(name.clone()).or_default().insert(run.id.uid.clone());
            self.used_by.insert(run.id.uid.clone(), name);
        }
    }

    pub fn forget_user(&mut self, run: &Uid) {
        let Some(name) = self.used_by.remove(run) else { return };
        if self.users.get_mut(&name).is_some_and(|users| users.remove(run) && users.is_empty()) {
            self.users.remove(&name);
        }
    }

    /// The revision that a run would get, if it names a template, or why a policy refuses that
    /// template. `None` while the run must wait for it.
    pub fn source_for(&self, run: &RunView) -> Option<Result<Option<Arc<TemplateOrder>>, String>> {
        let Some(name) = self.used_by.get(&run.id.uid) else { return Some(Ok(None)) };
        let template = self.find(name)?;
        match template.serving() {
            Some(served) => Some(Ok(Some(served.clone()))),
            None => template.denial().map(|why| {
                Err(format!("spec.template: the SandboxTemplate {:?} is refused: {why}", name.1))
            }),
        }
    }

    /// The keys that a run's rules may name, be those its own or its template's.
    pub fn secrets_of<'a>(&'a self, run: &'a RunView) -> BTreeSet<&'a SecretKey> {
        let template = self.used_by.get(&run.id.uid).and_then(|name| self.find(name));
        let specs = template.into_iter().flat_map(Template::specs);
        let inherited = specs.flat_map(|spec| secret_keys(spec.settings.network.as_ref()));
        run.own().into_iter().flat_map(|own| &own.secrets).chain(inherited).collect()
    }

    /// Why a run has no revision to start from.
    pub fn explain_wait(&self, run: &RunView) -> Option<Explanation> {
        let name = wanted_by(run)?;
        let state = match self.find(&name) {
            None => "does not exist in the run's namespace".to_owned(),
            Some(template) => format!("is not ready: {}", template.summary),
        };
        let message = format!("the SandboxTemplate {:?} {state}", name.1);
        Some(Explanation { reason: Reason::TemplateNotReady, message })
    }

    fn find(&self, name: &Name) -> Option<&Template> {
        self.by_uid.get(self.by_name.get(name)?)
    }

    fn users_of(&self, name: &Name) -> impl Iterator<Item = Uid> {
        self.users.get(name).into_iter().flatten().cloned()
    }
}

fn wanted_by(run: &RunView) -> Option<Name> {
    Some((run.id.namespace.clone(), run.own()?.spec.template.clone()?))
}

impl Cluster {
    pub(super) fn see_template(&mut self, view: TemplateView, now: Now) {
        let (uid, name) = (view.id.uid.clone(), view.name());
        if !self.templates.counted {
            // Nobody knows yet how much of the quota its builds have.
            self.scheduler.reserve(&view.id.namespace, Usage::ALL);
        }
        self.templates.by_name.insert(name, uid.clone());
        match self.templates.by_uid.get_mut(&uid) {
            Some(template) => template.view = view,
            None => drop(self.templates.by_uid.insert(uid.clone(), Template::new(view))),
        }
        self.refresh_template(&uid, now);
    }

    pub(super) fn forget_template(&mut self, uid: &Uid) {
        let Some(template) = self.templates.by_uid.remove(uid) else { return };
        let name = template.view.name();
        // After a new list, its successor under that name has been seen already.
        if self.templates.by_name.get(&name) == Some(uid) {
            self.templates.by_name.remove(&name);
        }
        self.touched.extend(self.templates.users_of(&name));
        self.templates.hurry();
    }

    pub(super) fn see_fetched(
        &mut self,
        uid: &Uid,
        needs: &Needs,
        found: Result<Fetched, Setback>,
        now: Now,
    ) {
        if let Some(template) = self.templates.by_uid.get_mut(uid) {
            template.fetch.take(needs, found, now);
            self.refresh_template(uid, now);
        }
    }

    pub(super) fn judge_templates_in(&mut self, namespaces: &BTreeSet<String>, now: Now) {
        let templates = self.templates.by_uid.iter();
        let there = templates.filter(|(_, t)| namespaces.contains(&t.view.id.namespace));
        let uids: Vec<_> = there.map(|(uid, _)| uid.clone()).collect();
        uids.iter().for_each(|uid| self.refresh_template(uid, now));
    }

    /// A run has been placed on a node, which will build its template if it lacks it.
    pub(super) fn expect_template(&mut self, node: &str, key: &TemplateKey) {
        if let Some(link) = self.nodes.get_mut(node).and_then(|state| state.link.as_mut()) {
            link.shelf.expect(key);
        }
    }

    fn refresh_template(&mut self, uid: &Uid, now: Now) {
        let Some(template) = self.templates.by_uid.get_mut(uid) else { return };
        let (served, was_denied) = (template.serving().cloned(), template.denial().is_some());
        let policies = self.namespaces.judges(&template.view.id.namespace);
        template.judge(policies.map_err(|why| (TemplateReason::PolicyNotReady, why.message)));
        self.actions.extend(template.refresh(now));
        let name = template.view.name();
        if served.as_ref().map(Arc::as_ptr) != template.serving().map(Arc::as_ptr)
            || was_denied != template.denial().is_some()
        {
            self.touched.extend(self.templates.users_of(&name));
        }
        self.templates.hurry();
    }
}
