//! Conditions, which follow from the rest of a status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;

use super::{Phase, SandboxRunStatus};
use crate::condition::condition;
use crate::names::FINISHED_CONDITION;

/// The conditions that `status` implies. One whose truth is unchanged keeps its time.
pub(super) fn merge(status: &SandboxRunStatus, now: Timestamp) -> Vec<Condition> {
    let phase = status.phase;
    let reason = status.reason.map_or_else(|| phase.to_string(), |reason| reason.to_string());
    let condition = |kind: &str, holds: bool, reason: &str, message: &str| {
        condition(&status.conditions, kind, holds, reason, message, now)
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
