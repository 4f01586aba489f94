//! Reads the server name from a TLS ClientHello (RFC 8446, sections 4.1.2 and 5.1).
//!
//! rustls would refuse hellos that their own servers take, so this reads only as far as it must.

use crate::Reason;
use crate::audit::inert;
use crate::rules::Host;

pub(super) const RECORD_HEADER: usize = 5;
pub(super) const HANDSHAKE: u8 = 0x16;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: &[u8] = &[0, 0];
/// A fatal alert.
pub(crate) const ACCESS_DENIED: &[u8] = b"\x15\x03\x03\x00\x02\x02\x31";
/// The `random` that makes a ServerHello a HelloRetryRequest.
const RETRY_RANDOM: &[u8; 32] = b"\xcf\x21\xad\x74\xe5\x9a\x61\x11\xbe\x1d\x8c\x02\x1e\x65\xb8\x91\
                                  \xc2\xa2\x11\x16\x7a\xbb\x8c\x5e\x07\x9e\x09\xe2\xc8\xa8\x33\x9c";

/// How many bytes of records the hello takes, if it is all there and names `host`.
pub(super) fn check(records: &[u8], host: &Host) -> Result<Option<usize>, Reason> {
    let mut rest = Reader(records);
    let mut message = Vec::new();
    loop {
        let Some(header) = rest.take(3) else { return Ok(None) };
        if header[0] != HANDSHAKE {
            return Err(Reason::BadHello);
        }
        match rest.vector(2) {
            None => return Ok(None),
            Some([]) => return Err(Reason::BadHello),
            Some(fragment) => message.extend_from_slice(fragment),
        }
        let mut whole = Reader(&message);
        if whole.take(1) != Some(&[CLIENT_HELLO]) {
            return Err(Reason::BadHello);
        }
        if let Some(body) = whole.vector(3) {
            // Whatever follows in the same record could be the start of a second hello.
            let name = server_name(body).filter(|_| whole.0.is_empty()).ok_or(Reason::BadHello)?;
            check_server_name(name, host)?;
            return Ok(Some(records.len() - rest.0.len()));
        }
    }
}

/// A connection to an address has no server name, and one to a name has that name.
pub(crate) fn check_server_name(name: Option<&[u8]>, host: &Host) -> Result<(), Reason> {
    match (name, host) {
        (None, Host::Address(_)) => Ok(()),
        (None, Host::Name(_)) => Err(Reason::NoServerName),
        (Some(name), _) if Host::parse(name).as_ref() == Ok(host) => Ok(()),
        (Some(name), _) => Err(Reason::WrongServerName(inert(name))),
    }
}

/// `None` if the hello is malformed, or has more than one name.
fn server_name(body: &[u8]) -> Option<Option<&[u8]>> {
    let mut hello = Reader(body);
    let _version_and_random = hello.take(34)?;
    let (_session, _ciphers, _compression) = (hello.vector(1)?, hello.vector(2)?, hello.vector(1)?);
    if hello.0.is_empty() {
        return Some(None);
    }
    let mut extensions = Reader(hello.last_vector()?);
    let mut name = None;
    while !extensions.0.is_empty() {
        let (kind, data) = (extensions.take(2)?, extensions.vector(2)?);
        if kind == SERVER_NAME {
            let only_entry = Reader(data).last_vector()?.strip_prefix(&[0])?;
            if name.replace(Reader(only_entry).last_vector()?).is_some() {
                return None;
            }
        }
    }
    Some(name)
}

/// Whether a server's first bytes ask for another hello. `None` until there are enough.
pub(super) fn is_retry_request(start: &[u8]) -> Option<bool> {
    // A record's header, a message's header and a version come before the random.
    let random = RECORD_HEADER + 4 + 2;
    match start.first()? {
        &HANDSHAKE => Some(start.get(random..random + RETRY_RANDOM.len())? == RETRY_RANDOM),
        _ => Some(false),
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// Bytes after a big-endian length of this width.
    fn vector(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.take(width)?.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte));
        self.take(length)
    }

    fn last_vector(mut self) -> Option<&'a [u8]> {
        self.vector(2).filter(|_| self.0.is_empty())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn vector(bytes: &[u8]) -> Vec<u8> {
        [&u16::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat()
    }

    fn names(names: &[&str]) -> Vec<u8> {
        let entries = names.iter().flat_map(|name| [vec![0], vector(name.as_bytes())].concat());
        [SERVER_NAME, &vector(&vector(&Vec::from_iter(entries)))].concat()
    }

    fn message(extensions: &[u8]) -> Vec<u8> {
        let body = [&[3; 34][..], b"\0\0\x02\x13\x01\x01\0", &vector(extensions)].concat();
        [vec![CLIENT_HELLO, 0], vector(&body)].concat()
    }

    fn records(message: &[u8], size: usize) -> Vec<u8> {
        message
            .chunks(size)
            .flat_map(|part| [vec![HANDSHAKE, 3, 1], vector(part)].concat())
            .collect()
    }

    pub fn fake_hello(name: &str) -> Vec<u8> {
        records(&message(&names(&[name])), 20)
    }

    pub fn fake_retry_request() -> Vec<u8> {
        records(&[b"\x02\0\0\x22\x03\x03", &RETRY_RANDOM[..]].concat(), 99)
    }

    fn verdict(records: &[u8]) -> Result<Option<usize>, Reason> {
        check(records, &Host::parse(b"a.test").unwrap())
    }

    #[test]
    fn exactly_one_name_must_agree() {
        let own = names(&["a.test"]);
        let encrypted_hello = b"\xfe\x0d\0\x03abc";
        let wrong = |name: &str| Err(Reason::WrongServerName(name.into()));
        for (message, expected) in [
            (message(&names(&["A.Test."])), Ok(())),
            (message(&[encrypted_hello, &own[..]].concat()), Ok(())),
            (message(&[encrypted_hello, &names(&["b.test"])[..]].concat()), wrong("b.test")),
            (message(&names(&["a.test\0.b.test"])), wrong("a.test?.b.test")),
            (message(encrypted_hello), Err(Reason::NoServerName)),
            (message(&names(&["a.test", "b.test"])), Err(Reason::BadHello)),
            (message(&[own.clone(), names(&["b.test"])].concat()), Err(Reason::BadHello)),
            (message(&own[..own.len() - 1]), Err(Reason::BadHello)),
            ([message(&own), vec![CLIENT_HELLO]].concat(), Err(Reason::BadHello)),
        ] {
            assert_eq!(
                verdict(&records(&message, 999)).map(|length| _ = length.unwrap()),
                expected
            );
        }
        for first in [&b"\x16\x03\x01\0\0"[..], b"\x15\x03\x01\0\x02\x01\x5a", b"\r\n"] {
            assert_eq!(verdict(&[first, &fake_hello("a.test")].concat()), Err(Reason::BadHello));
        }
    }

    #[test]
    fn a_retry_request_is_known_by_its_random() {
        let mut reply = fake_retry_request();
        assert_eq!(is_retry_request(&reply[..42]), None);
        assert_eq!(is_retry_request(&reply), Some(true));
        reply[20] ^= 1;
        assert_eq!(is_retry_request(&reply), Some(false));
        assert_eq!(is_retry_request(b"2"), Some(false));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_split_or_damage_gets_another_name_through(
            size in 1..80usize,
            (at, byte) in (any::<prop::sample::Index>(), any::<u8>()),
        ) {
            let good = records(&message(&names(&["a.test"])), size);
            prop_assert_eq!(verdict(&good[..at.index(good.len())]), Ok(None));
            prop_assert_eq!(verdict(&[&good[..], b"more"].concat()), Ok(Some(good.len())));
            let mut forged = records(&message(&names(&["bb.test"])), size);
            *at.get_mut(&mut forged) = byte;
            prop_assert!(!matches!(verdict(&forged), Ok(Some(_))));
        }
    }
}
