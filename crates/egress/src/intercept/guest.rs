//! The guest's stream, counted, in the form that TLS and HTTP libraries take.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use nix::sys::socket::Shutdown;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::gate::{Connection, Direction};
use crate::relay::Socket;

pub(super) struct Guest(pub Arc<Connection>);

impl AsyncRead for Guest {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Connection { guest, meter, .. } = &*self.0;
        loop {
            ready!(guest.poll_read_ready(context))?;
            let count = match guest.try_read_buf(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                result => result?,
            };
            let mut counted = 0;
            while counted < count {
                counted += meter
                    .spend(Direction::Sent, count - counted, Ok)
                    .map_err(io::Error::other)??;
            }
            return Poll::Ready(Ok(()));
        }
    }
}

impl AsyncWrite for Guest {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Connection { guest, meter, .. } = &*self.0;
        let total = slices.iter().map(|slice| slice.len()).sum();
        let write = |allowed: usize| match slices.iter().find(|slice| !slice.is_empty()) {
            Some(first) if allowed < total => guest.try_write(&first[..allowed.min(first.len())]),
            _ => guest.try_write_vectored(slices),
        };
        loop {
            ready!(guest.poll_write_ready(context))?;
            match meter.spend(Direction::Received, total, write).map_err(io::Error::other)? {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.guest.shut(Shutdown::Write);
        Poll::Ready(Ok(()))
    }
}
