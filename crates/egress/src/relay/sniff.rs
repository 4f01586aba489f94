//! Tells from a client's first bytes whether some server could take them for TLS or HTTP.
//!
//! It has no clock, and says "neither" only when no later byte could change that.

const METHODS: [&[u8]; 9] =
    [b"get", b"head", b"post", b"put", b"delete", b"options", b"patch", b"trace", b"connect"];
/// No server reads a longer request line.
const MAX_LINE: usize = 2 << 20;
/// Enough of a word to tell it from those that matter.
const WORD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Tls,
    Http,
    Other,
}

#[derive(Default)]
pub(super) struct Sniffer {
    /// The first bytes after any empty lines.
    start: Vec<u8>,
    line: Line,
    is_http: Option<bool>,
}

impl Sniffer {
    /// `None` until it is certain.
    pub fn feed(&mut self, bytes: &[u8]) -> Option<Protocol> {
        bytes.iter().find_map(|&byte| {
            let is_leading = self.start.is_empty() && matches!(byte, b'\r' | b'\n');
            if !is_leading && self.start.len() < WORD {
                self.start.push(byte);
            }
            self.is_http = self.is_http.or_else(|| self.line.feed(byte));
            match (is_tls(&self.start), self.is_http) {
                (Some(true), _) => Some(Protocol::Tls),
                (_, Some(true)) => Some(Protocol::Http),
                (Some(false), Some(false)) => Some(Protocol::Other),
                _ => None,
            }
        })
    }

    pub fn is_ssh(&self) -> bool {
        self.start == b"SSH-2.0-"
    }
}

fn is_tls(start: &[u8]) -> Option<bool> {
    match *start {
        [0x14..=0x17, 3, ..] => Some(true),
        // Go takes any version below 0x1000 in a first record: an alert, or a hello.
        [0x15, 0..0x10, _, 0, 2, ..] | [0x16, 0..0x10, _, _, _, 1, ..] => Some(true),
        [0x15 | 0x16, 0..0x10, ..] if start.len() < 6 => None,
        // A hello in the framing of SSL 2.
        [0x80..=0xff, _, 1, 3, ..] => Some(true),
        [] | [0x14..=0x17] | [0x80..=0xff] | [0x80..=0xff, _] | [0x80..=0xff, _, 1] => None,
        _ => Some(false),
    }
}

/// The first line that is not blank, read as the most lenient server would.
#[derive(Default)]
struct Line {
    length: usize,
    finished_words: usize,
    /// The starts of the first word and of the present one, in lower case.
    method: Vec<u8>,
    word: Vec<u8>,
}

impl Line {
    /// Whether it is a request line, once that is certain.
    fn feed(&mut self, byte: u8) -> Option<bool> {
        // All that Python's http.server splits on.
        let is_blank = matches!(byte, b'\t'..=b'\r' | 0x1c..=b' ' | 0x85 | 0xa0);
        if is_blank && self.length == 0 {
            return None;
        }
        self.length += 1;
        if byte == b'\n' || self.length > MAX_LINE {
            return Some(false);
        }
        if is_blank {
            if self.finished_words == 0 {
                self.method = self.word.clone();
            }
            self.finished_words += usize::from(!self.word.is_empty());
            self.word.clear();
            return None;
        }
        if self.word.len() < WORD {
            self.word.push(byte.to_ascii_lowercase());
        }
        if self.finished_words == 0 {
            let is_token = byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
            return (!is_token).then_some(false);
        }
        // Some servers read headers even after a request line with no version.
        let is_target = self.finished_words == 1
            && METHODS.contains(&self.method.as_slice())
            && (matches!(self.word.as_slice(), b"/" | b"http:" | b"https:")
                || self.method == b"connect" && self.word[0] != b'{');
        (is_target || self.word == b"http/").then_some(true)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn first_bytes_tell_the_protocol() {
        let http: &[&[u8]] = &[
            b"GET /",
            b"\r\n\n  \tgEt\t/",
            b"PRI * HTTP/2.0",
            b"PROPFIND /a HTTP/1.1",
            b"x y z hTTp/9",
            b"GET http://b.test/\r\n",
            b"CONNECT b.test:1",
            b"\x1cGET\xa0/",
        ];
        let tls: &[&[u8]] = &[
            b"\x16\x03",
            b"\r\n\x16\x03\x01",
            b"\x15\x03\x01",
            b"\x16\0\0\x02\0\x01",
            b"\x15\x01\0\0\x02",
            b"\x80\x2e\x01\x03",
            b"\x85\x2e\x01\x03",
        ];
        let other: &[&[u8]] = &[
            b"SSH-2.0-OpenSSH_9.2\r\n",
            b"EHLO a.test\r\n",
            b"*1\r\n",
            b"GET key\r\n",
            b"\0\0\0\x08\x04\xd2\x16\x2f",
            b"\x16\x01\0\0\x07\0",
            b"\x80\x01\0\x01",
            b"{\"log\":\"GET / HTTP/1.1\"}",
            b"CONNECT {}\r\n",
            b"OPTIONS rtsp://a RTSP/1.0\r\n",
        ];
        let unsure: &[&[u8]] = &[b"", b"\r\n\r\n", b"G", b"GET ", b"ping", b"A b HTTP", b"\x16"];
        for (expected, starts) in [
            (Some(Protocol::Http), http),
            (Some(Protocol::Tls), tls),
            (Some(Protocol::Other), other),
            (None, unsure),
        ] {
            for start in starts {
                assert_eq!(Sniffer::default().feed(start), expected, "{}", start.escape_ascii());
            }
        }
    }

    #[test]
    fn no_number_of_blank_lines_wears_it_out_but_an_endless_word_does() {
        let mut sniffer = Sniffer::default();
        assert_eq!(sniffer.feed(&vec![b'\n'; MAX_LINE + 9]), None);
        assert_eq!(sniffer.feed(b"GET /"), Some(Protocol::Http));
        assert_eq!(Sniffer::default().feed(&vec![b'x'; MAX_LINE + 1]), Some(Protocol::Other));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_request_line_is_known_before_it_ends_however_it_is_cut(
            line in "[\r\n \t]{0,4}[A-Za-z_-]{1,20}[ \t]{1,3}[!-~]{1,30}[ \t]{1,3}(HTTP|http)/",
            piece in 1..9usize,
        ) {
            let mut sniffer = Sniffer::default();
            let verdict = line.as_bytes().chunks(piece).find_map(|bytes| sniffer.feed(bytes));
            prop_assert_eq!(verdict, Some(Protocol::Http));
        }
    }
}
