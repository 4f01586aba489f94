//! What the two ends of a connection have in common.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use nix::sys::socket::{Shutdown, shutdown};
use tokio::io::{Interest, Ready};
use tokio::net::{TcpStream, UnixStream};

/// Both directions use one socket at once, so nothing here needs it exclusively.
pub(crate) trait Socket: AsFd + Sync {
    fn wait(&self, interest: Interest) -> impl Future<Output = io::Result<Ready>> + Send;

    /// Makes one system call. If that would block, the next `wait` really waits.
    fn attempt<T>(&self, interest: Interest, call: impl FnOnce() -> io::Result<T>)
    -> io::Result<T>;

    /// Reads into spare capacity, without waiting.
    fn read_now(&self, buffer: &mut Vec<u8>) -> io::Result<usize>;

    /// It fails only if the peer is gone, which the next read or write tells as well.
    fn shut(&self, how: Shutdown) {
        _ = shutdown(self.as_fd().as_raw_fd(), how);
    }
}

macro_rules! impl_socket {
    ($stream:ty) => {
        impl Socket for $stream {
            fn wait(&self, interest: Interest) -> impl Future<Output = io::Result<Ready>> + Send {
                self.ready(interest)
            }

            fn attempt<T>(
                &self,
                interest: Interest,
                call: impl FnOnce() -> io::Result<T>,
            ) -> io::Result<T> {
                self.try_io(interest, call)
            }

            fn read_now(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
                self.try_read_buf(buffer)
            }
        }
    };
}

impl_socket!(TcpStream);
impl_socket!(UnixStream);
