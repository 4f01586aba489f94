//! The header of a vsock packet (virtio 1.2, section 5.10.6).

use sandboxrun_protocol::guest::GUEST_CID;
use serde::{Deserialize, Serialize};

pub const HEADER_LENGTH: usize = 44;
pub const HOST_CID: u64 = 2;
pub const STREAM: u16 = 1;

pub const REQUEST: u16 = 1;
pub const RESPONSE: u16 = 2;
pub const RESET: u16 = 3;
pub const SHUTDOWN: u16 = 4;
pub const DATA: u16 = 5;
pub const CREDIT_UPDATE: u16 = 6;
pub const CREDIT_REQUEST: u16 = 7;

/// Flags of [`SHUTDOWN`]: the sender will receive no more, and will send no more.
pub const NO_RECEIVE: u32 = 1;
pub const NO_SEND: u32 = 2;

/// The host's port and the guest's, which together name a connection.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ports(pub u32, pub u32);

impl Ports {
    /// For epoll.
    pub fn token(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.1)
    }

    pub fn from_token(token: u64) -> Self {
        Self((token >> 32) as u32, token as u32)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Header {
    pub source_cid: u64,
    pub target_cid: u64,
    pub source_port: u32,
    pub target_port: u32,
    pub length: u32,
    pub kind: u16,
    pub op: u16,
    pub flags: u32,
    /// The size of the sender's receive buffer.
    pub buffer_size: u32,
    /// The bytes that the sender has taken out of that buffer, ever. It wraps.
    pub forwarded: u32,
}

impl Header {
    pub fn to_guest(Ports(host_port, guest_port): Ports, op: u16) -> Self {
        let (source_cid, target_cid) = (HOST_CID, GUEST_CID.into());
        Self {
            source_cid,
            target_cid,
            source_port: host_port,
            target_port: guest_port,
            kind: STREAM,
            op,
            ..Self::default()
        }
    }

    /// Of a packet from the guest.
    pub fn ports(&self) -> Ports {
        Ports(self.target_port, self.source_port)
    }

    pub fn parse(bytes: [u8; HEADER_LENGTH]) -> Self {
        let field = |at: usize, size: usize| {
            bytes[at..at + size].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
        };
        Self {
            source_cid: field(0, 8),
            target_cid: field(8, 8),
            source_port: field(16, 4) as u32,
            target_port: field(20, 4) as u32,
            length: field(24, 4) as u32,
            kind: field(28, 2) as u16,
            op: field(30, 2) as u16,
            flags: field(32, 4) as u32,
            buffer_size: field(36, 4) as u32,
            forwarded: field(40, 4) as u32,
        }
    }

    pub fn to_bytes(self) -> Vec<u8> {
        [
            [self.source_cid, self.target_cid].map(u64::to_le_bytes).as_flattened(),
            [self.source_port, self.target_port, self.length].map(u32::to_le_bytes).as_flattened(),
            [self.kind, self.op].map(u16::to_le_bytes).as_flattened(),
            [self.flags, self.buffer_size, self.forwarded].map(u32::to_le_bytes).as_flattened(),
        ]
        .concat()
    }
}
