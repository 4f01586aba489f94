//! Moves bytes one way. It holds a pipe or a buffer only while bytes are in it.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::unistd::{pipe2, write};
use tokio::io::Interest;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::coop::consume_budget;

use super::{Socket, Stop};
use crate::gate::{Direction, Meter};
use crate::lock;

const MAX_PIPES: usize = 32;
const PIPE_SIZE: usize = 1 << 20;
/// For bytes that must be looked at, or when slow readers hold all the pipes.
const BUFFER_SIZE: usize = 32 << 10;

/// The node's pipes, through which the kernel moves bytes without copying them.
pub(crate) struct Pipes {
    empty: Mutex<Vec<Pipe>>,
    permits: Semaphore,
}

struct Pipe {
    outlet: OwnedFd,
    inlet: OwnedFd,
}

impl Default for Pipes {
    fn default() -> Self {
        Self { empty: Mutex::default(), permits: Semaphore::new(MAX_PIPES) }
    }
}

impl Pipes {
    /// Only a pipe that is known to be empty may be put back: the next tenant would get the rest.
    fn borrow(&self) -> Option<(Pipe, SemaphorePermit<'_>)> {
        let permit = self.permits.try_acquire().ok()?;
        let reused = lock(&self.empty).pop();
        let pipe = reused.or_else(|| {
            let (outlet, inlet) = pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK).ok()?;
            // One of the default size works too, with more calls.
            _ = fcntl(&inlet, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE.try_into().ok()?));
            Some(Pipe { outlet, inlet })
        })?;
        Some((pipe, permit))
    }
}

pub(super) struct Flow<'a, Source, Sink> {
    pub source: &'a Source,
    pub sink: &'a Sink,
    pub direction: Direction,
    pub meter: &'a Meter,
    pub pipes: &'a Pipes,
}

impl<Source: Socket, Sink: Socket> Flow<'_, Source, Sink> {
    /// The next bytes, for a caller that must see them. None at the end.
    pub async fn read(&self) -> Result<Vec<u8>, Stop> {
        self.read_up_to(BUFFER_SIZE).await
    }

    async fn read_up_to(&self, limit: usize) -> Result<Vec<u8>, Stop> {
        loop {
            consume_budget().await;
            self.source.wait(Interest::READABLE).await?;
            let mut buffer = Vec::with_capacity(limit);
            match self.source.read_now(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Ok(result.map(|_| buffer)?),
            }
        }
    }

    pub async fn write(&self, bytes: &[u8]) -> Result<(), Stop> {
        self.deliver(bytes.len(), |done, count| write(self.sink, &bytes[done..done + count])).await
    }

    /// Moves this many bytes unseen. Whether the source had them all.
    pub async fn pass(&self, mut left: u64) -> Result<bool, Stop> {
        while left > 0 {
            let limit = usize::try_from(left).unwrap_or(usize::MAX);
            self.source.wait(Interest::READABLE).await?;
            let moved = match self.pipes.borrow() {
                Some((pipe, _permit)) => {
                    let moved = self.splice_once(&pipe, limit.min(PIPE_SIZE)).await?;
                    lock(&self.pipes.empty).push(pipe);
                    moved
                }
                None => {
                    let bytes = self.read_up_to(limit.min(BUFFER_SIZE)).await?;
                    self.write(&bytes).await?;
                    Some(bytes.len())
                }
            };
            match moved {
                Some(0) => return Ok(false),
                Some(count) => left -= count as u64,
                None => {}
            }
        }
        Ok(true)
    }

    /// Leaves the pipe empty, unless it fails. `None` if the source had nothing after all.
    async fn splice_once(&self, pipe: &Pipe, limit: usize) -> Result<Option<usize>, Stop> {
        let flags = SpliceFFlags::SPLICE_F_NONBLOCK;
        let fill = || Ok(splice(self.source, None, &pipe.inlet, None, limit, flags)?);
        let count = match self.source.attempt(Interest::READABLE, fill) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            result => result?,
        };
        let drain = |_, count| splice(&pipe.outlet, None, self.sink, None, count, flags);
        self.deliver(count, drain).await?;
        Ok(Some(count))
    }

    /// Calls `send` with how many bytes are done and how many may go, and counts those that went.
    async fn deliver(
        &self,
        total: usize,
        send: impl Fn(usize, usize) -> nix::Result<usize> + Sync,
    ) -> Result<(), Stop> {
        let mut done = 0;
        while done < total {
            consume_budget().await;
            self.sink.wait(Interest::WRITABLE).await?;
            let attempt = |count| self.sink.attempt(Interest::WRITABLE, || Ok(send(done, count)?));
            match self.meter.spend(self.direction, total - done, attempt)? {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => done += result?,
            }
        }
        Ok(())
    }
}
