//! Which addresses a sandbox may reach, whatever its rules say.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::Reason;

/// What is wrong with an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Kind {
    #[error("a loopback address")]
    Loopback,
    #[error("a private address")]
    Private,
    #[error("a link-local address")]
    LinkLocal,
    #[error("a cloud's metadata address")]
    Metadata,
    #[error("a reserved address")]
    Reserved,
    #[error("an address of this node")]
    Node,
    #[error("an address of the cluster")]
    Cluster,
    #[error("a network that the operator has denied")]
    Denied,
}

const fn v4([a, b, c, d]: [u8; 4], length: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), length))
}

const fn v6([a, b, c]: [u16; 3], length: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(a, b, c, 0, 0, 0, 0, 0), length))
}

/// IANA's special-purpose registries, multicast, and what clouds add. The first match counts.
const SPECIAL: &[(IpNet, Kind)] = &[
    (v4([169, 254, 169, 254], 32), Kind::Metadata),
    (v4([168, 63, 129, 16], 32), Kind::Metadata), // Azure
    (v4([100, 100, 100, 200], 32), Kind::Metadata), // Alibaba
    (v4([192, 0, 0, 192], 32), Kind::Metadata),   // Oracle
    (v4([0, 0, 0, 0], 8), Kind::Reserved),
    (v4([10, 0, 0, 0], 8), Kind::Private),
    (v4([100, 64, 0, 0], 10), Kind::Private),
    (v4([127, 0, 0, 0], 8), Kind::Loopback),
    (v4([169, 254, 0, 0], 16), Kind::LinkLocal),
    (v4([172, 16, 0, 0], 12), Kind::Private),
    (v4([192, 0, 0, 0], 24), Kind::Reserved),
    (v4([192, 0, 2, 0], 24), Kind::Reserved),
    (v4([192, 31, 196, 0], 24), Kind::Reserved),
    (v4([192, 52, 193, 0], 24), Kind::Reserved),
    (v4([192, 88, 99, 0], 24), Kind::Reserved),
    (v4([192, 168, 0, 0], 16), Kind::Private),
    (v4([192, 175, 48, 0], 24), Kind::Reserved),
    (v4([198, 18, 0, 0], 15), Kind::Reserved),
    (v4([198, 51, 100, 0], 24), Kind::Reserved),
    (v4([203, 0, 113, 0], 24), Kind::Reserved),
    (v4([224, 0, 0, 0], 3), Kind::Reserved), // Multicast, class E and broadcast
    (IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::LOCALHOST, 128)), Kind::Loopback),
    (v6([0xfc00, 0, 0], 7), Kind::Private),
    (v6([0xfe80, 0, 0], 10), Kind::LinkLocal),
    (v6([0x2001, 0, 0], 23), Kind::Reserved), // Teredo among them
    (v6([0x2001, 0xdb8, 0], 32), Kind::Reserved),
    (v6([0x2002, 0, 0], 16), Kind::Reserved), // 6to4
    (v6([0x2620, 0x4f, 0x8000], 48), Kind::Reserved),
    (v6([0x3fff, 0, 0], 20), Kind::Reserved),
];
/// No IPv6 address outside this is public.
const GLOBAL_UNICAST: IpNet = v6([0x2000, 0, 0], 3);
/// An IPv6-only cluster reaches IPv4 servers through this.
const NAT64: IpNet = v6([0x64, 0xff9b, 0], 96);

/// The networks that look public, and are not for sandboxes.
#[derive(Debug, Default)]
pub(crate) struct Guard {
    pub node: Vec<IpNet>,
    pub cluster: Vec<IpNet>,
    pub denied: Vec<IpNet>,
}

impl Guard {
    pub fn check(&self, address: IpAddr, allowed_private: &[IpNet]) -> Result<(), Reason> {
        let address = address.to_canonical();
        match self.objection(address) {
            Some(kind) if !within(allowed_private, address) => {
                Err(Reason::Guarded { address, kind })
            }
            _ => Ok(()),
        }
    }

    fn objection(&self, address: IpAddr) -> Option<Kind> {
        let special = SPECIAL.iter().find(|(network, _)| network.contains(&address));
        let local = [
            (&self.node, Kind::Node),
            (&self.cluster, Kind::Cluster),
            (&self.denied, Kind::Denied),
        ];
        let listed = special
            .map(|(_, kind)| *kind)
            .or_else(|| local.iter().find(|(list, _)| within(list, address)).map(|found| found.1));
        listed.or_else(|| match address {
            IpAddr::V4(_) => None,
            IpAddr::V6(translated) if NAT64.contains(&address) => {
                let [.., a, b, c, d] = translated.octets();
                self.objection([a, b, c, d].into())
            }
            IpAddr::V6(_) => (!GLOBAL_UNICAST.contains(&address)).then_some(Kind::Reserved),
        })
    }
}

fn within(networks: &[IpNet], address: IpAddr) -> bool {
    networks.iter().any(|network| canonical(*network).contains(&address))
}

/// `::ffff:10.0.0.0/104` is `10.0.0.0/8`, as addresses are always compared in their IPv4 form.
pub(crate) fn canonical(network: IpNet) -> IpNet {
    let network = network.trunc();
    match network.addr().to_canonical() {
        IpAddr::V4(address) if network.addr().is_ipv6() => {
            v4(address.octets(), network.prefix_len() - 96)
        }
        _ => network,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn networks(list: &str) -> Vec<IpNet> {
        list.split_whitespace().map(|network| network.parse().unwrap()).collect()
    }

    fn objection(address: &str, allowed_private: &str) -> Option<Kind> {
        let guard = Guard {
            node: networks("44.0.0.1/32 2600::1/128"),
            cluster: networks("45.0.0.0/16"),
            denied: networks("46.0.0.0/8 ::ffff:47.0.0.0/104"),
        };
        match guard.check(address.parse().unwrap(), &networks(allowed_private)) {
            Err(Reason::Guarded { kind, .. }) => Some(kind),
            _ => None,
        }
    }

    #[test]
    fn each_address_has_its_kind() {
        for (expected, addresses) in [
            (None, "1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255"),
            (None, "172.32.0.0 168.63.129.17 198.20.0.0 223.255.255.255 44.0.0.2 2606:4700::1"),
            (None, "2001:200::1 ::ffff:1.1.1.1 64:ff9b::1.1.1.1"),
            (Some(Kind::Loopback), "127.0.0.1 127.255.0.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1"),
            (Some(Kind::Private), "10.0.0.1 172.31.255.255 192.168.0.1 100.64.0.1 fd00:ec2::254"),
            (Some(Kind::LinkLocal), "169.254.170.2 fe80::1 febf::1"),
            (Some(Kind::Metadata), "169.254.169.254 168.63.129.16 100.100.100.200 192.0.0.192"),
            (Some(Kind::Metadata), "::ffff:a9fe:a9fe 64:ff9b::168.63.129.16"),
            (Some(Kind::Reserved), "0.0.0.0 0.1.2.3 192.0.2.1 198.19.0.1 203.0.113.1 224.0.0.1"),
            (Some(Kind::Reserved), "240.0.0.1 255.255.255.255 192.88.99.1 :: ff02::1 fec0::1"),
            (Some(Kind::Reserved), "::127.0.0.1 ::1.1.1.1 ::ffff:0:10.0.0.1 64:ff9b:1::1.1.1.1"),
            (Some(Kind::Reserved), "2002:7f00:1:: 2001:0:a00:1:: 2001:db8::1 100::1 5f00::1"),
            (Some(Kind::Node), "44.0.0.1 ::ffff:44.0.0.1 64:ff9b::44.0.0.1 2600::1"),
            (Some(Kind::Cluster), "45.0.9.9"),
            (Some(Kind::Denied), "46.1.2.3 47.1.2.3"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(objection(address, ""), expected, "{address}");
            }
        }
    }

    #[test]
    fn a_policy_lifts_only_what_it_names() {
        assert_eq!(objection("10.1.2.3", "10.1.0.0/16"), None);
        assert_eq!(objection("::ffff:10.1.2.3", "10.1.0.0/16"), None);
        assert_eq!(objection("46.0.0.1", "46.0.0.1/32"), None);
        assert_eq!(objection("10.2.0.1", "10.1.0.0/16"), Some(Kind::Private));
        assert_eq!(objection("::1", "127.0.0.0/8"), Some(Kind::Loopback));
        assert_eq!(objection("::ffff:127.0.0.1", "::/0"), Some(Kind::Loopback));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..Default::default() })]

        #[test]
        fn no_ipv6_spelling_reaches_what_ipv4_may_not(plain: Ipv4Addr) {
            let passes = |address: IpAddr| Guard::default().check(address, &[]).is_ok();
            let bits = u128::from(plain.to_bits());
            let spelt = |bits: u128| IpAddr::V6(Ipv6Addr::from_bits(bits));
            prop_assert_eq!(passes(plain.to_ipv6_mapped().into()), passes(plain.into()));
            prop_assert_eq!(passes(spelt(0x64_ff9b << 96 | bits)), passes(plain.into()));
            for tunnelled in [bits, 0x2002 << 112 | bits << 80, 0x2001 << 112 | bits] {
                prop_assert!(!passes(spelt(tunnelled)));
            }
            if plain.is_private() || plain.is_loopback() || plain.is_multicast() {
                prop_assert!(!passes(plain.into()));
            }
        }
    }
}
