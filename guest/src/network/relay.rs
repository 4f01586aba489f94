//! Bytes between a program's TCP connection and its stream to the host. Each direction ends by
//! itself, and stops reading while its other end is full.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;

use nix::sys::socket::{Shutdown, shutdown};

/// Reads in one turn, so that one fast connection does not hold up init.
const READS_IN_A_TURN: usize = 16;

pub struct Relay {
    program: File,
    host: File,
    outward: Direction,
    inward: Direction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Ended,
    /// Until either socket is ready.
    Waiting,
    /// It can go on now, and no socket will say so.
    Busy,
}

#[derive(Default)]
struct Direction {
    /// Read, and not yet written.
    held: Vec<u8>,
    ended: bool,
}

impl Relay {
    /// Neither socket blocks.
    pub fn new(program: File, host: File) -> Self {
        Self { program, host, outward: Direction::default(), inward: Direction::default() }
    }

    pub fn pump(&mut self, buffer: &mut [u8]) -> Progress {
        let outward = self.outward.pump(&self.program, &self.host, buffer);
        outward.max(self.inward.pump(&self.host, &self.program, buffer))
    }

    /// Whether more may yet go to the host.
    pub fn is_sending(&self) -> bool {
        !self.outward.ended
    }
}

impl Direction {
    fn pump(&mut self, from: &File, to: &File, buffer: &mut [u8]) -> Progress {
        if self.ended {
            return Progress::Ended;
        }
        match self.copy(from, to, buffer).map_err(|error| error.kind()) {
            Ok(()) | Err(ErrorKind::OutOfMemory) => Progress::Busy,
            Err(ErrorKind::WouldBlock) => Progress::Waiting,
            Err(_) => {
                *self = Self { held: Vec::new(), ended: true };
                let _ = shutdown(to.as_raw_fd(), Shutdown::Write);
                Progress::Ended
            }
        }
    }

    fn copy(&mut self, mut from: &File, mut to: &File, buffer: &mut [u8]) -> io::Result<()> {
        for _ in 0..READS_IN_A_TURN {
            while !self.held.is_empty() {
                self.held = self.held.split_off(to.write(&self.held)?);
            }
            let length = from.read(buffer)?;
            if length == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            // A failure comes back when the rest is written.
            let written = to.write(&buffer[..length]).unwrap_or(0);
            self.held = buffer[written..length].into();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn pair() -> (UnixStream, File) {
        let (far, near) = UnixStream::pair().unwrap();
        [&far, &near].iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
        (far, OwnedFd::from(near).into())
    }

    #[test]
    fn a_full_reader_stops_the_writer_and_loses_nothing_and_the_reply_follows_a_half_close() {
        let ((mut program, near), (mut host, far)) = (pair(), pair());
        let (mut relay, mut buffer) = (Relay::new(near, far), vec![0; 50_000]);
        let mut sent = Vec::new();
        while let Ok(length) = program.write(&[sent.len() as u8; 9001]) {
            sent.extend(vec![sent.len() as u8; length]);
            relay.pump(&mut buffer);
        }
        program.shutdown(std::net::Shutdown::Write).unwrap();

        let mut received = Vec::new();
        while host.read_to_end(&mut received).is_err() {
            relay.pump(&mut buffer);
        }
        assert!(received == sent && !relay.is_sending());

        host.write_all(b"reply").unwrap();
        drop(host);
        assert_eq!(relay.pump(&mut buffer), Progress::Ended);
        assert_eq!(io::read_to_string(program).unwrap(), "reply");
    }
}
