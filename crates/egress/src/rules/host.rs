//! Names and addresses, and the patterns that match them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;

use crate::guard::canonical;
use crate::{Reason, RuleError};

/// A DNS name in lower case, with no trailing dot, that nothing could take for an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Name(String);

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && !label.starts_with('-')
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // URL parsers and inet_aton read whatever ends in a number as an address.
        let last = name.rsplit('.').next()?;
        let is_number = match last.strip_prefix("0x") {
            Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
            None => last.bytes().all(|byte| byte.is_ascii_digit()),
        };
        (name.len() <= 253 && !is_number && name.split('.').all(is_label)).then_some(Self(name))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_below(&self, parent: &Self) -> bool {
        self.0.strip_suffix(&parent.0).is_some_and(|rest| rest.ends_with('.'))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Host {
    Name(Name),
    /// Never IPv4-mapped.
    Address(IpAddr),
}

impl Host {
    /// An IPv6 address may be in brackets.
    pub fn parse(text: &[u8]) -> Result<Self, Reason> {
        let text = str::from_utf8(text).map_err(|_| Reason::BadHost)?;
        let address = match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(inner) => inner.parse::<Ipv6Addr>().map(IpAddr::V6),
            None => text.parse(),
        };
        match address {
            Ok(address) => Ok(Self::Address(address.to_canonical())),
            Err(_) => Name::parse(text).map(Self::Name).ok_or(Reason::BadHost),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => formatter.write_str(name.as_str()),
            Self::Address(address) => address.fmt(formatter),
        }
    }
}

/// What a connection is for. It prints as in a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]:{}", self.port),
            host => write!(formatter, "{host}:{}", self.port),
        }
    }
}

#[cfg(test)]
impl Endpoint {
    pub fn fake(host: &str, port: u16) -> Self {
        Self { host: Host::parse(host.as_bytes()).unwrap(), port }
    }
}

/// A name, `*.` and a name, `*`, an address or a CIDR.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination(pub(crate) Scope);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    Exactly(Name),
    /// At any depth, but not the name itself.
    Below(Name),
    AnyName,
    Network(IpNet),
}

impl Destination {
    /// `None` if it does not match. Of two that do, the more specific gives more.
    pub(crate) fn closeness(&self, host: &Host) -> Option<usize> {
        match (&self.0, host) {
            (Scope::Exactly(own), Host::Name(name)) => (name == own).then_some(usize::MAX),
            (Scope::Below(own), Host::Name(name)) => name.is_below(own).then_some(own.0.len()),
            (Scope::AnyName, Host::Name(_)) => Some(0),
            (Scope::Network(own), Host::Address(address)) => {
                own.contains(address).then_some(own.prefix_len().into())
            }
            _ => None,
        }
    }
}

impl FromStr for Destination {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let trimmed = text.trim();
        let scope = if trimmed == "*" {
            Some(Scope::AnyName)
        } else if let Some(parent) = trimmed.strip_prefix("*.") {
            Name::parse(parent).map(Scope::Below)
        } else if let Ok(network) = trimmed.parse() {
            Some(Scope::Network(canonical(network)))
        } else {
            Host::parse(trimmed.as_bytes()).ok().map(|host| match host {
                Host::Name(name) => Scope::Exactly(name),
                Host::Address(address) => Scope::Network(address.into()),
            })
        };
        scope.map(Self).ok_or_else(|| RuleError::Destination(text.into()))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Scope::Exactly(name) => formatter.write_str(name.as_str()),
            Scope::Below(name) => write!(formatter, "*.{}", name.as_str()),
            Scope::AnyName => formatter.write_str("*"),
            Scope::Network(network) => network.fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_host_has_one_spelling() {
        for (text, expected) in [
            ("API.Example.com.", "api.example.com"),
            ("_srv.1password.com", "_srv.1password.com"),
            ("xn--bcher-kva.example", "xn--bcher-kva.example"),
            ("10.0.0.1.example", "10.0.0.1.example"),
            ("[::FFFF:10.0.0.1]", "10.0.0.1"),
            ("2001:db8:0::1", "2001:db8::1"),
        ] {
            assert_eq!(Host::parse(text.as_bytes()).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn odd_text_and_numbers_are_no_hosts() {
        let (long_label, long_name) = ("a".repeat(64), "a.".repeat(127) + "a");
        for text in [
            "",
            ".",
            "a..b",
            ".a",
            "a.b..",
            "-a.b",
            "a b",
            "a\0.b",
            "a.b\n",
            "a/b",
            "a:80",
            "*.a",
            "bücher.example",
            "a\\.b",
            "0x7f.1",
            "2130706433",
            "0x7F000001",
            "127.1",
            "0177.0.0.1",
            "127.0.0.1.",
            "a.0x",
            "[10.0.0.1]",
            "fe80::1%eth0",
            &long_label,
            &long_name,
        ] {
            assert_eq!(Host::parse(text.as_bytes()), Err(Reason::BadHost), "{text:?}");
        }
        for text in ["", "*.", "*a.b", "a.*.b", "*.*.b", "*.1", "10.0.0.0/33", "http://a.b"] {
            assert!(text.parse::<Destination>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn destinations_match() {
        for (destination, host, matches) in [
            ("Example.com.", "example.COM", true),
            ("example.com", "a.example.com", false),
            ("*.example.com", "a.example.com", true),
            ("*.example.com", "a.b.example.com", true),
            ("*.example.com", "example.com", false),
            ("*.example.com", "badexample.com", false),
            ("*.example.com", "a.example.com.other", false),
            ("*", "anything", true),
            ("*", "192.0.2.1", false),
            ("0.0.0.0/0", "example.com", false),
            ("192.0.2.9/24", "::ffff:192.0.2.1", true),
            ("::ffff:192.0.2.0/120", "192.0.2.1", true),
            ("192.0.2.1", "192.0.2.2", false),
            ("::/0", "192.0.2.1", false),
        ] {
            let destination: Destination = destination.parse().unwrap();
            let closeness = destination.closeness(&Endpoint::fake(host, 1).host);
            assert_eq!(closeness.is_some(), matches, "{destination} {host}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..Default::default() })]

        #[test]
        fn a_url_parser_reads_a_name_as_the_same_name(text in "[0179aFgxX._-]{1,9}") {
            if let Some(name) = Name::parse(&text) {
                let parsed = url::Host::parse(name.as_str());
                prop_assert_eq!(parsed, Ok(url::Host::Domain(name.0)));
            }
        }
    }
}
