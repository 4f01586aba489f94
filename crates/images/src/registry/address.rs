//! Keeps pulls away from link-local and cloud metadata addresses.
//!
//! A tenant chooses the image's name, and through its registry every token realm and redirect.
//! Private and loopback addresses stay open, as for a kubelet: clusters keep registries there.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

/// The metadata services that lie outside the link-local ranges: Alibaba, Azure, Oracle.
const METADATA_V4: [Ipv4Addr; 3] = [
    Ipv4Addr::new(100, 100, 100, 200),
    Ipv4Addr::new(168, 63, 129, 16),
    Ipv4Addr::new(192, 0, 0, 192),
];
/// Refused by name too, because a proxy resolves names out of our sight.
const METADATA_NAMES: [&str; 3] = ["metadata", "metadata.google.internal", "metadata.goog"];

#[derive(Debug, thiserror::Error)]
#[error("{0} is a link-local, metadata or multicast address")]
pub(super) struct Forbidden(String);

/// Checks a host that is written as an address. [`GuardedResolver`] checks the others.
pub(super) fn check_url(url: &Url) -> Result<(), Forbidden> {
    let host = url.host_str().unwrap_or_default();
    // The URL parser has already reduced octal, hex and short spellings to the usual one.
    let forbidden = match host.trim_matches(['[', ']']).parse() {
        Ok(address) => is_forbidden(address),
        Err(_) => METADATA_NAMES.contains(&host.trim_end_matches('.')),
    };
    if forbidden { Err(Forbidden(host.into())) } else { Ok(()) }
}

fn check_resolved(addresses: &[SocketAddr]) -> Result<(), Forbidden> {
    match addresses.iter().find(|address| is_forbidden(address.ip())) {
        Some(address) => Err(Forbidden(address.ip().to_string())),
        None => Ok(()),
    }
}

fn is_forbidden(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            v4.is_link_local()
                || v4.is_multicast()
                || v4.is_broadcast()
                || METADATA_V4.contains(&v4)
        }
        IpAddr::V6(v6) => {
            v6.is_unicast_link_local()
                || v6.is_multicast()
                // Amazon's and Google's.
                || matches!(v6.segments(), [0xfd00, 0xec2, ..] | [0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254])
                || embedded_v4(v6).is_some_and(|v4| is_forbidden(v4.into()))
        }
    }
}

/// The IPv4 address behind a mapped, compatible, NAT64 or 6to4 one.
fn embedded_v4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0x64, 0xff9b, .., high, low] | [0x2002, high, low, ..] => {
            Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
        }
        _ => address.to_ipv4(),
    }
}

/// The addresses that it checks are the ones dialled, so a name cannot change in between.
pub(super) struct GuardedResolver;

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses = Vec::from_iter(tokio::net::lookup_host((name.as_str(), 0)).await?);
            check_resolved(&addresses)?;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(host: &str) -> bool {
        check_url(&Url::parse(&format!("https://{host}/v2/")).unwrap()).is_ok()
    }

    #[test]
    fn metadata_is_refused_in_every_spelling() {
        for host in [
            "169.254.169.254",
            "169.254.170.2:80",
            "2852039166",
            "0xa9.0xfe.0xa9.0xfe",
            "0251.0376.0251.0376",
            "169.254.43518",
            "169.254.169.254.",
            "user@169.254.169.254",
            "[::ffff:169.254.169.254]",
            "[64:ff9b::a9fe:a9fe]",
            "[2002:a9fe:a9fe::]",
            "[fe80::1]",
            "[fd00:ec2::254]",
            "100.100.100.200",
            "168.63.129.16",
            "Metadata.Google.Internal.",
        ] {
            assert!(!allows(host), "{host}");
        }
    }

    #[test]
    fn public_private_and_loopback_registries_are_allowed() {
        for host in ["registry.example", "192.0.2.1", "10.0.0.5:5000", "127.0.0.1", "[::1]"] {
            assert!(allows(host), "{host}");
        }
    }

    #[test]
    fn one_forbidden_answer_spoils_a_name() {
        let (good, bad) = ("10.0.0.5:0".parse().unwrap(), "169.254.0.1:0".parse().unwrap());
        assert!(check_resolved(&[good]).is_ok());
        assert!(check_resolved(&[good, bad]).is_err());
    }
}
