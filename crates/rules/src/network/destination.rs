//! Host names and CIDRs. Each error says what to write.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use sandboxrun_crds::Destination;
use url::{Host, Url};

const NOT_A_NAME: &str = "must be a name, such as api.example.com or *.example.com";

/// Ranges that no public server has. The proxy refuses more, such as the node's own addresses.
const PRIVATE: [IpNet; 12] = [
    v4(0, 0, 8),
    v4(10, 0, 8),
    v4(100, 64, 10),
    v4(127, 0, 8),
    v4(169, 254, 16),
    v4(172, 16, 12),
    v4(192, 168, 16),
    v4(224, 0, 3),
    v6(0, 127),
    v6(0xfc00, 7),
    v6(0xfe80, 10),
    v6(0xff00, 8),
];

const fn v4(first: u8, second: u8, length: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(first, second, 0, 0)), length)
}

const fn v6(first: u16, length: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(first, 0, 0, 0, 0, 0, 0, 0)), length)
}

/// Whether all of `network` is private.
pub(crate) fn is_private(network: &IpNet) -> bool {
    PRIVATE.iter().any(|private| private.contains(network))
}

/// Reads text that may be a name, a wildcard, an address or a CIDR.
pub fn destination(text: &str) -> Result<Destination, String> {
    let address = text.split('/').next().unwrap_or_default();
    match address.parse::<IpAddr>() {
        Ok(_) => cidr(text).map(Destination::Cidr),
        Err(_) => host(text).map(Destination::Host),
    }
}

/// `NAME`, `*.NAME` or `*`, in lower-case ASCII with no final dot.
pub(super) fn host(text: &str) -> Result<String, String> {
    let text = text.trim();
    if text == "*" {
        return Ok(text.to_owned());
    }
    if text.contains([':', '/']) {
        return Err(pasted(text));
    }
    let (wildcard, name) = text.strip_prefix("*.").map_or(("", text), |name| ("*.", name));
    if name.contains('*') {
        return Err("a wildcard is the whole first label, as in *.example.com".to_owned());
    }
    // A URL's host is read as resolvers read it, so 0x7f.1 and 2130706433 are addresses.
    let ascii = match Host::parse(name) {
        Ok(Host::Domain(ascii)) if !name.contains('%') => ascii,
        Ok(Host::Ipv4(address)) => return Err(use_cidr(address)),
        _ => return Err(NOT_A_NAME.to_owned()),
    };
    let name = ascii.strip_suffix('.').unwrap_or(&ascii);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
    };
    if name.len() > 253 || !name.split('.').all(is_label) {
        return Err(NOT_A_NAME.to_owned());
    }
    Ok(format!("{wildcard}{name}"))
}

/// What to write in place of a URL, a host with its port, or a CIDR.
fn pasted(text: &str) -> String {
    if let Ok(network) = cidr(text) {
        return use_cidr(network);
    }
    // A scheme that has no default port keeps the one that was written.
    let url = Url::parse(&format!("any://{}", text.split_once("://").map_or(text, |it| it.1)));
    let Some((name, port)) = url.as_ref().ok().and_then(|url| Some((url.host_str()?, url.port())))
    else {
        return NOT_A_NAME.to_owned();
    };
    let ports = port.map(|port| format!(" and ports: [{port}]")).unwrap_or_default();
    match name.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => format!("{}{ports}", use_cidr(address)),
        Err(_) => format!("must be a name alone; write host: {name}{ports}"),
    }
}

fn use_cidr(address: impl std::fmt::Display) -> String {
    format!("is an address; write cidr: {address}")
}

/// A network, or one address.
pub(crate) fn cidr(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    let (address, length) = text.split_once('/').map_or((text, None), |(a, n)| (a, Some(n)));
    // The standard library refuses 010.0.0.1, which some read as octal and some as decimal.
    let network = address.parse::<IpAddr>().ok().and_then(|address| match length {
        Some(length) => IpNet::new(address, length.parse().ok()?).ok(),
        None => Some(address.into()),
    });
    let network = network.ok_or("must be a CIDR or an address, such as 203.0.113.0/24")?;
    let address = network.addr();
    if address.to_canonical() != address {
        return Err(format!("is IPv4 in IPv6 form; write it as {}", address.to_canonical()));
    }
    if network.trunc() != network {
        let whole = network.trunc();
        return Err(format!(
            "has bits past its prefix; write {whole}, or {address} for one address"
        ));
    }
    Ok(network)
}
