//! What may change once a run exists.
//!
//! A rule with `oldSelf` is skipped when its field is absent on either side, so removing a field
//! and adding it back would get past it. Each rule here therefore sits on the field's parent.

use super::{Schema, field, require};

const MUTABLE_IN_SPEC: [&str; 2] = ["cancel", "ttlAfterFinished"];
const EDITED_SPEC: &str = "a run's spec cannot change, but for cancel and ttlAfterFinished. \
    To run something else, give the run a new name, such as one that ends in a hash of its spec";
const EDITED_RESULT: &str = "a final status never changes";

pub(super) fn restrict(root: &mut Schema) {
    field(root, "status").nullable = None;
    require(root, "has(self.status) || !has(oldSelf.status)", Some("status"), "cannot be removed");

    let spec = field(root, "spec");
    for name in fields_except(spec, &MUTABLE_IN_SPEC) {
        require(spec, &unchanged(&name), Some(&name), EDITED_SPEC);
    }
    require(
        spec,
        "!has(oldSelf.cancel) || !oldSelf.cancel || (has(self.cancel) && self.cancel)",
        Some("cancel"),
        "a cancelled run stays cancelled. To run it again, give it a new name",
    );

    let status = field(root, "status");
    let all_unchanged: Vec<_> =
        fields_except(status, &["observedGeneration"]).iter().map(|name| unchanged(name)).collect();
    let frozen = format!(
        "!has(oldSelf.phase) || !(oldSelf.phase in ['Succeeded', 'Failed']) || ({})",
        all_unchanged.join(" && ")
    );
    require(status, &frozen, None, EDITED_RESULT);
    require(
        status,
        "!has(oldSelf.phase) || oldSelf.phase != 'Running' || \
         (has(self.phase) && self.phase in ['Running', 'Succeeded', 'Failed'])",
        Some("phase"),
        "a run that has started cannot wait to start again",
    );
}

fn fields_except(schema: &Schema, exempt: &[&str]) -> Vec<String> {
    let names = schema.properties.iter().flat_map(|properties| properties.keys());
    names.filter(|name| !exempt.contains(&name.as_str())).cloned().collect()
}

/// `self.?a == oldSelf.?a` says the same, but is over the API server's cost budget.
fn unchanged(name: &str) -> String {
    format!(
        "(has(self.{name}) ? has(oldSelf.{name}) && self.{name} == oldSelf.{name} \
         : !has(oldSelf.{name}))"
    )
}
