//! The headers that the proxy sets.

use sandboxrun_crds::bounds::{MAX_HEADER_BYTES, MAX_RULE_ITEMS, RESERVED_HEADERS};
use sandboxrun_crds::{
    EgressRuleSpec, Header, HeaderSpec, HeaderValue, Hidden, SecretKey, SecretValue,
};

use crate::field::each;
use crate::refusal::{SpecError, wrong};

/// The `headers` and `basicAuth` of the rule at `field`.
pub(super) fn read(field: &str, rule: &EgressRuleSpec) -> Result<Vec<Header>, SpecError> {
    let mut headers = each(&format!("{field}.headers"), &rule.headers, MAX_RULE_ITEMS, header)?;
    if let Some(auth) = &rule.basic_auth {
        if auth.username.contains(|c: char| c == ':' || c.is_control()) {
            let problem = "cannot hold a colon or a control character";
            return Err(wrong(&format!("{field}.basicAuth.username"), problem));
        }
        let (username, password) = (auth.username.clone(), secret(&auth.password_secret_key_ref));
        let value = HeaderValue::Basic { username, password };
        headers.push(Header { name: "authorization".to_owned(), value });
    }
    for (index, Header { name, .. }) in headers.iter().enumerate() {
        if headers[index + 1..].iter().any(|later| later.name == *name) {
            let problem = "is set again by a later header, or by basicAuth";
            return Err(wrong(&format!("{field}.headers[{index}].name"), problem));
        }
    }
    Ok(headers)
}

fn header(field: &str, spec: &HeaderSpec) -> Result<Header, SpecError> {
    let refuse = |name, problem| Err(wrong(&format!("{field}.{name}"), problem));
    let name = spec.name.to_ascii_lowercase();
    let is_token = |b: u8| b.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&b);
    if name.is_empty() || !name.bytes().all(is_token) {
        return refuse("name", "must be a header's name, such as Authorization, with no colon");
    }
    if RESERVED_HEADERS.contains(&name.as_str()) {
        return refuse(
            "name",
            "frames the request or steers its connection, so no rule may set it",
        );
    }
    let prefix = spec.prefix.clone().unwrap_or_default();
    if prefix.contains(char::is_control) {
        return refuse("prefix", "cannot hold a line break or another control character");
    }
    let value = match (&spec.value, &spec.secret_key_ref) {
        (None, Some(key)) => HeaderValue::Secret { prefix, secret: secret(key) },
        (Some(text), None) if text.trim().contains(char::is_control) => {
            return refuse("value", "cannot hold a line break or another control character");
        }
        (Some(text), None) => HeaderValue::Literal(prefix + text.trim()),
        _ => return refuse("secretKeyRef", "set exactly one of value and secretKeyRef"),
    };
    Ok(Header { name, value })
}

fn secret(key: &SecretKey) -> SecretValue {
    SecretValue { from: key.clone(), fetched: None }
}

/// A Secret's value as a header or password takes it. The error never quotes the value.
pub fn header_secret(bytes: &[u8]) -> Result<Hidden, &'static str> {
    secret_line(bytes).map(|text| Hidden(text.to_owned()))
}

/// Without the byte-order mark, line end or blanks that `echo` and editors put around a token.
pub(crate) fn secret_line(bytes: &[u8]) -> Result<&str, &'static str> {
    let text = str::from_utf8(bytes).map_err(|_| "is not UTF-8 text")?;
    match text.trim_start_matches('\u{feff}').trim_ascii() {
        "" => Err("is empty"),
        text if text.len() > MAX_HEADER_BYTES => Err("is longer than the 8 KiB of a header"),
        text if text.contains(char::is_control) => {
            Err("holds a line break or another control character")
        }
        text => Ok(text),
    }
}
