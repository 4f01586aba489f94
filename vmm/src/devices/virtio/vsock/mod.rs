//! The vsock device (virtio 1.2, section 5.10): the guest's only way out.
//!
//! The VMM makes no socket. The agent hands it connected ones, and each is joined to a port of the
//! guest. Every connection that the guest starts is refused.

mod connection;
mod packet;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;

use connection::{Connection, Ended};
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use packet::{HEADER_LENGTH, Header};
use sandboxrun_protocol::guest::{DOORBELL_PORT, GUEST_CID};
use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_ids::VIRTIO_ID_VSOCK;
use virtio_queue::{Queue, QueueOwnedT, QueueT};
use vm_memory::GuestMemoryMmap;

use super::chain::{Buffers, Chain};
use super::{Device, QUEUE_SIZE};

/// With each connection's buffer, this bounds the device's memory at 16 MiB.
const MAX_CONNECTIONS: usize = 64;
/// Resets owed to a guest that offers no buffers for them. Past this they are dropped.
const MAX_RESETS: usize = 256;
const FIRST_PORT: u32 = 1 << 30;

#[derive(Default)]
pub struct Vsock {
    /// By the host's port.
    connections: BTreeMap<u32, Connection>,
    opened: u32,
    /// The host's and the guest's port of each.
    resets: VecDeque<(u32, u32)>,
    /// Whether init has rung the doorbell. Until then, connections wait.
    listening: bool,
    /// The connection that last got a buffer, so that each has its turn.
    last_served: u32,
}

/// Connections cannot be saved, so a restored guest is told that each was reset.
#[derive(Serialize, Deserialize)]
pub struct State {
    opened: u32,
    resets: VecDeque<(u32, u32)>,
    listening: bool,
}

impl Vsock {
    pub fn save(&self) -> State {
        let open = self.connections.iter().map(|(&port, connection)| (port, connection.guest_port));
        let resets = self.resets.iter().copied().chain(open).collect();
        State { opened: self.opened, resets, listening: self.listening }
    }

    pub fn restore(State { opened, resets, listening }: State) -> Self {
        Self { opened, resets, listening, ..Self::default() }
    }

    /// Takes a socket that does not block. Its epoll token is the host's port.
    pub fn connect(&mut self, guest_port: u32, socket: File, epoll: &Epoll) {
        let port = FIRST_PORT + self.opened % FIRST_PORT;
        self.opened = self.opened.wrapping_add(1);
        let events = EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLET;
        let has_room =
            self.connections.len() < MAX_CONNECTIONS && !self.connections.contains_key(&port);
        if has_room && epoll.add(&socket, EpollEvent::new(events, port.into())).is_ok() {
            self.connections.insert(port, Connection::new(socket, guest_port));
        }
    }

    pub fn socket_is_ready(&mut self, port: u32) {
        if let Some(connection) = self.connections.get_mut(&port) {
            connection.readable = true;
            if connection.flush().is_err() {
                self.end(port);
            }
        }
    }

    fn end(&mut self, port: u32) {
        if let Some(connection) = self.connections.remove(&port) {
            self.refuse(port, connection.guest_port);
        }
    }

    fn refuse(&mut self, host_port: u32, guest_port: u32) {
        if self.resets.len() < MAX_RESETS {
            self.resets.push_back((host_port, guest_port));
        }
    }

    fn receive(&mut self, mut packet: Buffers<'_>) {
        let Some(header) = packet.take_array().map(Header::parse) else { return };
        if (header.source_cid, header.target_cid) != (GUEST_CID.into(), packet::HOST_CID) {
            return;
        }
        let port = header.target_port;
        let known = |c: &&mut Connection| {
            c.guest_port == header.source_port && header.kind == packet::STREAM
        };
        if let Some(connection) = self.connections.get_mut(&port).filter(known) {
            if connection.receive(&header, packet).is_err() {
                self.end(port);
            }
        } else if header.op != packet::RESET {
            self.listening |= port == DOORBELL_PORT;
            self.refuse(port, header.source_port);
        }
    }

    fn next_in_turn(&self) -> Option<u32> {
        let later = self.connections.range(self.last_served + 1..);
        let mut all = later.chain(self.connections.range(..=self.last_served));
        all.find(|(_, connection)| self.listening && connection.has_packet()).map(|(&port, _)| port)
    }

    /// A packet for a buffer of the guest's. `None` when the one in turn had nothing after all.
    fn next_packet(&mut self, room: Buffers<'_>) -> Option<Header> {
        if let Some((host_port, guest_port)) = self.resets.pop_front() {
            return Some(Header::to_guest(host_port, guest_port, packet::RESET));
        }
        let port = self.next_in_turn()?;
        self.last_served = port;
        self.connections.get_mut(&port)?.next_packet(port, room).unwrap_or_else(|Ended| {
            self.end(port);
            None
        })
    }
}

impl Device for Vsock {
    const ID: u32 = VIRTIO_ID_VSOCK;
    const QUEUES: usize = 3;

    fn features(&self) -> u64 {
        0
    }

    fn config(&self) -> Vec<u8> {
        u64::from(GUEST_CID).to_le_bytes().into()
    }

    fn process(&mut self, queues: &mut [Queue], memory: &GuestMemoryMmap) {
        let [to_guest, from_guest, _events] = queues else { return };
        for _ in 0..QUEUE_SIZE {
            let Some(chain) = Chain::pop(from_guest, memory) else { break };
            self.receive(chain.readable);
            let _ = from_guest.add_used(memory, chain.head, 0);
        }
        let mut budget = QUEUE_SIZE;
        while budget > 0 && (!self.resets.is_empty() || self.next_in_turn().is_some()) {
            let Some(Chain { head, writable: mut room, .. }) = Chain::pop(to_guest, memory) else {
                break;
            };
            let front = room.take(HEADER_LENGTH);
            let mut length = 0;
            // With no room for a payload, a read would look like the end of the stream.
            if room.len() > 0 {
                let Some(header) = self.next_packet(room) else {
                    to_guest.go_to_previous_position();
                    continue;
                };
                front.fill(&header.to_bytes());
                length = HEADER_LENGTH as u32 + header.length;
            }
            let _ = to_guest.add_used(memory, head, length);
            budget -= 1;
        }
    }

    /// Linux resets the device before it first uses it, so those that wait for init are kept.
    fn reset(&mut self) {
        if self.listening {
            *self = Self { opened: self.opened, ..Self::default() };
        }
    }
}
