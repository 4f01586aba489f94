//! The subset logic, against a model that tries each request of a small world.

use std::collections::BTreeSet;
use std::net::IpAddr;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed};
use sandboxrun_crds::AllowedEgress;

use super::*;

const DESTINATIONS: [&str; 10] =
    ["*", "*.a", "*.b.a", "a", "b.a", "c.b.a", "ba", "0.0.0.0/0", "203.0.113.0/24", "203.0.113.7"];
const PREFIXES: [&str; 4] = ["/v1", "/v1/", "/v1/a", "/v10"];
// Each of these has a member that only a wildcard or an empty list allows.
const HOSTS: [&str; 11] = [
    "z",
    "z.a",
    "z.b.a",
    "a",
    "b.a",
    "c.b.a",
    "ba",
    "192.0.2.1",
    "203.0.113.1",
    "203.0.113.7",
    "::1",
];
const METHODS: [&str; 3] = ["GET", "PUT", "OTHER"];
const PATHS: [&str; 5] = ["/other", "/v1", "/v1/z", "/v1/a", "/v10"];

type Request = (&'static str, u16, &'static str, &'static str);

fn rule() -> impl Strategy<Value = EgressRule> {
    let owned = |list: Vec<&str>| Vec::from_iter(list.into_iter().map(str::to_owned));
    let lists = (subsequence(&METHODS[..2], 0..=2), subsequence(&PREFIXES[..], 0..=2));
    (select(&DESTINATIONS[..]), subsequence(vec![1, 2], 1..=2), lists).prop_map(
        move |(destination, ports, lists)| {
            let destination = crate::destination(destination).unwrap();
            let is_host = matches!(destination, Destination::Host(_));
            let (methods, prefixes) = if is_host { lists } else { Default::default() };
            let (methods, path_prefixes, headers) = (owned(methods), owned(prefixes), Vec::new());
            EgressRule {
                destination,
                ports,
                methods,
                path_prefixes,
                headers,
                allow_plain_http: false,
            }
        },
    )
}

fn allowance() -> impl Strategy<Value = Allowance> {
    let list = prop::collection::vec(rule(), 0..12)
        .prop_map(|rules| AllowedEgress { policy: "p".to_owned(), rules });
    prop::collection::vec(list, 0..3).prop_map(|egress| Allowance { egress, private: Vec::new() })
}

/// How specific `rule` is about `host`, if it is about it.
fn rank(rule: &EgressRule, host: &str) -> Option<usize> {
    match (&rule.destination, host.parse::<IpAddr>()) {
        (Destination::Cidr(cidr), Ok(ip)) => cidr.contains(&ip).then(|| cidr.prefix_len().into()),
        (Destination::Host(name), Err(_)) if name == host => Some(usize::MAX),
        (Destination::Host(name), Err(_)) => {
            let labels = |name: &str| Vec::from_iter(name.rsplit('.').map(str::to_owned));
            let (mut pattern, host) = (labels(name), labels(host));
            let is_wild = pattern.pop().is_some_and(|label| label == "*");
            (is_wild && host.len() > pattern.len() && host.starts_with(&pattern))
                .then_some(pattern.len())
        }
        _ => None,
    }
}

fn allows(rule: &EgressRule, (host, port, method, path): Request) -> bool {
    let segments = |path: &str| Vec::from_iter(path.split_terminator('/').map(str::to_owned));
    let is_under = |prefix: &String| segments(path).starts_with(&segments(prefix));
    rank(rule, host).is_some()
        && rule.ports.contains(&port)
        && (rule.methods.is_empty() || rule.methods.iter().any(|it| it == method))
        && (rule.path_prefixes.is_empty() || rule.path_prefixes.iter().any(is_under))
}

fn world() -> impl Iterator<Item = Request> {
    let places = HOSTS.into_iter().flat_map(|host| [(host, 1), (host, 2)]);
    places.flat_map(|(host, port)| {
        METHODS.into_iter().flat_map(move |method| PATHS.map(|path| (host, port, method, path)))
    })
}

fn is_within(allowance: &Allowance, request: Request) -> bool {
    allowance.egress.iter().all(|list| list.rules.iter().any(|entry| allows(entry, request)))
}

/// As the proxy decides: only the most specific rules for a host and port count.
fn served(rules: &[EgressRule]) -> BTreeSet<Request> {
    let is_served = |request: &Request| {
        let on_port = || rules.iter().filter(|rule| rule.ports.contains(&request.1));
        let best = on_port().filter_map(|rule| rank(rule, request.0)).max();
        on_port().any(|rule| rank(rule, request.0) == best && allows(rule, *request))
    };
    world().filter(is_served).collect()
}

proptest! {
    #![proptest_config(Config {
        cases: 1000, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn a_rule_passes_exactly_when_all_its_requests_are_allowed(
        asked in rule(), allowance in allowance()
    ) {
        let expected = world().filter(|it| allows(&asked, *it)).all(|it| is_within(&allowance, it));
        prop_assert_eq!(check_egress(&allowance, &asked).is_ok(), expected);
    }

    #[test]
    fn narrowing_leaves_only_what_was_granted_and_is_still_allowed(
        egress in prop::collection::vec(rule(), 0..5), allowance in allowance()
    ) {
        let granted = Network { egress, ..Network::default() };
        let left = narrow(&granted, allowance.clone());
        prop_assert!(served(&left.egress).is_subset(&served(&granted.egress)));
        prop_assert!(served(&left.egress).into_iter().all(|it| is_within(&allowance, it)));
        if granted.egress.iter().all(|rule| check_egress(&allowance, rule).is_ok()) {
            prop_assert_eq!(left.egress, granted.egress);
        }
    }
}
