//! Sockets to the host. None of them blocks.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, VsockAddr};

pub const SOCKET_FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);

fn open() -> nix::Result<OwnedFd> {
    socket::socket(AddressFamily::Vsock, SockType::Stream, SOCKET_FLAGS, None)
}

pub fn listen(port: u32) -> nix::Result<OwnedFd> {
    let listener = open()?;
    socket::bind(listener.as_raw_fd(), &VsockAddr::new(libc::VMADDR_CID_ANY, port))?;
    socket::listen(&listener, Backlog::MAXCONN)?;
    Ok(listener)
}

/// Whoever connects can act as root, so it must be the host.
pub fn accept(listener: &OwnedFd) -> Option<File> {
    let socket = File::from(socket::accept4(listener, SOCKET_FLAGS).ok()?);
    let peer = socket::getpeername::<VsockAddr>(socket.as_raw_fd()).ok()?;
    (peer.cid() == libc::VMADDR_CID_HOST).then_some(socket)
}

/// Begins to connect to a port of the host.
pub fn dial(port: u32) -> nix::Result<OwnedFd> {
    const CONNECT_TIMEOUT: libc::c_int = 6;
    // The default of two seconds is too short for a guest with little CPU, or a busy node.
    let patience = libc::timeval { tv_sec: 60, tv_usec: 0 };
    let (socket, size) = (open()?, size_of_val(&patience) as u32);
    let (descriptor, option) = (socket.as_raw_fd(), (&raw const patience).cast());
    // SAFETY: the kernel reads one `timeval`, which outlives the call.
    Errno::result(unsafe {
        libc::setsockopt(descriptor, libc::AF_VSOCK, CONNECT_TIMEOUT, option, size)
    })?;
    match socket::connect(descriptor, &VsockAddr::new(libc::VMADDR_CID_HOST, port)) {
        Ok(()) | Err(Errno::EINPROGRESS) => Ok(socket),
        Err(errno) => Err(errno),
    }
}
