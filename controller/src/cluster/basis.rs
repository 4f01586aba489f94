//! A run that waits, resolved under its namespace's policies and against its template.

use std::sync::Arc;

use sandboxrun_crds::{Limits, Outcome, Reason, SandboxRunSpec};
use sandboxrun_rpc::TemplateOrder;
use sandboxrun_rules::Policies;
use sandboxrun_rules::placement::{Demand, Request, quota};

use super::runs::Seat;
use super::templates::label;
use super::{Action, Cluster, RunView, Uid, notices};

/// What a decision on a run rests on, and so what its grant is made from.
#[derive(Clone, Debug)]
pub struct Grounds {
    pub policies: Arc<Policies>,
    /// For a run of a template: the revision that it would get.
    pub served: Option<Arc<TemplateOrder>>,
}

pub(super) struct Basis {
    pub grounds: Grounds,
    /// Or how the run must end.
    pub plan: Result<Plan, Box<Outcome>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Plan {
    pub request: Request,
    pub limits: Limits,
}

impl Grounds {
    fn same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.policies, &other.policies)
            && self.served.as_ref().map(Arc::as_ptr) == other.served.as_ref().map(Arc::as_ptr)
    }

    fn plan(&self, run: &RunView, spec: &SandboxRunSpec) -> Result<Plan, Box<Outcome>> {
        let template = self.served.as_ref().map(|served| &served.template);
        let resolved = sandboxrun_rules::resolve(spec, template, &self.policies)
            .map_err(|refusal| Outcome::never_started(refusal.reason(), refusal.to_string()))?;
        quota::check_run(&resolved, &self.policies.quota()).map_err(denied)?;
        let demand = match &self.served {
            Some(served) => Demand::of_run_from(&resolved, &label(&served.key), &served.template),
            None => Demand::of(&resolved),
        };
        let request = Request {
            namespace: run.id.namespace.clone(),
            demand,
            image: resolved.image,
            priority: resolved.priority,
            created: run.created,
        };
        Ok(Plan { request, limits: resolved.limits })
    }
}

fn denied(why: String) -> Box<Outcome> {
    Box::new(Outcome::never_started(Reason::PolicyDenied, why))
}

impl Cluster {
    /// Resolves a run that has no node yet, if what that rests on has changed.
    pub(super) fn rebase(&mut self, uid: &Uid) {
        let Some(run) = self.runs.get_mut(uid) else { return };
        let binding = matches!(run.seat, Seat::On { .. })
            && (run.writing.is_some() || run.preparing || run.outdated);
        let Some(own) = run.view.own().filter(|_| !binding && run.view.node().is_none()) else {
            return;
        };
        let policies = self.namespaces.judges(&run.view.id.namespace).ok();
        let source = self.templates.source_for(&run.view);
        let (grounds, refusal) = match policies.cloned().zip(source) {
            Some((policies, Ok(served))) => (Some(Grounds { policies, served }), None),
            Some((policies, Err(why))) => (Some(Grounds { policies, served: None }), Some(why)),
            None => (None, None),
        };
        match (&run.basis, &grounds) {
            (None, None) => return,
            (Some(old), Some(new)) if old.grounds.same_as(new) => return,
            (_, Some(new)) if run.view.ttl.is_none() && new.policies.ttl(None).is_some() => {
                self.actions.extend(notices::max_ttl_with_gitops(&run.view).map(Action::Announce));
            }
            _ => {}
        }
        let basis = grounds.map(|grounds| {
            let plan =
                refusal.map_or_else(|| grounds.plan(&run.view, &own.spec), |why| Err(denied(why)));
            Basis { grounds, plan }
        });
        let old = std::mem::replace(&mut run.basis, basis);
        // It keeps its place unless it now needs something else. A seat may be too much for a
        // new quota.
        let unchanged = old.and_then(|old| old.plan.ok()).as_ref() == run.plan();
        if !(unchanged && matches!(run.seat, Seat::Queued(_))) {
            self.vacate(uid);
        }
    }
}
