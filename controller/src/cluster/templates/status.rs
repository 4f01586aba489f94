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

/// `current` is of the spec's revision, and `serving` of the one that runs get.
pub(super) fn of(
    template: &Template,
    current: &[Sighting],
    serving: &[Sighting],
    no_node: impl FnOnce(&ResolvedTemplate) -> Explanation,
    now: Timestamp,
) -> SandboxTemplateStatus {
    let (reason, mut message, log) = match (&template.view.resolved, &template.secrets.found) {
        (Err(problem), _) => (TemplateReason::InvalidSpec, problem.clone(), ""),
        (_, Some(Err(problem))) => (TemplateReason::ImagePullFailed, problem.clone(), ""),
        (_, None) => (TemplateReason::Preparing, "reading its pull secrets".to_owned(), ""),
        (Ok(resolved), Some(Ok(_))) => progress(current).unwrap_or_else(|| {
            let Explanation { reason, message } = no_node(resolved);
            match reason {
                Reason::InsufficientCapacity => (TemplateReason::InsufficientCapacity, message, ""),
                _ => (TemplateReason::NoKvmNodes, message, ""),
            }
        }),
    };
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
    status.enter(reason, &message, log, now)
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
