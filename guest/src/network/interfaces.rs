//! Loopback, and the dummy device at which the default routes end. Nothing is ever sent on it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use nix::sys::socket::SockProtocol;

use super::netlink::{self, CREATE, attribute, message};

/// The kernel numbers its devices in this order.
const LOOPBACK: u32 = 1;
pub const OUTWARD: u32 = 2;

/// From 198.18.0.0/15, which RFC 2544 keeps off the internet.
pub const OWN_V4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// From 2001:2::/48, its counterpart in RFC 5180.
pub const OWN_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 1);
/// Any address that is not the guest's own would do: every query is diverted.
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);

pub fn configure() -> io::Result<()> {
    // As large as loopback's, which the packets really take.
    let mtu = attribute(libc::IFLA_MTU, 65_535u32.to_ne_bytes());
    let mut messages = vec![raise(LOOPBACK, Vec::new()), raise(OUTWARD, mtu)];
    for (family, own) in [(libc::AF_INET, &OWN_V4.octets()[..]), (libc::AF_INET6, &OWN_V6.octets())]
    {
        messages.extend([address(family as u8, own), default_route(family as u8)]);
    }
    netlink::send(&netlink::open(SockProtocol::NetlinkRoute)?, &messages)
}

fn raise(device: u32, settings: Vec<u8>) -> Vec<u8> {
    const UP: u32 = libc::IFF_UP as u32;
    // `ifinfomsg`: family and type, index, flags, and which flags to change.
    let link = [0, device, UP, UP].map(u32::to_ne_bytes).concat();
    message(libc::RTM_SETLINK, 0, &[link, settings])
}

fn address(family: u8, own: &[u8]) -> Vec<u8> {
    // `ifaddrmsg`: family, prefix length, flags, scope, index.
    let header = vec![family, own.len() as u8 * 8, libc::IFA_F_NODAD as u8, 0];
    let parts = [header, OUTWARD.to_ne_bytes().into(), attribute(libc::IFA_LOCAL, own)];
    message(libc::RTM_NEWADDR, CREATE, &parts)
}

fn default_route(family: u8) -> Vec<u8> {
    // `rtmsg`: family, two prefix lengths, type of service, table, origin, scope, type, flags.
    let kind = [libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, libc::RT_SCOPE_LINK, libc::RTN_UNICAST];
    let route = [[family, 0, 0, 0], kind, [0; 4]].concat();
    message(libc::RTM_NEWROUTE, CREATE, &[route, attribute(libc::RTA_OIF, OUTWARD.to_ne_bytes())])
}
