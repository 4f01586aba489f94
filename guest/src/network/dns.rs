//! As much of DNS (RFC 1035) as a stub needs: one question in, at most one address out.

use std::net::Ipv4Addr;

use super::names::FRESH;

const HEADER: usize = 12;
const MAX_NAME: usize = 255;

pub const A: u16 = 1;
pub const PTR: u16 = 12;
pub const AAAA: u16 = 28;
pub const SRV: u16 = 33;

pub struct Query {
    /// In lower case, with no final dot.
    pub name: Vec<u8>,
    pub kind: u16,
    /// The header and the question, as the client wrote them.
    asked: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum Reply {
    /// Only a query for an IPv4 address is given it.
    Exists(Option<Ipv4Addr>),
    NoSuchName,
    Failure,
}

impl Query {
    pub fn parse(packet: &[u8]) -> Option<Self> {
        // A standard query, with one question.
        let &[_, _, 0..8, _, 0, 1, ..] = packet.first_chunk::<HEADER>()? else { return None };
        let (mut labels, mut at) = (Vec::new(), HEADER);
        loop {
            let length = usize::from(*packet.get(at).filter(|&&length| length < 64)?);
            at += 1;
            if length == 0 {
                break;
            }
            labels.push(packet.get(at..at + length)?);
            at += length;
        }
        let kind = u16::from_be_bytes(*packet.get(at..)?.first_chunk()?);
        let asked = packet.get(..at + 4).filter(|_| at - HEADER <= MAX_NAME)?.to_vec();
        Some(Self { name: labels.join(&b'.').to_ascii_lowercase(), kind, asked })
    }

    pub fn answer(&self, reply: Reply) -> Vec<u8> {
        const RESPONSE_WITH_AUTHORITY: u8 = 0x84;
        const RECURSION_AVAILABLE: u8 = 0x80;
        let (code, address) = match reply {
            Reply::Exists(address) => (0, address.filter(|_| self.kind == A)),
            Reply::Failure => (2, None),
            Reply::NoSuchName => (3, None),
        };
        let mut packet = self.asked.clone();
        packet[2] = RESPONSE_WITH_AUTHORITY | packet[2] & 1;
        packet[3] = RECURSION_AVAILABLE | code;
        packet[6..HEADER].copy_from_slice(&[0, address.is_some().into(), 0, 0, 0, 0]);
        if let Some(address) = address {
            // A pointer to the question's name, then the type and the class.
            packet.extend([0xc0, HEADER as u8, 0, 1, 0, 1]);
            packet.extend((FRESH.as_secs() as u32).to_be_bytes());
            packet.extend([0, 4]);
            packet.extend(address.octets());
        }
        packet
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// With an EDNS record after the question.
    const QUERY: &[u8] =
        b"id\x01\x20\0\x01\0\0\0\0\0\x01\x02Ab\x01c\0\0\x01\0\x01\0\0\x29\x04\xd0\0\0\0\0\0\0";

    #[test]
    fn an_answer_repeats_the_question_as_it_was_spelled() {
        let query = Query::parse(QUERY).unwrap();
        assert_eq!((&query.name[..], query.kind), (&b"ab.c"[..], A));
        assert_eq!(
            query.answer(Reply::Exists(Some(Ipv4Addr::new(198, 18, 1, 2)))),
            b"id\x85\x80\0\x01\0\x01\0\0\0\0\x02Ab\x01c\0\0\x01\0\x01\
              \xc0\x0c\0\x01\0\x01\0\0\0\x0a\0\x04\xc6\x12\x01\x02"
        );
        assert_eq!(
            query.answer(Reply::NoSuchName),
            b"id\x85\x83\0\x01\0\0\0\0\0\0\x02Ab\x01c\0\0\x01\0\x01"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_damaged_query_is_dropped_or_answered_but_an_answer_never(
            at in 0..QUERY.len(), byte: u8, length in 0..=QUERY.len(),
        ) {
            let mut packet = QUERY.to_vec();
            packet[at] = byte;
            if let Some(query) = Query::parse(&packet[..length]) {
                prop_assert!(Query::parse(&query.answer(Reply::Failure)).is_none());
            }
        }
    }
}
