//! The netfilter rules that turn a program's traffic over to init. They make egress transparent,
//! and enforce nothing: a guest that removes them has no network at all. In nft's words:
//!
//! ```text
//! chain untracked   ip daddr 127.0.0.0/8 notrack; ip6 daddr ::1 notrack
//! chain decide      oif != dummy0 accept; udp dport 53 accept; meta l4proto != tcp drop
//!                   meta mark REFUSE reject with tcp reset; tcp flags syn / syn,ack queue
//! chain divert      oif dummy0 dnat to OWN_ADDRESS:PORT
//! ```
//!
//! The numbers of attributes are those of linux/netfilter/nf_tables.h.

use std::io;
use std::net::Ipv6Addr;

use nix::sys::socket::SockProtocol;

use super::interfaces::{OUTWARD, OWN_V4, OWN_V6};
use super::netlink::{self, CREATE, attribute, message, nested};

/// Where init takes connections and queries. No program is likely to want it.
pub const PORT: u16 = 1;
/// The mark that makes a held SYN fail.
pub const REFUSE: u32 = 0x5342_5200;

const TABLE: &str = "sandboxrun";
const NETWORK_HEADER: i32 = libc::NFT_PAYLOAD_NETWORK_HEADER;
const TRANSPORT_HEADER: i32 = libc::NFT_PAYLOAD_TRANSPORT_HEADER;
const EQUAL: i32 = libc::NFT_CMP_EQ;
const UNEQUAL: i32 = libc::NFT_CMP_NEQ;

/// One or more of a rule's expressions. Each test loads register 1 and compares it.
type Step = Vec<u8>;

pub fn install() -> io::Result<()> {
    let outward = |op| meta(libc::NFT_META_OIF, op, &OUTWARD.to_ne_bytes());
    let protocol = |op, number: i32| meta(libc::NFT_META_L4PROTO, op, &[number as u8]);
    let family = |family: i32| meta(libc::NFT_META_NFPROTO, EQUAL, &[family as u8]);
    let (v4, v6) = (libc::NFPROTO_IPV4, libc::NFPROTO_IPV6);

    let notrack = || expression("notrack", &[]);
    let untracked = [
        vec![family(v4), bytes_are(NETWORK_HEADER, 16, &[127]), notrack()],
        vec![family(v6), bytes_are(NETWORK_HEADER, 24, &Ipv6Addr::LOCALHOST.octets()), notrack()],
    ];
    let to_port_53 = bytes_are(TRANSPORT_HEADER, 2, &53u16.to_be_bytes());
    let reset = expression("reject", &[number(1, libc::NFT_REJECT_TCP_RST)]);
    let decide = [
        vec![outward(UNEQUAL), verdict(libc::NF_ACCEPT)],
        vec![protocol(EQUAL, libc::IPPROTO_UDP), to_port_53, verdict(libc::NF_ACCEPT)],
        vec![protocol(UNEQUAL, libc::IPPROTO_TCP), verdict(libc::NF_DROP)],
        vec![meta(libc::NFT_META_MARK, EQUAL, &REFUSE.to_ne_bytes()), reset],
        vec![is_syn(), expression("queue", &[attribute(1, 0u16.to_be_bytes())])],
    ];
    let divert = [
        vec![outward(EQUAL), family(v4), divert_to(v4, &OWN_V4.octets())],
        vec![outward(EQUAL), family(v6), divert_to(v6, &OWN_V6.octets())],
    ];

    let edge =
        |kind: i32| message(kind as u16, 0, &[vec![0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]]);
    let batch = [
        edge(libc::NFNL_MSG_BATCH_BEGIN),
        create(libc::NFT_MSG_NEWTABLE, &[]),
        chain("untracked", "filter", libc::NF_IP_PRI_RAW, &untracked),
        chain("decide", "filter", libc::NF_IP_PRI_MANGLE, &decide),
        chain("divert", "nat", libc::NF_IP_PRI_NAT_DST, &divert),
        edge(libc::NFNL_MSG_BATCH_END),
    ];
    netlink::send(&netlink::open(SockProtocol::NetlinkNetFilter)?, &batch)
}

fn create(kind: i32, attributes: &[Vec<u8>]) -> Vec<u8> {
    let parts = [vec![libc::NFPROTO_INET as u8, 0, 0, 0], text(1, TABLE), attributes.concat()];
    message((libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16, CREATE, &parts)
}

fn chain(name: &str, kind: &str, priority: i32, rules: &[Vec<Step>]) -> Vec<u8> {
    let hook = nested(4, &[number(1, libc::NF_INET_LOCAL_OUT), number(2, priority)]);
    let mut messages = create(libc::NFT_MSG_NEWCHAIN, &[text(3, name), hook, text(7, kind)]);
    for steps in rules {
        messages.extend(create(libc::NFT_MSG_NEWRULE, &[text(2, name), nested(4, steps)]));
    }
    messages
}

fn meta(key: i32, op: i32, wanted: &[u8]) -> Step {
    [expression("meta", &[number(1, 1), number(2, key)]), compare(op, wanted)].concat()
}

fn bytes_are(header: i32, offset: i32, wanted: &[u8]) -> Step {
    [load(header, offset, wanted.len() as i32), compare(EQUAL, wanted)].concat()
}

fn is_syn() -> Step {
    const SYN: u8 = 0x02;
    const ACK: u8 = 0x10;
    let mask = [number(1, 1), number(2, 1), number(3, 1), value(4, &[SYN | ACK]), value(5, &[0])];
    [load(TRANSPORT_HEADER, 13, 1), expression("bitwise", &mask), compare(EQUAL, &[SYN])].concat()
}

fn divert_to(family: i32, address: &[u8]) -> Step {
    let set = |register, bytes| expression("immediate", &[number(1, register), value(2, bytes)]);
    let nat = [number(1, libc::NFT_NAT_DNAT), number(2, family), number(3, 1), number(5, 2)];
    [set(1, address), set(2, &PORT.to_be_bytes()), expression("nat", &nat)].concat()
}

fn verdict(code: i32) -> Step {
    let verdict = nested(2, &[nested(2, &[number(1, code)])]);
    expression("immediate", &[number(1, libc::NFT_REG_VERDICT), verdict])
}

fn load(header: i32, offset: i32, length: i32) -> Step {
    expression("payload", &[number(1, 1), number(2, header), number(3, offset), number(4, length)])
}

fn compare(op: i32, wanted: &[u8]) -> Step {
    expression("cmp", &[number(1, 1), number(2, op), value(3, wanted)])
}

fn expression(name: &str, attributes: &[Vec<u8>]) -> Step {
    nested(1, &[text(1, name), nested(2, attributes)])
}

fn value(kind: u16, bytes: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, bytes)])
}

fn number(kind: u16, number: i32) -> Vec<u8> {
    attribute(kind, number.to_be_bytes())
}

fn text(kind: u16, text: &str) -> Vec<u8> {
    attribute(kind, format!("{text}\0"))
}
