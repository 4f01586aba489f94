//! Which rules apply to a connection, and which of those to a request.

use std::sync::Arc;

use ipnet::IpNet;

use super::{Endpoint, Grant, Host, Rules, path};
use crate::audit::inert;
use crate::{Reason, RuleError};

/// The default allows nothing.
#[derive(Debug, Default)]
pub(crate) struct Policy {
    pub grants: Vec<Arc<Grant>>,
    pub allowed_private: Vec<IpNet>,
}

impl Policy {
    pub fn new(rules: Rules) -> Result<Self, RuleError> {
        let grants = rules.rules.iter().map(|rule| Grant::new(rule).map(Arc::new));
        Ok(Self {
            grants: grants.collect::<Result<_, _>>()?,
            allowed_private: rules.allowed_private,
        })
    }

    /// Whether a rule names this host, for any port.
    pub fn check_listed(&self, host: &Host) -> Result<(), Reason> {
        match host {
            _ if self.grants.iter().any(|grant| grant.destination.closeness(host).is_some()) => {
                Ok(())
            }
            Host::Name(_) => Err(Reason::NameNotListed),
            Host::Address(_) => Err(Reason::AddressNotListed),
        }
    }

    /// The most specific destination wins, so a wildcard never loosens the rule for one name.
    pub fn route(&self, endpoint: &Endpoint) -> Result<Route, Reason> {
        self.check_listed(&endpoint.host)?;
        let closeness = |grant: &Arc<Grant>| {
            grant
                .destination
                .closeness(&endpoint.host)
                .filter(|_| grant.ports.contains(&endpoint.port))
        };
        let closest =
            self.grants.iter().filter_map(closeness).max().ok_or(Reason::PortNotListed)?;
        let grants = self.grants.iter().filter(|grant| closeness(grant) == Some(closest));
        Ok(Route(grants.cloned().collect()))
    }
}

/// The rules for one host and port: at least one, all with the same destination.
#[derive(Clone, Debug)]
pub(crate) struct Route(pub Vec<Arc<Grant>>);

/// What matters of a request.
pub(crate) struct Attempt<'a> {
    /// Its own, and each that it asks the server to use instead.
    pub methods: &'a [String],
    pub path: &'a str,
    pub is_encrypted: bool,
}

impl Route {
    pub fn intercepts(&self) -> bool {
        self.0.iter().any(|grant| grant.intercepts())
    }

    /// Whether a connection that `earlier` allowed may stay open.
    pub fn succeeds(&self, earlier: &Self) -> bool {
        (earlier.intercepts() || !self.intercepts())
            && earlier.0.iter().all(|old| self.0.iter().any(|new| new.succeeds(old)))
    }

    /// The rule for a request, and the path to send.
    ///
    /// Of those that allow it: the longest prefix, then one that sets headers, then the first.
    pub fn permit(&self, attempt: &Attempt) -> Result<(&Grant, String), Reason> {
        // With no prefix to match, the path stays as it is: a signature may cover it.
        let path = if self.0.iter().all(|grant| grant.prefixes.is_empty()) {
            attempt.path.to_owned()
        } else {
            path::normalize(attempt.path).ok_or(Reason::AmbiguousPath)?
        };
        let mut grants: Vec<&Grant> = self.0.iter().map(Arc::as_ref).collect();
        let mut narrow = |allows: &dyn Fn(&Grant) -> bool| {
            grants.retain(|grant| allows(grant));
            !grants.is_empty()
        };
        if !narrow(&|grant| grant.depth(&path).is_some()) {
            return Err(Reason::PathNotListed(inert(&path)));
        }
        for method in attempt.methods {
            if !narrow(&|grant| grant.allows_method(method)) {
                return Err(Reason::MethodNotListed(inert(method)));
            }
            let echoes = ["TRACE", "TRACK"].iter().any(|echo| method.eq_ignore_ascii_case(echo));
            if echoes && !narrow(&|grant| grant.secrets.is_empty()) {
                return Err(Reason::Trace);
            }
        }
        let is_safe = |grant: &&Grant| {
            attempt.is_encrypted || grant.allow_plain_http || grant.secrets.is_empty()
        };
        let rank = |grant: &&Grant| (grant.depth(&path), !grant.headers.is_empty());
        let best = grants.into_iter().rev().filter(is_safe).max_by_key(rank);
        Ok((best.ok_or(Reason::ClearText)?, path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Header, Rule, Secret};

    /// Each rule is words: a destination, then ports, methods, prefixes, `+secret` and `plain`.
    fn fake_policy(rules: &[&str]) -> Policy {
        let rules = rules.iter().map(|text| {
            let mut words = text.split(' ');
            let mut rule = Rule::to(words.next().unwrap().parse().unwrap());
            for word in words {
                match (word.parse(), word.strip_prefix('+')) {
                    (Ok(port), _) => rule.ports.push(port),
                    (_, Some(secret)) => rule.headers.push(Header {
                        name: "x-key".into(),
                        prefix: String::new(),
                        secret: Some(Secret::new(secret)),
                    }),
                    _ if word == "plain" => rule.allow_plain_http = true,
                    _ if word.starts_with('/') => rule.path_prefixes.push(word.into()),
                    _ => rule.methods.push(word.into()),
                }
            }
            rule
        });
        Policy::new(Rules { rules: rules.collect(), ..Rules::default() }).unwrap()
    }

    fn route(rules: &[&str]) -> Route {
        fake_policy(rules).route(&Endpoint::fake("a.test", 443)).unwrap()
    }

    /// The secret that is set and the path that is sent.
    fn permit(rules: &[&str], methods: &str, path: &str, tls: bool) -> Result<String, Reason> {
        let methods: Vec<_> = methods.split(' ').map(String::from).collect();
        let route = route(rules);
        let (grant, path) =
            route.permit(&Attempt { methods: &methods, path, is_encrypted: tls })?;
        let secret = grant.headers.first().map_or("-", |(_, value)| value.to_str().unwrap());
        Ok(format!("{secret} {path}"))
    }

    #[test]
    fn the_most_specific_destination_for_the_port_applies() {
        let policy = fake_policy(&[
            "* 22",
            "*.test",
            "*.b.test",
            "a.b.test 443",
            "192.0.2.0/24",
            "192.0.2.8/29 443",
        ]);
        for (host, port, expected) in [
            ("a.b.test", 443, Ok("a.b.test")),
            ("a.b.test", 80, Ok("*.b.test")),
            ("b.test", 443, Ok("*.test")),
            ("a.b.test", 22, Ok("*")),
            ("a.b.test", 8080, Err(Reason::PortNotListed)),
            ("192.0.2.9", 443, Ok("192.0.2.8/29")),
            ("192.0.2.9", 80, Ok("192.0.2.0/24")),
            ("192.0.3.1", 22, Err(Reason::AddressNotListed)),
        ] {
            let route = policy.route(&Endpoint::fake(host, port));
            let found = route
                .map(|route| Vec::from_iter(route.0.iter().map(|g| g.destination.to_string())));
            assert_eq!(found, expected.map(|one| vec![one.to_owned()]), "{host}:{port}");
        }
        let nothing = Policy::default().route(&Endpoint::fake("a.test", 443));
        assert_eq!(nothing.unwrap_err(), Reason::NameNotListed);
    }

    #[test]
    fn a_request_gets_the_closest_rule_that_allows_it() {
        let rules = ["a.test get", "a.test /v1/ +one", "a.test /v1/admin POST +two", "*.test"];
        for (methods, path, expected) in [
            ("GET", "/x", Ok("- /x")),
            ("PUT", "/v1", Ok("one /v1")),
            ("GET", "/x/../v1//admin", Ok("one /v1/admin")),
            ("POST", "/v1/admin/x", Ok("two /v1/admin/x")),
            ("POST DELETE", "/v1/admin/x", Ok("one /v1/admin/x")),
            ("GET", "/v1/../x", Ok("- /x")),
            ("PUT", "/v1/../x", Err(Reason::MethodNotListed("PUT".into()))),
            ("get", "/x", Err(Reason::MethodNotListed("get".into()))),
            ("GET DELETE", "/x", Err(Reason::MethodNotListed("DELETE".into()))),
            ("GET", "/v1/..%2fx", Err(Reason::AmbiguousPath)),
            ("trace", "/v1", Err(Reason::Trace)),
            ("POST TRACE", "/v1", Err(Reason::Trace)),
        ] {
            assert_eq!(permit(&rules, methods, path, true), expected.map(String::from), "{path}");
        }
        let outside = permit(&["a.test /allowed"], "GET", "/allowed/../other", true);
        assert_eq!(outside, Err(Reason::PathNotListed("/other".into())));
        let tied = permit(&["a.test", "a.test +one", "a.test +two"], "GET", "//a/../%62", true);
        assert_eq!(tied.unwrap(), "one //a/../%62");
    }

    #[test]
    fn a_secret_needs_tls_or_leave() {
        assert_eq!(permit(&["a.test +one"], "GET", "/", false), Err(Reason::ClearText));
        assert_eq!(permit(&["a.test +one plain"], "GET", "/", false).unwrap(), "one /");
        assert_eq!(permit(&["a.test +one", "a.test"], "GET", "/", false).unwrap(), "- /");
    }

    #[test]
    fn connections_outlive_a_rotation_or_a_widening_and_nothing_else() {
        for (before, after, stays) in [
            ("a.test +one", "a.test +two", true),
            ("a.test", "*.test", true),
            ("a.test GET /v1/x", "a.test GET PUT /v1", true),
            ("a.test GET", "a.test", true),
            ("a.test", "a.test +one", false),
            ("a.test GET +one", "a.test GET", false),
            ("a.test GET PUT", "a.test GET", false),
            ("a.test +one", "a.test +one GET", false),
            ("a.test /v1", "a.test /v1/x", false),
            ("a.test +one plain", "a.test +one", false),
        ] {
            assert_eq!(route(&[after]).succeeds(&route(&[before])), stays, "{before} to {after}");
        }
    }
}
