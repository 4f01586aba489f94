//! Reads plain HTTP requests just enough to know whom each is for, and where the next begins.
//!
//! Whatever two servers could frame differently is refused, or written anew.

use crate::Reason;
use crate::http::{MAX_HEADERS, check_addressee, is_websocket};
use crate::rules::Endpoint;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Head {
    /// What goes to the server in its place. Its first line starts with the same bytes.
    pub text: Vec<u8>,
    pub body: Body,
    pub asks_for_websocket: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Body {
    Sized(u64),
    Chunked,
}

/// A value and how many bytes it took, or `None` if more are needed.
pub(super) type Parsed<T> = Result<Option<(T, usize)>, Reason>;

pub(super) fn head(bytes: &[u8], endpoint: &Endpoint) -> Parsed<Head> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let length = match request.parse(bytes) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) => return Ok(None),
        Err(httparse::Error::Version) => return Err(Reason::BadHttp("another version, or none")),
        Err(httparse::Error::TooManyHeaders) => return Err(Reason::BadHttp("over 100 headers")),
        Err(_) => return Err(Reason::BadHttp("a malformed request line or header")),
    };
    let (method, target) = (request.method.unwrap_or_default(), request.path.unwrap_or_default());
    let minor = request.version.unwrap_or_default();
    let values = |name: &str| -> Vec<&[u8]> {
        let named = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| header.value).collect()
    };
    check_addressee(endpoint, method, target, &values("host"), minor == 0)?;
    let body = match (&values("content-length")[..], &values("transfer-encoding")[..]) {
        ([], []) => Some(Body::Sized(0)),
        ([digits], []) => number(digits, 10).map(Body::Sized),
        ([], [coding]) if minor == 1 && coding.eq_ignore_ascii_case(b"chunked") => {
            Some(Body::Chunked)
        }
        _ => None,
    };
    let body = body.ok_or(Reason::BadHttp("the body's length is unclear"))?;
    let asks_for_websocket = matches!(values("upgrade")[..], [upgrade] if is_websocket(upgrade));

    let blank = bytes.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    let mut text = bytes[..blank].to_vec();
    text.extend(format!("{method} {target} HTTP/1.{minor}\r\n").as_bytes());
    for header in request.headers.iter() {
        if asks_for_websocket || !header.name.eq_ignore_ascii_case("upgrade") {
            text.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
    }
    text.extend(b"\r\n");
    Ok(Some((Head { text, body, asks_for_websocket }, length)))
}

const BAD_CHUNK: Reason = Reason::BadHttp("a malformed chunk");

pub(super) fn chunk_size(bytes: &[u8]) -> Parsed<u64> {
    let Some((line, length)) = line(bytes)? else { return Ok(None) };
    let digits = line.split(|byte| *byte == b';').next().unwrap_or(line);
    // A quoted extension that is left open would take in the line's end.
    let size = number(digits, 16).filter(|_| !line.contains(&b'"'));
    Ok(Some((size.ok_or(BAD_CHUNK)?, length)))
}

pub(super) fn chunk_end(bytes: &[u8]) -> Parsed<()> {
    match bytes {
        [] | [b'\r'] => Ok(None),
        [b'\r', b'\n', ..] => Ok(Some(((), 2))),
        _ => Err(BAD_CHUNK),
    }
}

/// Whether it is the empty line that ends the request.
pub(super) fn trailer(bytes: &[u8]) -> Parsed<bool> {
    let Some((line, length)) = line(bytes)? else { return Ok(None) };
    let name = line.iter().position(|byte| *byte == b':').map(|colon| &line[..colon]);
    let name = name.and_then(|name| hyper::header::HeaderName::from_bytes(name).ok());
    if line.is_empty() || name.is_some_and(|name| name != "host") {
        Ok(Some((line.is_empty(), length)))
    } else {
        Err(Reason::BadHttp("a malformed trailer"))
    }
}

/// Whether these bytes start a client's WebSocket frame. No request can: the mask bit is not ASCII.
///
/// So a server that declined the upgrade finds no further request after them.
pub(super) fn is_frame(bytes: &[u8]) -> Parsed<bool> {
    Ok(match bytes {
        [first, second, ..] => {
            let has_opcode = matches!(first & 0xbf, 1 | 2 | 0x81 | 0x82 | 0x88..=0x8a);
            Some((has_opcode && second & 0x80 != 0, 0))
        }
        _ => None,
    })
}

/// A line that ends in CRLF, and has no other control character.
fn line(bytes: &[u8]) -> Parsed<&[u8]> {
    let Some(end) = bytes.iter().position(|byte| byte.is_ascii_control() && *byte != b'\t') else {
        return Ok(None);
    };
    Ok(chunk_end(&bytes[end..])?.map(|((), length)| (&bytes[..end], end + length)))
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let digits = str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?;
    // A server with narrower numbers must not see a small one.
    u64::from_str_radix(digits, radix).ok().filter(|number| *number < 1 << 48)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse(text: &str) -> Parsed<Head> {
        head(text.as_bytes(), &Endpoint::fake("a.test", 80))
    }

    fn with(headers: &str) -> Result<Head, Reason> {
        parse(&format!("POST / HTTP/1.1\r\nHost: a.test\r\n{headers}\r\n\r\n"))
            .map(|all| all.unwrap().0)
    }

    #[test]
    fn a_head_is_written_anew_without_other_upgrades() {
        let text = "\r\nget /a HTTP/1.1\nhOsT:a.test \nUpgrade: h2c\nX: 1\n\nrest";
        let (head, length) = parse(text).unwrap().unwrap();
        assert_eq!(head.text, b"\r\nget /a HTTP/1.1\r\nhOsT: a.test\r\nX: 1\r\n\r\n");
        assert_eq!((&text[length..], head.asks_for_websocket), ("rest", false));
        assert!(with("Upgrade: WebSocket").unwrap().asks_for_websocket);
        assert!(!with("Upgrade: websocket, h2c").unwrap().asks_for_websocket);
    }

    #[test]
    fn a_body_has_one_clear_length() {
        assert_eq!(with("Content-Length: 12").unwrap().body, Body::Sized(12));
        assert_eq!(with("Transfer-Encoding: Chunked").unwrap().body, Body::Chunked);
        for headers in [
            "Content-Length: +1",
            "Content-Length: 1, 1",
            "Content-Length: 0x1",
            "Content-Length:",
            "Content-Length: 18446744073709551615",
            "Content-Length: 1\r\nContent-Length: 1",
            "Content-Length: 1\r\nTransfer-Encoding: chunked",
            "Transfer-Encoding: gzip, chunked",
            "Content-Length : 1",
            "X: 1\r\n Host: b.test",
            "X: 1\rHost: b.test",
            "host: b.test",
        ] {
            assert!(with(headers).is_err(), "{headers:?}");
        }
        assert!(parse("POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n").is_err());
        assert!(parse("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").is_err());
        assert!(parse("GET /\r\nHost: a.test\r\n\r\n").is_err());
    }

    #[test]
    fn chunks_are_strict() {
        assert_eq!(chunk_size(b"1A;x=y\r\nrest"), Ok(Some((26, 8))));
        assert_eq!(chunk_size(b"1A\r"), Ok(None));
        for line in
            ["\r\n", "1\n", "1;a\nb\r\n", "+1\r\n", "0x1\r\n", " 1\r\n", "1;a=\"\r\n", "1\rx"]
        {
            assert!(chunk_size(line.as_bytes()).is_err(), "{line:?}");
        }
        assert!(chunk_end(b"xx").is_err());
        assert_eq!(trailer(b"Digest: x\r\n"), Ok(Some((false, 11))));
        assert_eq!(trailer(b"\r\n"), Ok(Some((true, 2))));
        assert!(
            trailer(b"Host: b.test\r\n").is_err() && trailer(b"GET /a:b HTTP/1.1\r\n").is_err()
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2048, ..Default::default() })]

        #[test]
        fn what_is_sent_has_plain_lines_and_no_other_host(
            noise in "(\r|\n|\r\n| |\t|:|X: 1|Host|Host: b\\.test){0,6}",
        ) {
            if let Ok(Some((head, _))) = parse(&format!("GET / HTTP/1.1\r\nHost: a.test\r\n{noise}\r\n\r\n")) {
                let text = String::from_utf8(head.text).unwrap();
                prop_assert!(!text.replace("\r\n", "").contains(['\r', '\n']));
                prop_assert_eq!(text.matches("\nHost:").count(), 1);
                prop_assert_eq!(parse(&text).unwrap().unwrap().0.text, text.as_bytes());
            }
        }
    }
}
