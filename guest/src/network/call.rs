//! One request to the host's proxy, up to its answer.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};

use nix::sys::socket::{getsockopt, sockopt};
use sandboxrun_protocol::egress::{self, Answer, Request};

use crate::vsock;

pub struct Call {
    pub socket: File,
    unsent: Vec<u8>,
}

impl Call {
    pub fn begin(request: Request<'_>) -> io::Result<Self> {
        let unsent = request.encode().ok_or(ErrorKind::InvalidInput)?;
        Ok(Self { socket: vsock::dial(egress::PORT)?.into(), unsent })
    }

    /// `None` until the socket is ready again.
    pub fn answer(&mut self) -> Option<Answer> {
        match self.exchange() {
            Ok(byte) => Some(byte.into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            // A write says this both before the connection is made and after it has failed.
            Err(error) if error.kind() == ErrorKind::NotConnected => {
                (getsockopt(&self.socket, sockopt::SocketError) != Ok(0)).then_some(Answer::Failed)
            }
            Err(_) => Some(Answer::Failed),
        }
    }

    fn exchange(&mut self) -> io::Result<u8> {
        // A new connection has room for all of it.
        self.socket.write_all(&self.unsent)?;
        self.unsent.clear();
        let mut answer = [0];
        self.socket.read_exact(&mut answer).map(|()| answer[0])
    }
}
