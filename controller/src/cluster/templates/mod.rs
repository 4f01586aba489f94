//! Templates: which revision runs get, which nodes build it, and their shares of its pool.
//!
//! - `revisions`: one template, and its roll from one revision to the next.
//! - `shelf`: what one node has been ordered and has reported.
//! - `rounds`: brings orders and statuses in line, a few times a second at most.
//! - `status`: a template's status, from its nodes' reports.

mod revisions;
mod rounds;
mod shelf;
mod status;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sandboxrun_crds::{Reason, SandboxTemplateStatus};
use sandboxrun_rpc::{PullSecret, TemplateOrder};
use sandboxrun_rules::placement::{Demand, Explanation};

use self::revisions::Template;
pub use self::revisions::TemplateView;
pub(super) use self::shelf::Shelf;
use super::runs::Seat;
use super::view::{ObjectId, Plan};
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
}

/// A run, resolved against the revision that it would get.
pub(super) struct Basis {
    pub served: Arc<TemplateOrder>,
    pub plan: Result<Plan, String>,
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
    Some((run.id.namespace.clone(), run.live()?.from_template.as_ref()?.template.clone()?))
}

impl Cluster {
    pub(super) fn see_template(&mut self, view: TemplateView, now: Now) {
        let (uid, name) = (view.id.uid.clone(), view.name());
        self.templates.by_name.insert(name, uid.clone());
        match self.templates.by_uid.get_mut(&uid) {
            Some(template) => template.view = view,
            None => drop(self.templates.by_uid.insert(uid.clone(), Template::new(view, now))),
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

    pub(super) fn see_pull_secrets(
        &mut self,
        uid: &Uid,
        names: &[String],
        found: Result<Vec<PullSecret>, Setback>,
        now: Now,
    ) {
        if let Some(template) = self.templates.by_uid.get_mut(uid) {
            template.take_pull_secrets(names, found, now);
            self.refresh_template(uid, now);
        }
    }

    fn refresh_template(&mut self, uid: &Uid, now: Now) {
        let Some(template) = self.templates.by_uid.get_mut(uid) else { return };
        let before = template.serving().cloned();
        self.actions.extend(template.refresh(now));
        let name = template.view.name();
        if before.as_ref().map(Arc::as_ptr) != template.serving().map(Arc::as_ptr) {
            self.touched.extend(self.templates.users_of(&name));
        }
        self.templates.hurry();
    }

    /// Resolves a run that has no node yet against the revision that its template serves now.
    pub(super) fn rebase(&mut self, uid: &Uid) {
        let Some(name) = self.templates.used_by.get(uid) else { return };
        let Some(run) = self.runs.get_mut(uid) else { return };
        let binding = matches!(run.seat, Seat::On { .. })
            && (run.writing.is_some() || run.preparing || run.outdated);
        let served = self.templates.find(name).and_then(Template::serving);
        let had = run.basis.as_ref().map(|basis| Arc::as_ptr(&basis.served));
        if binding || run.view.node().is_some() || had == served.map(Arc::as_ptr) {
            return;
        }
        let Some(spec) = run.view.live().and_then(|live| live.from_template.as_ref()) else {
            return;
        };
        run.basis = served.map(|served| {
            let template = &served.template;
            let plan = sandboxrun_rules::resolve(spec, Some(template)).map(|resolved| {
                let demand = Demand::of_run_from(&resolved, &shelf::label(&served.key), template);
                Plan::new(demand, resolved, run.view.created)
            });
            Basis { served: served.clone(), plan: plan.map_err(|error| error.to_string()) }
        });
        self.vacate(uid);
    }
}
