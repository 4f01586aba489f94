//! Messages to and from the kernel's network stack (netlink(7)).

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};

use nix::sys::socket::{AddressFamily, SockProtocol, SockType, socket};

use crate::vsock::SOCKET_FLAGS;

pub const HEADER: usize = 16;
pub const CREATE: u16 = (libc::NLM_F_CREATE | libc::NLM_F_APPEND) as u16;

pub fn open(protocol: SockProtocol) -> io::Result<File> {
    Ok(socket(AddressFamily::Netlink, SockType::Raw, SOCKET_FLAGS, protocol)?.into())
}

/// The kernel carries the messages out before the write returns, and answers only a failure.
pub fn send(mut socket: &File, messages: &[Vec<u8>]) -> io::Result<()> {
    socket.write_all(&messages.concat())?;
    let mut answer = [0; HEADER + 4];
    match socket.read(&mut answer) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
        Err(error) => Err(error),
        Ok(_) => {
            let [.., a, b, c, d] = answer;
            Err(io::Error::from_raw_os_error(-i32::from_ne_bytes([a, b, c, d])))
        }
    }
}

pub fn message(kind: u16, flags: u16, parts: &[Vec<u8>]) -> Vec<u8> {
    let body = parts.concat();
    let (length, flags) = ((HEADER + body.len()) as u32, flags | libc::NLM_F_REQUEST as u16);
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat()
}

pub fn attribute(kind: u16, value: impl AsRef<[u8]>) -> Vec<u8> {
    let value = value.as_ref();
    let length = 4 + value.len() as u16;
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, attributes.concat())
}

/// The value of the first attribute of this kind.
pub fn find(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([c, d]) == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}
