//! A template's status, from its spec and from what nodes report.

use k8s_openapi::jiff::Timestamp;
use sandboxrun_crds::{Reason, ResolvedTemplate, SandboxTemplateStatus, TemplateReason};
use sandboxrun_rpc::TemplateState;
use sandboxrun_rules::placement::Explanation;

use super::revisions::Template;

/// What one node has of one revision.
pub(super) struct Sighting {
    pub node: String,
    pub state: TemplateState,
    pub warm: u32,
}

/// What keeps a template from having all that it asks.
pub(super) struct Hindrance<'a, F> {
    /// Why a build waits for its quota, if one does.
    pub waiting: Option<&'a Explanation>,
    /// Why the pool is smaller than its size.
    pub short_pool: Option<String>,
    /// Asked only if no node has the template.
    pub no_node: F,
}

/// `current` is of the spec's revision, and `serving` of the one that runs get. There is no status
/// until the first fetch has ended.
pub(super) fn of(
    template: &Template,
    current: &[Sighting],
    serving: &[Sighting],
    hindrance: Hindrance<impl FnOnce(&ResolvedTemplate) -> Explanation>,
    now: Timestamp,
) -> Option<SandboxTemplateStatus> {
    let Hindrance { waiting, short_pool, no_node } = hindrance;
    let (reason, mut message, log) = match (&template.resolved, &template.fetch.found) {
        (Err((reason, problem)), _) | (_, Some(Err((reason, problem)))) => {
            (*reason, problem.clone(), "")
        }
        (_, None) => return None,
        (Ok(resolved), Some(Ok(_))) => progress(current).unwrap_or_else(|| {
            let Explanation { reason, message } =
                waiting.cloned().unwrap_or_else(|| no_node(resolved));
            match reason {
                Reason::InsufficientCapacity => (TemplateReason::InsufficientCapacity, message, ""),
                Reason::QuotaExceeded => (TemplateReason::QuotaExceeded, message, ""),
                _ => (TemplateReason::NoKvmNodes, message, ""),
            }
        }),
    };
    if reason == TemplateReason::Prepared && message.is_empty() {
        message = short_pool.or(waiting.map(|why| why.message.clone())).unwrap_or_default();
    }
    if template.previous.is_some() {
        message =
            format!("{}. Runs get the previous revision meanwhile.", message.trim_end_matches('.'));
    }
    let served = template.serving();
    let status = SandboxTemplateStatus {
        ready_vms: serving.iter().fold(0, |sum, sighting| sighting.warm.saturating_add(sum)),
        revision: served.map(|order| order.key.revision.clone()),
        image_digest: served.and_then(|order| order.image_digest.clone()),
        observed_generation: Some(template.view.generation),
        ..template.view.status.clone()
    };
    Some(status.enter(reason, &message, log, now))
}

/// The best news from any node, but a fault of the spec goes before a build that is under way.
fn progress(sightings: &[Sighting]) -> Option<(TemplateReason, String, &str)> {
    let rank = |sighting: &&Sighting| match sighting.state {
        TemplateState::Ready { .. } => 0,
        TemplateState::Failed { retrying: false, .. } => 1,
        TemplateState::Building => 2,
        TemplateState::Failed { retrying: true, .. } => 3,
    };
    let Sighting { node, state, .. } = sightings.iter().min_by_key(rank)?;
    Some(match state {
        TemplateState::Ready { .. } => {
            let failure = sightings.iter().find_map(|sighting| match &sighting.state {
                TemplateState::Failed { message, .. } => {
                    Some(format!("not on {}: {message}", sighting.node))
                }
                _ => None,
            });
            (TemplateReason::Prepared, failure.unwrap_or_default(), "")
        }
        TemplateState::Building => (TemplateReason::Preparing, format!("preparing on {node}"), ""),
        TemplateState::Failed { reason, message, log, .. } => {
            (*reason, format!("on {node}: {message}"), log)
        }
    })
}
