//! Label selectors, as Kubernetes reads them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::refusal::{SpecError, wrong};

/// All of its requirements hold. The default has none, and selects everything.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Selector(Vec<Requirement>);

#[derive(Debug, PartialEq, Eq)]
struct Requirement {
    key: String,
    /// Empty stands for any value.
    values: Vec<String>,
    /// Whether the label must have one of `values`, or must not.
    wanted: bool,
}

impl Selector {
    pub fn read(spec: &LabelSelector) -> Result<Self, SpecError> {
        let labels = spec.match_labels.iter().flatten().map(|(key, value)| {
            Ok(Requirement { key: key.clone(), values: vec![value.clone()], wanted: true })
        });
        let expressions = spec.match_expressions.iter().flatten().enumerate().map(|(index, it)| {
            let values = it.values.clone().unwrap_or_default();
            let wanted = match (it.operator.as_str(), values.is_empty()) {
                ("In", false) | ("Exists", true) => true,
                ("NotIn", false) | ("DoesNotExist", true) => false,
                _ => {
                    return Err(wrong(
                        &format!("namespaceSelector.matchExpressions[{index}]"),
                        "In and NotIn need values, and Exists and DoesNotExist take none",
                    ));
                }
            };
            Ok(Requirement { key: it.key.clone(), values, wanted })
        });
        labels.chain(expressions).collect::<Result<_, _>>().map(Self)
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|Requirement { key, values, wanted }| {
            labels.get(key).is_some_and(|it| values.is_empty() || values.contains(it)) == *wanted
        })
    }
}
