//! From egress rules as users write them to their normal form.

mod destination;
mod headers;
#[cfg(test)]
mod tests;

use percent_encoding::percent_decode_str;
use sandboxrun_crds::bounds::{self, MAX_RULE_ITEMS, MAX_RULES};
use sandboxrun_crds::{Destination, EgressRule, EgressRuleSpec, Network, NetworkSpec, Reach};

use crate::field::each;
use crate::refusal::{SpecError, wrong};
pub use destination::destination;
pub(crate) use destination::{cidr, is_private};
pub use headers::header_secret;
pub(crate) use headers::secret_line;

/// The rules of `spec`, with no allowance yet.
pub(crate) fn read(field: &str, spec: &NetworkSpec) -> Result<Network, SpecError> {
    let egress = each(&format!("{field}.egress"), &spec.egress, MAX_RULES, rule)?;
    Ok(Network { egress, ..Network::default() })
}

fn rule(field: &str, spec: &EgressRuleSpec) -> Result<EgressRule, SpecError> {
    let reach = reach(field, &spec.reach)?;
    let headers = headers::read(field, spec)?;
    let named = matches!(&reach.destination, Destination::Host(host) if host != "*");
    if !named && !headers.is_empty() {
        let name = if spec.headers.is_empty() { "basicAuth" } else { "headers" };
        let problem = "needs a host other than *, whose certificate the proxy can check";
        return Err(wrong(&format!("{field}.{name}"), problem));
    }
    Ok(EgressRule { headers, allow_plain_http: spec.allow_plain_http, ..reach })
}

/// A rule with no headers.
pub(crate) fn reach(field: &str, spec: &Reach) -> Result<EgressRule, SpecError> {
    let child = |name| format!("{field}.{name}");
    let destination = match (&spec.host, &spec.cidr) {
        (Some(host), None) => {
            Destination::Host(destination::host(host).map_err(|why| wrong(&child("host"), why))?)
        }
        (None, Some(_)) if spec.methods.is_some() || spec.path_prefixes.is_some() => {
            let name = if spec.methods.is_some() { "methods" } else { "pathPrefixes" };
            return Err(wrong(&child(name), "needs a host, not a cidr"));
        }
        (None, Some(text)) => {
            Destination::Cidr(cidr(text).map_err(|why| wrong(&child("cidr"), why))?)
        }
        _ => return Err(wrong(&child("host"), "set exactly one of host and cidr")),
    };
    Ok(EgressRule {
        destination,
        ports: set(&child("ports"), &spec.ports, port)?.unwrap_or(bounds::DEFAULT_PORTS.into()),
        methods: set(&child("methods"), &spec.methods, |text| method(text))?.unwrap_or_default(),
        path_prefixes: set(&child("pathPrefixes"), &spec.path_prefixes, |text| path_prefix(text))?
            .unwrap_or_default(),
        headers: Vec::new(),
        allow_plain_http: false,
    })
}

/// Sorted, each once. An empty list could mean all or none, so it is refused.
fn set<T, U: Ord>(
    field: &str,
    given: &Option<Vec<T>>,
    read: impl Fn(&T) -> Result<U, &'static str>,
) -> Result<Option<Vec<U>>, SpecError> {
    let Some(given) = given else { return Ok(None) };
    if given.is_empty() {
        return Err(wrong(field, "cannot be empty; leave it out for the default"));
    }
    let mut entries = each(field, given, MAX_RULE_ITEMS, |field, entry| {
        read(entry).map_err(|why| wrong(field, why))
    })?;
    entries.sort();
    entries.dedup();
    Ok(Some(entries))
}

fn port(given: &i64) -> Result<u16, &'static str> {
    u16::try_from(*given).ok().filter(|port| *port != 0).ok_or("must be from 1 to 65535")
}

fn method(given: &str) -> Result<String, &'static str> {
    if given.is_empty() || !given.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-') {
        return Err("must be one HTTP method, such as GET");
    }
    Ok(given.to_ascii_uppercase())
}

/// Only a path that every server reads in one way can be compared with another.
fn path_prefix(given: &str) -> Result<String, &'static str> {
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b"/-._~!$&'()+,=:@%".contains(&b);
    if !given.starts_with('/') || !given.bytes().all(allowed) {
        return Err("must be the start of a URL's path, such as /v1/, with no wildcard or query; \
                    percent-encode other characters");
    }
    let mut escapes = given.split('%').skip(1).map(|rest| rest.as_bytes().first_chunk::<2>());
    if !escapes.all(|digits| digits.is_some_and(|d| d.iter().all(u8::is_ascii_hexdigit))) {
        return Err("has a % that two hexadecimal digits do not follow");
    }
    let decoded: Vec<u8> = percent_decode_str(given).collect();
    let segments = decoded.strip_suffix(b"/").unwrap_or(&decoded).split(|b| *b == b'/');
    if segments.skip(1).any(|segment| matches!(segment, b"" | b"." | b".."))
        || decoded.iter().any(|b| b.is_ascii_control() || b"\\%;".contains(b))
    {
        return Err("cannot have an empty, . or .. segment, nor an encoded %, ;, backslash or \
                    control character");
    }
    Ok(given.to_owned())
}
