//! Conditions, which follow from the rest of a status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

use super::{Phase, SandboxRunStatus};
use crate::names::FINISHED_CONDITION;

/// The conditions that `status` implies. One whose truth is unchanged keeps its time.
///
/// None has an `observedGeneration`: `kubectl wait` and kstatus then read that of the status,
/// which is the one field that may still change after the end.
pub(super) fn merge(status: &SandboxRunStatus, now: Timestamp) -> Vec<Condition> {
    let phase = status.phase;
    let reason = status.reason.map_or_else(|| phase.to_string(), |reason| reason.to_string());
    // The API server keeps whole seconds, and what we wrote should equal what we read back.
    let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
    let condition = |kind: &str, holds: bool, reason: &str, message: &str| {
        let truth = if holds { "True" } else { "False" };
        let unchanged = status.conditions.iter().find(|c| c.type_ == kind && c.status == truth);
        Condition {
            type_: kind.to_owned(),
            status: truth.to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            last_transition_time: unchanged.map_or(&now, |c| &c.last_transition_time).clone(),
            observed_generation: None,
        }
    };
    // kstatus shows the message of Reconciling or Stalled when it is true; Flux that of Ready.
    let explained = |kind, holds| {
        condition(kind, holds, &reason, if holds { status.message.as_str() } else { "" })
    };
    let bound = status.node_name.is_some();
    vec![
        condition("Scheduled", bound, if bound { "Bound" } else { &reason }, ""),
        condition(FINISHED_CONDITION, phase.is_final(), &reason, ""),
        condition("Ready", phase == Phase::Succeeded, &reason, &status.message),
        explained("Reconciling", !phase.is_final()),
        explained("Stalled", phase == Phase::Failed),
    ]
}
