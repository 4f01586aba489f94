//! What every HTTP request must meet, whether it is relayed or intercepted.

use hyper::Uri;
use hyper::http::uri::Authority;

use crate::Reason;
use crate::audit::inert;
use crate::rules::{Endpoint, Host};

/// The most bytes in a request's line and headers.
pub(crate) const MAX_HEAD: usize = 64 << 10;
pub(crate) const MAX_HEADERS: usize = 100;

/// Checks that a request is for `endpoint` wherever it names a host. `hosts` are its Host headers.
pub(crate) fn check_addressee(
    endpoint: &Endpoint,
    method: &str,
    target: &str,
    hosts: &[&[u8]],
    is_http_10: bool,
) -> Result<(), Reason> {
    if method.eq_ignore_ascii_case("CONNECT") {
        return Err(Reason::Tunnel);
    }
    if !target.starts_with('/') && target != "*" {
        let uri = target.parse::<Uri>().ok().filter(|uri| uri.scheme().is_some());
        let authority = uri.as_ref().and_then(Uri::authority);
        let authority = authority.ok_or(Reason::BadHttp("the target is not a path or a URL"))?;
        check_authority(endpoint, authority.as_str().as_bytes())?;
    }
    match hosts {
        [host] => check_authority(endpoint, host),
        [] if is_http_10 => Ok(()),
        _ => Err(Reason::BadHttp("a request has exactly one Host header")),
    }
}

fn check_authority(endpoint: &Endpoint, text: &[u8]) -> Result<(), Reason> {
    let agrees = Authority::try_from(text).is_ok_and(|authority| {
        // Comparing what follows the host also rules out a user name before it.
        let rest = authority.as_str().strip_prefix(authority.host());
        rest.is_some_and(|rest| rest.is_empty() || rest == format!(":{}", endpoint.port))
            && Host::parse(authority.host().as_bytes()).as_ref() == Ok(&endpoint.host)
    });
    if agrees { Ok(()) } else { Err(Reason::WrongHost(inert(text))) }
}

/// The one upgrade that is passed on. After any other, such as h2c, requests could not be read.
pub(crate) fn is_websocket(upgrade: &[u8]) -> bool {
    upgrade.eq_ignore_ascii_case(b"websocket")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(endpoint: &str, target: &str, host: &str) -> bool {
        let endpoint = Endpoint::fake(endpoint, 8080);
        check_addressee(&endpoint, "GET", target, &[host.as_bytes()], false).is_ok()
    }

    #[test]
    fn the_host_header_names_the_endpoint() {
        for host in ["a.test", "A.Test", "a.test.", "a.test:8080", "a.test.:8080"] {
            assert!(check("a.test", "/", host), "{host}");
        }
        for host in [
            "",
            "b.test",
            "a.test:80",
            "a.test:",
            "a.test:+8080",
            "a.test:8080x",
            "a.test.b.test",
            "b.test@a.test",
            "a.test@a.test",
            "a.test@b.test",
            "a.test,b.test",
            "a.test b.test",
            "a.test/",
            "[a.test]",
            "a%2etest",
        ] {
            assert!(!check("a.test", "/", host), "{host}");
        }
        assert!(check("2001:db8::1", "/", "[2001:DB8:0::1]:8080"));
        assert!(check("192.0.2.1", "/", "192.0.2.1"));
        assert!(!check("192.0.2.1", "/", "a.test"));
    }

    #[test]
    fn so_does_an_absolute_target() {
        for target in ["*", "//b.test/", "http://a.test/x", "HTTPS://A.test:8080?b.test"] {
            assert!(check("a.test", target, "a.test"), "{target}");
        }
        for target in [
            "http://b.test/",
            "http://a.test@b.test/",
            "http://a.test:81/",
            "b.test:80",
            "a.test",
            "@b.test/",
            "http:b.test",
            "http:///b.test",
            "http://a.test\\@b.test/",
        ] {
            assert!(!check("a.test", target, "a.test"), "{target}");
        }
    }

    #[test]
    fn only_http_10_may_leave_the_host_out_and_none_may_tunnel() {
        let endpoint = Endpoint::fake("a.test", 80);
        let host: &[u8] = b"a.test";
        assert!(check_addressee(&endpoint, "GET", "/", &[], true).is_ok());
        assert!(check_addressee(&endpoint, "GET", "/", &[], false).is_err());
        assert!(check_addressee(&endpoint, "GET", "/", &[host, host], true).is_err());
        let tunnel = check_addressee(&endpoint, "Connect", "a.test:80", &[host], false);
        assert_eq!(tunnel, Err(Reason::Tunnel));
    }
}
