//! Whether a rule asks only for a part of a policy's `allowedEgress`.
//!
//! A rule is a set of requests: each of its ports, with each method, with each path. One entry of
//! the policy must cover the whole destination, but different entries may cover different requests.

#[cfg(test)]
mod tests;

use sandboxrun_crds::{Allowance, Destination, EgressRule, Network};

use super::listed;
use crate::refusal::Denial;

/// What is left of a live run's rules under a new allowance. A rule loses each port on which it
/// asks for more than is allowed now.
pub fn narrow(granted: &Network, allowance: Allowance) -> Network {
    let mut egress = granted.egress.clone();
    for (index, rule) in granted.egress.iter().enumerate() {
        let kept = allowed_part(&allowance, rule).map(|part| part.ports).unwrap_or_default();
        // The most specific rule decides, so a wider one must not take a lost one's place.
        for (other, left) in egress.iter_mut().enumerate() {
            let (to, from) = (&left.destination, &rule.destination);
            if other == index || (to != from && covers(to, from)) {
                left.ports.retain(|port| kept.contains(port) || !rule.ports.contains(port));
            }
        }
    }
    egress.retain(|rule| !rule.ports.is_empty());
    Network { egress, allowance }
}

/// `rule` on the ports that every policy allows, if there are any.
pub(super) fn allowed_part(allowance: &Allowance, rule: &EgressRule) -> Option<EgressRule> {
    let mut part = rule.clone();
    for list in &allowance.egress {
        let entries = covering(&list.rules, &rule.destination);
        part.ports.retain(|port| excess(&entries, rule, *port).is_none());
    }
    (!part.ports.is_empty()).then_some(part)
}

pub(crate) fn check_egress(allowance: &Allowance, rule: &EgressRule) -> Result<(), Denial> {
    for list in &allowance.egress {
        let (to, entries) = (&rule.destination, covering(&list.rules, &rule.destination));
        let detail = if entries.is_empty() {
            let all = listed(list.rules.iter().map(|entry| &entry.destination));
            Some(format!("{to} is not within {all}"))
        } else {
            let excess = rule.ports.iter().find_map(|port| excess(&entries, rule, *port));
            excess.map(|excess| format!("{to} {excess}"))
        };
        if let Some(detail) = detail {
            return Err(Denial::by(&list.policy, "allowedEgress", detail));
        }
    }
    Ok(())
}

fn covering<'a>(entries: &'a [EgressRule], asked: &Destination) -> Vec<&'a EgressRule> {
    entries.iter().filter(|entry| covers(&entry.destination, asked)).collect()
}

fn covers(allowed: &Destination, asked: &Destination) -> bool {
    match (allowed, asked) {
        (Destination::Cidr(allowed), Destination::Cidr(asked)) => allowed.contains(asked),
        (Destination::Host(allowed), Destination::Host(asked)) => match allowed.strip_prefix('*') {
            // The suffix starts with its dot.
            Some(suffix) => asked.ends_with(suffix),
            None => allowed == asked,
        },
        _ => false,
    }
}

/// Words for something that `rule` allows on `port` and no entry does.
fn excess(entries: &[&EgressRule], rule: &EgressRule, port: u16) -> Option<String> {
    let on_port: Vec<_> = entries.iter().filter(|entry| entry.ports.contains(&port)).collect();
    if on_port.is_empty() {
        let ports = listed(entries.iter().flat_map(|entry| &entry.ports));
        return Some(format!("is allowed on the ports {ports}, and not on {port}"));
    }
    for method in each_or_any(&rule.methods) {
        let with_method: Vec<_> = (on_port.iter())
            .filter(|entry| includes(&entry.methods, method, |allowed, asked| allowed == asked))
            .collect();
        if with_method.is_empty() {
            let methods = listed(on_port.iter().flat_map(|entry| &entry.methods));
            return Some(format!("needs methods among {methods} on port {port}"));
        }
        for prefix in each_or_any(&rule.path_prefixes) {
            if !with_method.iter().any(|entry| includes(&entry.path_prefixes, prefix, is_below)) {
                let prefixes = listed(with_method.iter().flat_map(|entry| &entry.path_prefixes));
                return Some(format!("needs pathPrefixes within {prefixes} on port {port}"));
            }
        }
    }
    None
}

/// An empty list asks for anything, which is `None`.
fn each_or_any(list: &[String]) -> impl Iterator<Item = Option<&str>> {
    list.iter().map(|entry| Some(entry.as_str())).chain(list.is_empty().then_some(None))
}

fn includes(allowed: &[String], asked: Option<&str>, covers: fn(&str, &str) -> bool) -> bool {
    allowed.is_empty() || asked.is_some_and(|asked| allowed.iter().any(|it| covers(it, asked)))
}

/// As the proxy has it: by whole segments, whether or not a prefix ends in a slash.
fn is_below(allowed: &str, asked: &str) -> bool {
    let rest = asked.strip_prefix(allowed.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
