//! `--allow`: from its value to a rule, and from a denial back to the value. No I/O.

use std::net::IpAddr;

use sandboxrun_crds::{Destination, EgressEntry, EgressRuleSpec, Reach, bounds};
use sandboxrun_rules::destination;

const FORM: &str = "expected HOST[:PORT], such as pypi.org, '*.example.com' or 203.0.113.0/24:5432";

/// `HOST[:PORT[,PORT]...]`. Before a port, an IPv6 address or CIDR stands in brackets.
pub fn rule(text: &str) -> Result<EgressRuleSpec, String> {
    let (target, ports) = match text.strip_prefix('[') {
        Some(rest) => match rest.split_once(']').ok_or(FORM)? {
            (target, "") => (target, None),
            (target, after) => (target, Some(after.strip_prefix(':').ok_or(FORM)?)),
        },
        None => match text.split_once(':') {
            Some((target, ports)) if !ports.contains(':') => (target, Some(ports)),
            _ => (text, None),
        },
    };
    if text.contains("://") || (target.contains('/') && !target.ends_with(char::is_numeric)) {
        return Err(format!("{FORM}, with no https:// or path"));
    }
    let port = |text: &str| text.parse::<u16>().ok().filter(|port| *port != 0).map(i64::from);
    let ports = ports.map(|list| list.split(',').map(port).collect::<Option<_>>());
    let ports = ports.map(|ports| ports.ok_or("a port is from 1 to 65535")).transpose()?;
    let reach = match destination(target)? {
        Destination::Host(host) => Reach { host: Some(host), ports, ..Reach::default() },
        Destination::Cidr(cidr) => {
            Reach { cidr: Some(cidr.to_string()), ports, ..Reach::default() }
        }
    };
    Ok(EgressRuleSpec { reach, ..EgressRuleSpec::default() })
}

/// The value that allows what `entry` asked for, ready to be pasted into a shell.
///
/// The program chose the host. One that is more than a plain name or address gets no advice.
pub fn value_for(entry: &EgressEntry) -> Option<String> {
    let port = entry.port.filter(|port| !bounds::DEFAULT_PORTS.contains(port));
    let host = match (entry.host.parse(), destination(&entry.host).ok()?) {
        (Ok(IpAddr::V6(address)), _) => {
            return Some(port.map_or(address.to_string(), |port| format!("'[{address}]:{port}'")));
        }
        (Ok(IpAddr::V4(address)), _) => address.to_string(),
        (_, Destination::Host(name)) if !name.starts_with('*') => name,
        _ => return None,
    };
    Some(port.map_or(host.clone(), |port| format!("{host}:{port}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_becomes_a_rule() {
        for (value, expected) in [
            ("PyPI.org.", json!({"host": "pypi.org"})),
            ("*.a.org:22,8443", json!({"host": "*.a.org", "ports": [22, 8443]})),
            ("203.0.113.7:5432", json!({"cidr": "203.0.113.7/32", "ports": [5432]})),
            ("203.0.113.0/24", json!({"cidr": "203.0.113.0/24"})),
            ("2001:db8::1", json!({"cidr": "2001:db8::1/128"})),
            ("[2001:db8::/32]:53", json!({"cidr": "2001:db8::/32", "ports": [53]})),
        ] {
            assert_eq!(json!(rule(value).unwrap()), expected);
        }
        for (value, hint) in [
            ("https://a.org", "no https://"),
            ("a.org/simple", "or path"),
            ("a.org:0", "1 to 65535"),
            ("a.org:", "1 to 65535"),
            ("[::1]80", "HOST[:PORT]"),
            ("a*.org", "wildcard"),
            ("", "must be a name"),
        ] {
            assert!(rule(value).unwrap_err().contains(hint), "{value}");
        }
    }

    #[test]
    fn advice_allows_one_host_and_is_safe_to_paste() {
        for (host, port, expected) in [
            ("pypi.org", None, Some("pypi.org")),
            ("pypi.org", Some(443), Some("pypi.org")),
            ("203.0.113.7", Some(22), Some("203.0.113.7:22")),
            ("2001:db8::1", Some(22), Some("'[2001:db8::1]:22'")),
            ("*", None, None),
            ("0.0.0.0/0", None, None),
            ("--keep", None, None),
            ("a.org;id", None, None),
            ("$(id).org", None, None),
        ] {
            let entry = EgressEntry { host: host.to_owned(), port, ..EgressEntry::default() };
            assert_eq!(value_for(&entry).as_deref(), expected);
        }
    }
}
