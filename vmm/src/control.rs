//! The packet socket to the agent.

use std::fs::File;
use std::io::{self, IoSliceMut, Stdin};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use sandboxrun_protocol::vmm::{Command, MAX_DESCRIPTORS, MAX_PACKET, Reply};

use crate::error::{Error, Named, Result};

pub struct Control(Stdin);

/// The descriptors that came with a command, in order.
pub struct Descriptors(std::vec::IntoIter<File>);

impl Descriptors {
    pub fn one(&mut self) -> Result<File> {
        self.0.next().ok_or(Error::OutOfTurn)
    }

    pub fn several(&mut self, count: usize) -> Result<Vec<File>> {
        (0..count).map(|_| self.one()).collect()
    }

    pub fn rest(self) -> Vec<File> {
        self.0.collect()
    }
}

impl Control {
    pub fn from_stdin() -> Self {
        Self(io::stdin())
    }

    /// The next command with its descriptors, or `None` when the agent has gone.
    pub fn receive(&self) -> Result<Option<(Command, Descriptors)>> {
        let mut packet = [0; MAX_PACKET];
        let mut rights = nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]);
        let mut parts = [IoSliceMut::new(&mut packet)];
        let message =
            recvmsg::<()>(self.0.as_raw_fd(), &mut parts, Some(&mut rights), MsgFlags::empty());
        let message = message.named("recvmsg")?;
        let mut files = Vec::new();
        for header in message.cmsgs().named("recvmsg")? {
            if let ControlMessageOwned::ScmRights(descriptors) = header {
                // SAFETY: the kernel has just made these descriptors, and nothing else owns them.
                files.extend(descriptors.into_iter().map(|fd| unsafe { File::from_raw_fd(fd) }));
            }
        }
        match message.bytes {
            0 => Ok(None),
            length => Ok(Some((
                serde_json::from_slice(&packet[..length]).named("read a command")?,
                Descriptors(files.into_iter()),
            ))),
        }
    }

    pub fn reply(&self, reply: &Reply) -> Result<()> {
        let packet = serde_json::to_vec(reply).named("write a reply")?;
        nix::unistd::write(&self.0, &packet).named("write a reply").map(drop)
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
