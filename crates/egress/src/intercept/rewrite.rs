//! Decides on one request, and turns its head into the one that the server gets.

use hyper::header::{
    ACCEPT_ENCODING, CONNECTION, HOST, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING,
    UPGRADE,
};
use hyper::http::request::Parts;
use hyper::{Uri, Version};

use crate::Reason;
use crate::http::{check_addressee, is_websocket};
use crate::rules::{Attempt, Endpoint, Route};

/// Frameworks take the method from these, so the rule must allow their values too.
const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];
/// Servers take the host or the path from these, in place of those that were checked.
const DETOURS: [&str; 9] = [
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-server",
    "x-host",
    "x-http-host-override",
    "x-forwarded-prefix",
    "x-original-uri",
    "x-original-url",
    "x-rewrite-url",
];
/// They concern one hop alone.
const HOP_BY_HOP: [&str; 7] =
    ["connection", "http2-settings", "keep-alive", "proxy-connection", "te", "trailer", "upgrade"];

/// Returns whether the request asks for a WebSocket.
pub(super) fn prepare(
    head: &mut Parts,
    endpoint: &Endpoint,
    route: &Route,
    is_encrypted: bool,
) -> Result<bool, Reason> {
    let Parts { method, uri, version, headers, .. } = head;
    let hosts = values(headers, HOST.as_str());
    let is_http_10 = *version == Version::HTTP_10;
    check_addressee(endpoint, method.as_str(), &uri.to_string(), &hosts, is_http_10)?;
    let is_chunked = match values(headers, TRANSFER_ENCODING.as_str())[..] {
        [] => false,
        [coding] if coding.eq_ignore_ascii_case(b"chunked") => true,
        _ => return Err(Reason::BadHttp("the body's length is unclear")),
    };
    let overrides = METHOD_OVERRIDES.iter().flat_map(|name| values(headers, name));
    let overrides = overrides.map(|value| String::from_utf8_lossy(value).to_ascii_uppercase());
    let methods: Vec<_> = [method.to_string()].into_iter().chain(overrides).collect();
    let (grant, path) =
        route.permit(&Attempt { methods: &methods, path: uri.path(), is_encrypted })?;

    let target = uri.query().map_or_else(|| path.clone(), |query| format!("{path}?{query}"));
    *uri = Uri::try_from(target).map_err(|_| Reason::BadHttp("the target is too long"))?;
    let wants_websocket = matches!(values(headers, "upgrade")[..], [one] if is_websocket(one));
    let closes = is_http_10 || connection_options(headers).any(|option| option == "close");
    *version = Version::HTTP_11;

    // Before anything is set, or `Connection: authorization` would have it dropped.
    remove_hop_by_hop(headers);
    let replaced = grant.headers.iter().map(|(name, _)| name.as_str());
    DETOURS.into_iter().chain(replaced).for_each(|name| remove(headers, name));
    let mut set = |name, value| headers.insert(name, HeaderValue::from_static(value));
    if wants_websocket {
        set(CONNECTION, "Upgrade");
        set(UPGRADE, "websocket");
    } else if closes {
        set(CONNECTION, "close");
    }
    if is_chunked {
        set(TRANSFER_ENCODING, "chunked");
    }
    if !grant.secrets.is_empty() {
        // An echoed secret could not be found in a compressed reply.
        set(ACCEPT_ENCODING, "identity");
    }
    if !headers.contains_key(HOST) {
        headers.insert(HOST, endpoint.to_string().try_into().map_err(|_| Reason::BadHost)?);
    }
    for (name, value) in &grant.headers {
        headers.insert(name, value.clone());
    }
    Ok(wants_websocket)
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<_> = connection_options(headers).filter(|name| name != "host").collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

fn connection_options(headers: &HeaderMap) -> impl Iterator<Item = String> {
    let lists = headers.get_all(CONNECTION).into_iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(|option| option.trim().to_ascii_lowercase())
}

/// CGI and its heirs read `X_Key` as `X-Key`.
fn is_spelling_of(name: &HeaderName, wanted: &str) -> bool {
    let dashed = |byte| if byte == b'_' { b'-' } else { byte };
    name.as_str().bytes().map(dashed).eq(wanted.bytes().map(dashed))
}

fn values<'a>(headers: &'a HeaderMap, wanted: &str) -> Vec<&'a [u8]> {
    let named = headers.iter().filter(|(name, _)| is_spelling_of(name, wanted));
    named.map(|(_, value)| value.as_bytes()).collect()
}

fn remove(headers: &mut HeaderMap, wanted: &str) {
    while let Some(name) = headers.keys().find(|name| is_spelling_of(name, wanted)).cloned() {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::Policy;
    use crate::{Header, Rule, Rules, Secret};

    /// The target and the sorted headers that the server gets.
    fn prepared(method: &str, target: &str, headers: &[(&str, &str)]) -> Result<String, Reason> {
        let secret = Some(Secret::new("real"));
        let rule = Rule {
            methods: vec!["GET".into(), "POST".into()],
            path_prefixes: vec!["/v1".into()],
            headers: vec![Header { name: "X-Key".into(), prefix: String::new(), secret }],
            ..Rule::to("a.test".parse().unwrap())
        };
        let endpoint = Endpoint::fake("a.test", 443);
        let policy = Policy::new(Rules { rules: vec![rule], ..Rules::default() }).unwrap();
        let request = hyper::Request::builder().method(method).uri(target).header("host", "a.test");
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let (mut head, ()) = request.body(()).unwrap().into_parts();
        prepare(&mut head, &endpoint, &policy.route(&endpoint).unwrap(), true)?;
        let lines =
            head.headers.iter().map(|(name, value)| format!("{name}={}", value.to_str().unwrap()));
        let mut lines: Vec<_> = lines.collect();
        lines.sort();
        Ok(format!("{} {}", head.uri, lines.join(" ")))
    }

    #[test]
    fn the_server_gets_what_was_checked_and_no_header_around_it() {
        let headers = [
            ("x-key", "own"),
            ("X-KEY", "again"),
            ("x_key", "cgi"),
            ("accept-encoding", "gzip"),
            ("connection", "x-key, Host, x-hop, upgrade"),
            ("x-hop", "1"),
            ("upgrade", "h2c"),
            ("x-original-url", "/admin"),
            ("X_Forwarded_Host", "b.test"),
            ("x-kept", "1"),
        ];
        assert_eq!(
            prepared("GET", "https://a.test/x/../v1//%61?q=/../%2f", &headers).unwrap(),
            "/v1/a?q=/../%2f accept-encoding=identity host=a.test x-kept=1 x-key=real"
        );
        let upgraded = prepared("GET", "/v1", &[("upgrade", "WebSocket")]).unwrap();
        assert!(
            upgraded.contains("connection=Upgrade host=a.test upgrade=websocket"),
            "{upgraded}"
        );
    }

    #[test]
    fn an_override_is_a_method_too() {
        assert!(prepared("POST", "/v1", &[("X-HTTP-Method-Override", "get")]).is_ok());
        for name in ["X-HTTP-Method-Override", "x_http_method", "X-Method-Override"] {
            let refused = prepared("POST", "/v1", &[(name, "delete")]);
            assert_eq!(refused, Err(Reason::MethodNotListed("DELETE".into())));
        }
    }
}
