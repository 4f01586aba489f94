//! What a guest says on a stream to the host's proxy.
//!
//! Each lookup and each connection is a stream of its own: one [`Request`], one [`Answer`] and,
//! for a connection that was accepted, its bytes. Anything in the guest can open one, so a request
//! carries all that the host decides on, and the host trusts none of it.
//!
//! A request is a kind byte, a big-endian port, a length byte, and that many bytes of host.

/// The host's vsock port.
pub const PORT: u32 = 1026;
/// The most streams that one guest has open to it. Further ones are refused.
pub const MAX_STREAMS: usize = 128;

pub const HEADER: usize = 4;
const LOOKUP: u8 = 1;
const CONNECT: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request<'a> {
    /// Whether this name is allowed, and exists.
    Lookup { name: &'a [u8] },
    /// `host` is a name, or an address as text.
    Connect { host: &'a [u8], port: u16 },
}

impl<'a> Request<'a> {
    /// `None` if the host has over 255 bytes, as no name does.
    pub fn encode(self) -> Option<Vec<u8>> {
        let (kind, host, port) = match self {
            Self::Lookup { name } => (LOOKUP, name, 0),
            Self::Connect { host, port } => (CONNECT, host, port),
        };
        let [high, low] = port.to_be_bytes();
        Some([&[kind, high, low, u8::try_from(host.len()).ok()?], host].concat())
    }

    /// How many bytes follow this header.
    pub fn host_length(header: [u8; HEADER]) -> usize {
        header[3].into()
    }

    /// `None` for a kind that this release does not know.
    pub fn decode([kind, high, low, _]: [u8; HEADER], host: &'a [u8]) -> Option<Self> {
        match kind {
            LOOKUP => Some(Self::Lookup { name: host }),
            CONNECT => Some(Self::Connect { host, port: u16::from_be_bytes([high, low]) }),
            _ => None,
        }
    }
}

/// One byte. A stream that ends without one counts as [`Answer::Failed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Answer {
    Accepted = 0,
    Denied = 1,
    /// Allowed, but there is no such name.
    NotFound = 2,
    /// Allowed, but the resolver or the server did not answer.
    Failed = 3,
}

impl From<u8> for Answer {
    fn from(byte: u8) -> Self {
        match byte {
            0 => Self::Accepted,
            1 => Self::Denied,
            2 => Self::NotFound,
            _ => Self::Failed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn released_bytes_stay_readable() {
        for (wire, request) in [
            (&b"\x01\0\0\x03a.b"[..], Request::Lookup { name: b"a.b" }),
            (b"\x02\x01\xbb\x03::1", Request::Connect { host: b"::1", port: 443 }),
        ] {
            let (header, host) = wire.split_first_chunk().unwrap();
            assert_eq!(Request::host_length(*header), host.len());
            assert_eq!(Request::decode(*header, host), Some(request));
            assert_eq!(request.encode().unwrap(), wire);
        }
        assert_eq!(Request::decode([9, 0, 0, 0], b""), None);
        assert_eq!(Request::Lookup { name: &[b'a'; 256] }.encode(), None);
    }
}
