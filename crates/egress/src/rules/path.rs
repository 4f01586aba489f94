//! The one form in which a path is matched, and then sent.

use percent_encoding::{percent_decode, percent_encode_byte};

/// Servers behind servers decode more than once, but not this often.
const MAX_DECODINGS: usize = 4;

/// Decodes what needs no escape, merges slashes and resolves dot segments.
///
/// `None` if some server could still find a way up in the result. `%2F` by itself is kept, since
/// npm and GitLab need it, and it is no separator when prefixes are matched.
pub(super) fn normalize(path: &str) -> Option<String> {
    let mut segments = Vec::new();
    let mut is_folder = false;
    for raw in path.strip_prefix('/')?.split('/') {
        let segment = respell(raw)?;
        is_folder = matches!(segment.as_str(), "" | "." | "..");
        if segment == ".." {
            segments.pop();
        } else if !is_folder {
            segments.push(is_harmless(&segment).then_some(segment)?);
        }
    }
    if is_folder {
        segments.push(String::new());
    }
    Some(format!("/{}", segments.join("/")))
}

/// Both are normalised, and the prefix does not end in a slash.
pub(super) fn is_within(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn respell(segment: &str) -> Option<String> {
    let mut spelt = String::with_capacity(segment.len());
    let mut bytes = segment.bytes();
    while let Some(mut byte) = bytes.next() {
        let is_escaped = byte == b'%';
        if is_escaped {
            let mut digit = || char::from(bytes.next()?).to_digit(16);
            byte = u8::try_from(digit()? * 16 + digit()?).ok()?;
        }
        let is_unreserved = byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
        if is_unreserved || !is_escaped && b"!$&'()*+,;=:@[]".contains(&byte) {
            spelt.push(byte.into());
        } else {
            spelt.push_str(percent_encode_byte(byte));
        }
    }
    Some(spelt)
}

/// Whether even the most lenient reading finds no `..` in a segment.
fn is_harmless(segment: &str) -> bool {
    let mut bytes = segment.as_bytes().to_vec();
    for _ in 0..=MAX_DECODINGS {
        let decoded: Vec<u8> = percent_decode(&bytes).collect();
        if decoded.len() == bytes.len() {
            // Overlong UTF-8 and IIS's %u002e are further ways to spell a dot.
            return str::from_utf8(&decoded).is_ok_and(|text| {
                !text.contains(char::is_control)
                    && !text.to_ascii_lowercase().contains("%u00")
                    && !text.split(['/', '\\', ';', '?', '#']).any(leads_up)
            });
        }
        bytes = decoded;
    }
    false
}

/// Windows drops spaces and further dots.
fn leads_up(piece: &str) -> bool {
    piece.contains("..") && piece.trim_matches(['.', ' ']).is_empty()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn paths_are_normalised() {
        for (path, expected) in [
            ("/", "/"),
            ("/a/b/", "/a/b/"),
            ("/allowed/../other", "/other"),
            ("/allowed/%2e%2E/other", "/other"),
            ("/allowed/.%2e", "/"),
            ("/../../a", "/a"),
            ("//a///b/./c/.", "/a/b/c/"),
            ("/a//../b", "/b"),
            ("/%61pi/%7Euser", "/api/~user"),
            ("/@scope%2fname", "/@scope%2Fname"),
            ("/a\\b", "/a%5Cb"),
            ("/a;v=1/b", "/a;v=1/b"),
            ("/é/%c3%a9/100%25", "/%C3%A9/%C3%A9/100%25"),
            ("/compare/a...b/..c", "/compare/a...b/..c"),
        ] {
            assert_eq!(normalize(path).as_deref(), Some(expected), "{path}");
        }
    }

    #[test]
    fn hidden_ways_up_are_refused() {
        for path in [
            "",
            "a",
            "*",
            "/a/..%2fb",
            "/a/x%2F..%2F..%2Fb",
            "/a/..\\b",
            "/a/..%5cb",
            "/a/..;/b",
            "/a/.;..",
            "/a/..%3Bx/b",
            "/a/%252e%252e/b",
            "/a/%25252e%25252e/b",
            "/a/..%20/b",
            "/a/..%00/b",
            "/a/.%09./b",
            "/a/%c0%ae%c0%ae/b",
            "/a/%u002e%u002e/b",
            "/a/%25u002e./b",
            "/a/..%3F",
            "/a/%",
            "/a/%2",
            "/a/%+1",
            "/a/%25252525252525252e",
        ] {
            assert_eq!(normalize(path), None, "{path}");
        }
    }

    #[test]
    fn prefixes_end_between_segments() {
        for path in ["/v1", "/v1/", "/v1/models"] {
            assert!(is_within(path, "/v1") && is_within(path, ""), "{path}");
        }
        for path in ["/", "/v10", "/V1", "/v1;x/y", "/v1%2Fx", "/x/v1"] {
            assert!(!is_within(path, "/v1"), "{path}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..Default::default() })]

        #[test]
        fn no_reader_leaves_the_prefix(path in r"/ok/(/|\\|\.|\.\.|;|x|ok|%2e|%2f|%5c|%25|2e|2f){0,8}") {
            let Some(normal) = normalize(&path) else { return Ok(()) };
            prop_assert_eq!(normalize(&normal), Some(normal.clone()));
            let mut read = normal.clone();
            for _ in 0..3 {
                let url = url::Url::parse(&format!("http://a.test{read}")).unwrap();
                prop_assert!(!is_within(&normal, "/ok") || is_within(url.path(), "/ok"), "{}", url);
                read = percent_decode(read.as_bytes()).decode_utf8_lossy().replace(';', "/");
            }
        }
    }
}
