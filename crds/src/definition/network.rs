//! What an egress rule may hold. `rules` checks the same again, and what needs Unicode's tables.

use super::fields::{between, key_of_object, text};
use super::{Schema, field, require};
use crate::bounds::{self, MAX_HEADER_BYTES, MAX_RULE_ITEMS, MAX_RULES, RESERVED_HEADERS};

/// Letters outside ASCII are for international names.
const HOST: &str =
    r"^([*]|([*][.])?(([\w-]|[^\x00-\x7f]){1,63}[.])*([\w-]|[^\x00-\x7f]){1,63}[.]?)$";
/// Resolvers take a name whose last label is a number for an address.
const ENDS_IN_A_NUMBER: &str = r"(^|[.])([0-9]+|0[xX][0-9A-Fa-f]*)[.]?$";
const PATH_PREFIX: &str = r"^/([-\w/.~!$&\x27()+,=:@]|%[0-9A-Fa-f]{2})*$";
const ODD_SEGMENT: &str = r"(?i)(/|%2f)((/|%2f)|([.]|%2e){1,2}(/|%2f|$))|%(25|3b|5c|7f|[01])";
const HEADER_NAME: &str = r"^[-\w!#$%&'*+.^`|~]+$";
const ONE_LINE: &str = r"^\P{Cc}*$";

pub(super) fn constrain(network: &mut Schema) {
    reaches(field(network, "egress"));
    let rule = field(network, "egress.*");
    for name in ["headers", "basicAuth"] {
        require(
            rule,
            &format!("!has(self.{name}) || (has(self.host) && self.host != '*')"),
            Some(name),
            "needs a host other than *, whose certificate the proxy can check",
        );
    }
    require(
        rule,
        "!has(self.basicAuth) || !has(self.headers) || \
         self.headers.all(h, h.name.lowerAscii() != 'authorization')",
        Some("basicAuth"),
        "cannot be set together with an Authorization header",
    );
    text(rule, "basicAuth.username", 253, r"^[^:\p{Cc}]*$");
    key_of_object(field(rule, "basicAuth.passwordSecretKeyRef"));
    headers(field(rule, "headers"));
}

fn headers(headers: &mut Schema) {
    headers.max_items = Some(MAX_RULE_ITEMS as i64);
    require(
        headers,
        "self.all(a, self.exists_one(b, a.name.lowerAscii() == b.name.lowerAscii()))",
        None,
        "each header may be set once",
    );
    let header = field(headers, "*");
    require(
        header,
        "has(self.value) != has(self.secretKeyRef)",
        Some("secretKeyRef"),
        "set exactly one of value and secretKeyRef",
    );
    text(header, "name", 64, HEADER_NAME);
    require(
        field(header, "name"),
        &format!("!(self.lowerAscii() in {RESERVED_HEADERS:?})"),
        None,
        "frames the request or steers its connection, so no rule may set it",
    );
    text(header, "prefix", 253, ONE_LINE);
    text(header, "value", MAX_HEADER_BYTES as i64, r"^\P{Cc}*\s*$");
    key_of_object(field(header, "secretKeyRef"));
}

/// A list of destinations, in a run or a policy.
pub(super) fn reaches(list: &mut Schema) {
    list.max_items = Some(MAX_RULES as i64);
    let rule = field(list, "*");
    require(
        rule,
        "has(self.host) != has(self.cidr)",
        Some("host"),
        "set exactly one of host and cidr",
    );
    host(field(rule, "host"));
    cidr(field(rule, "cidr"));
    for name in ["ports", "methods", "pathPrefixes"] {
        field(rule, name).min_items = Some(1);
        field(rule, name).max_items = Some(MAX_RULE_ITEMS as i64);
    }
    for name in ["methods", "pathPrefixes"] {
        let has_host = format!("!has(self.{name}) || !has(self.cidr)");
        require(rule, &has_host, Some(name), "needs a host, not a cidr");
    }
    between(field(rule, "ports.*"), bounds::PORT);
    text(rule, "methods.*", 32, "^[A-Za-z-]+$");

    let prefix = field(rule, "pathPrefixes.*");
    prefix.max_length = Some(256);
    require(
        prefix,
        &format!("self.matches(r'{PATH_PREFIX}') && !self.matches(r'{ODD_SEGMENT}')"),
        None,
        "must be the start of a URL's path, such as /v1/, with no wildcard, no query and no empty, \
         . or .. segment; percent-encode other characters",
    );
}

fn host(host: &mut Schema) {
    host.max_length = Some(256);
    let is_address = format!("(isIP(self) || isCIDR(self) || self.matches(r'{ENDS_IN_A_NUMBER}'))");
    let is_pasted = "self.matches('[:/]')";
    require(
        host,
        &format!("!{is_address}"),
        None,
        "is an address; write it as a cidr, such as cidr: 203.0.113.7",
    );
    require(
        host,
        &format!("!{is_pasted} || {is_address}"),
        None,
        "must be a name alone, such as api.example.com, with no https://. A port goes in ports, \
         and a path in pathPrefixes",
    );
    require(
        host,
        &format!("self.matches(r'{HOST}') || {is_pasted}"),
        None,
        "must be a name, such as api.example.com. A wildcard is the whole first label, as in \
         *.example.com",
    );
}

pub(super) fn cidr(cidr: &mut Schema) {
    cidr.max_length = Some(64);
    require(
        cidr,
        "isIP(self) || (isCIDR(self) && cidr(self) == cidr(self).masked())",
        None,
        "must be an address, or a CIDR with no bits past its prefix, such as 203.0.113.0/24",
    );
}
