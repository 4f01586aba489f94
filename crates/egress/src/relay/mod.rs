//! Passes a connection on as it is, with half-close and back-pressure.
//!
//! Many sites can share one address. So on a connection to a name, `upload` holds back whatever
//! would ask the server for another.

mod flow;
mod hello;
mod request;
mod sniff;
mod socket;
mod upload;

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::FusedFuture;
use nix::sys::socket::Shutdown;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::Reason;
use crate::gate::{Connection, Direction};
use crate::rules::Host;
use flow::Flow;
pub(crate) use flow::Pipes;
#[cfg(test)]
pub(crate) use hello::tests::{fake_hello, fake_retry_request};
pub(crate) use hello::{ACCESS_DENIED, check_server_name};
pub(crate) use socket::Socket;
use upload::Upload;

/// How long each side has to finish, once a connection is refused.
const PARTING_TIMEOUT: Duration = Duration::from_secs(1);

/// Why one direction did not reach its end.
enum Stop {
    /// A socket failed, which is between the program and the server.
    Broken,
    Cut(Reason),
    /// The program is told why, in its own protocol.
    Refused {
        reason: Reason,
        notice: Vec<u8>,
        is_after_requests: bool,
    },
}

impl From<io::Error> for Stop {
    fn from(_: io::Error) -> Self {
        Self::Broken
    }
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self::Cut(reason)
    }
}

/// Resets the socket unless the relay ends well, so that no server takes a part for the whole.
struct Server {
    stream: TcpStream,
    is_finished: bool,
}

impl Drop for Server {
    fn drop(&mut self) {
        if !self.is_finished {
            _ = self.stream.set_zero_linger();
        }
    }
}

pub(crate) async fn serve(connection: &Connection, stream: TcpStream) -> Result<(), Reason> {
    let mut server = Server { stream, is_finished: false };
    let result = exchange(connection, &server.stream).await;
    server.is_finished = !matches!(result, Err(Stop::Cut(_)));
    drop(server);
    match result {
        Ok(()) | Err(Stop::Broken) => Ok(()),
        Err(Stop::Cut(reason)) => Err(reason),
        Err(Stop::Refused { reason, notice, .. }) => {
            part(&connection.guest, &notice).await;
            Err(reason)
        }
    }
}

async fn exchange(connection: &Connection, server: &TcpStream) -> Result<(), Stop> {
    let Connection { guest, endpoint, meter, ending, .. } = connection;
    let pipes = &connection.gate.node.pipes;
    let up = Flow { source: guest, sink: server, direction: Direction::Sent, meter, pipes };
    let down = Flow { source: server, sink: guest, direction: Direction::Received, meter, pipes };
    let (tell_retry, retry) = oneshot::channel();
    let upload = async {
        let result = match endpoint.host {
            Host::Name(_) => Upload::new(up, endpoint).run(retry).await,
            Host::Address(_) => up.pass(u64::MAX).await.map(drop),
        };
        if !matches!(result, Err(Stop::Cut(_))) {
            server.shut(Shutdown::Write);
        }
        result
    };
    let mut upload = pin!(upload.fuse());
    let mut download = pin!(download(down, tell_retry).fuse());
    while !(upload.is_terminated() && download.is_terminated()) {
        tokio::select! {
            result = &mut upload => match result {
                Ok(()) | Err(Stop::Broken) => {}
                Err(stop) => {
                    // The replies to earlier requests come before the refusal.
                    if matches!(stop, Stop::Refused { is_after_requests: true, .. })
                        && !download.is_terminated()
                    {
                        _ = ending.run_until_cancelled(timeout(PARTING_TIMEOUT, download)).await;
                    }
                    return Err(stop);
                }
            },
            result = &mut download => match result {
                Ok(()) => guest.shut(Shutdown::Write),
                Err(Stop::Broken) => guest.shut(Shutdown::Both),
                Err(stop) => return Err(stop),
            },
            () = ending.cancelled(), if upload.is_terminated() => break,
        }
    }
    Ok(())
}

/// Tells `retry` whether the server began by asking for a second ClientHello.
async fn download(
    flow: Flow<'_, TcpStream, UnixStream>,
    retry: oneshot::Sender<bool>,
) -> Result<(), Stop> {
    let mut start = Vec::new();
    let is_retry = loop {
        if let Some(is_retry) = hello::is_retry_request(&start) {
            break is_retry;
        }
        let bytes = flow.read().await?;
        if bytes.is_empty() {
            return Ok(());
        }
        flow.write(&bytes).await?;
        start.extend(bytes);
    };
    drop(start);
    _ = retry.send(is_retry);
    flow.pass(u64::MAX).await.map(drop)
}

/// Sends last words, and waits for the guest to close: a reset could overtake them.
pub(crate) async fn part(guest: &UnixStream, notice: &[u8]) {
    let parting = async {
        guest.writable().await?;
        guest.try_write(notice)?;
        guest.shut(Shutdown::Write);
        let mut discarded = Vec::with_capacity(16 << 10);
        loop {
            discarded.clear();
            tokio::task::coop::consume_budget().await;
            guest.readable().await?;
            match guest.read_now(&mut discarded) {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
    };
    _ = timeout(PARTING_TIMEOUT, parting).await;
}
