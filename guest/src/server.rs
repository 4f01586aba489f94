//! Init's one loop: connections from the host, their requests, and the processes that they started.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, VsockAddr};
use nix::unistd::Pid;
use sandboxrun_protocol::frame::{self, Decoder, Frame};
use sandboxrun_protocol::guest::{DOORBELL_PORT, Event, INIT_PORT, ProcessId, Request, VERSION};

use crate::cgroup::Cgroup;
use crate::error::{Context, Error, Result};
use crate::process::Process;
use crate::{launch, machine, root};

const SOCKET_FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);

type ConnectionId = u64;

struct Connection {
    socket: File,
    decoder: Decoder,
    outbox: Vec<u8>,
}

pub struct Server {
    listener: OwnedFd,
    /// Kept open, or the call could be withdrawn before the host has seen it.
    _doorbell: OwnedFd,
    children: SignalFd,
    connections: BTreeMap<ConnectionId, Connection>,
    accepted: ConnectionId,
    table: ProcessTable,
}

#[derive(Default)]
struct ProcessTable {
    processes: BTreeMap<ProcessId, (Process, ConnectionId)>,
    /// Cgroups of released processes whose members are still dying.
    dying: Vec<Cgroup>,
}

impl Server {
    pub fn listen() -> Result<Self> {
        let mask = SigSet::from(Signal::SIGCHLD);
        mask.thread_block().to("block SIGCHLD")?;
        let children = SignalFd::with_flags(&mask, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
            .to("watch SIGCHLD")?;

        let vsock = || {
            socket::socket(AddressFamily::Vsock, SockType::Stream, SOCKET_FLAGS, None)
                .to("open vsock")
        };
        let listener = vsock()?;
        socket::bind(listener.as_raw_fd(), &VsockAddr::new(libc::VMADDR_CID_ANY, INIT_PORT))
            .and_then(|()| socket::listen(&listener, Backlog::MAXCONN))
            .to("listen on vsock")?;
        let doorbell = vsock()?;
        match socket::connect(
            doorbell.as_raw_fd(),
            &VsockAddr::new(libc::VMADDR_CID_HOST, DOORBELL_PORT),
        ) {
            Err(Errno::EINPROGRESS | Errno::ECONNRESET) => {}
            other => other.to("ring the host")?,
        }
        let (connections, table) = Default::default();
        Ok(Self { listener, _doorbell: doorbell, children, connections, accepted: 0, table })
    }

    pub fn serve(mut self) -> Result<Infallible> {
        let mut buffer = vec![0; frame::MAX_CHUNK];
        loop {
            let ready = self.wait()?;
            let (caller, child, requests) = (ready[0], ready[1], &mut ready[2..].iter());
            self.connections.retain(|&id, connection| {
                requests.next() != Some(&true)
                    || connection.receive(id, &mut self.table, &mut buffer)
            });
            if caller {
                self.accept();
            }
            if child {
                while let Ok(Some(_)) = self.children.read_signal() {}
                self.table.reap();
            }
            for (process, attached) in self.table.processes.values_mut() {
                process
                    .pump(&mut buffer, self.connections.get_mut(attached).map(|c| &mut c.outbox));
            }
            self.connections.retain(|_, connection| connection.flush());
        }
    }

    /// Says which are ready of: the listener, `SIGCHLD`, each connection, and then the pipes.
    fn wait(&self) -> Result<Vec<bool>> {
        let own = [self.listener.as_fd(), self.children.as_fd()];
        let mut fds = Vec::from(own.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        fds.extend(self.connections.values().map(|connection| {
            let mut flags = PollFlags::POLLIN;
            flags.set(PollFlags::POLLOUT, !connection.outbox.is_empty());
            PollFd::new(connection.socket.as_fd(), flags)
        }));
        fds.extend(self.table.processes.values().flat_map(|(process, _)| process.interests()));
        match poll(&mut fds, PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => {
                Ok(fds.iter().map(|fd| fd.any().unwrap_or(true)).collect())
            }
            Err(errno) => Err(errno).to("poll"),
        }
    }

    fn accept(&mut self) {
        let Ok(socket) = socket::accept4(&self.listener, SOCKET_FLAGS).map(File::from) else {
            return;
        };
        // Whoever connects can start processes as root, so it must be the host.
        if socket::getpeername::<VsockAddr>(socket.as_raw_fd())
            .is_ok_and(|peer| peer.cid() == libc::VMADDR_CID_HOST)
        {
            let mut connection = Connection {
                socket,
                decoder: Decoder::new(frame::MAX_FROM_HOST),
                outbox: Vec::new(),
            };
            let _ =
                frame::encode_message(&Event::Hello { version: VERSION }, &mut connection.outbox);
            self.accepted += 1;
            self.connections.insert(self.accepted, connection);
        }
    }
}

impl Connection {
    /// Carries out the requests that have arrived. False when the connection has ended.
    fn receive(&mut self, id: ConnectionId, table: &mut ProcessTable, buffer: &mut [u8]) -> bool {
        match self.socket.read(buffer) {
            Ok(0) => return false,
            Ok(length) => self.decoder.intake(length).extend_from_slice(&buffer[..length]),
            Err(error) => return error.kind() == ErrorKind::WouldBlock,
        }
        loop {
            let answer = match self.decoder.next_frame() {
                Ok(None) => return true,
                Ok(Some(Frame::Message(request))) => table.carry_out(request, id),
                Ok(Some(Frame::Chunk(input))) => table
                    .get(input.process)
                    .and_then(|process| process.feed(input.bytes))
                    .map(|()| None),
                Err(error) => Err(Error(error.to_string())),
            };
            let failed = answer.is_err();
            if let Some(event) =
                answer.unwrap_or_else(|Error(message)| Some(Event::Failed { message }))
            {
                let _ = frame::encode_message(&event, &mut self.outbox);
            }
            // Later requests count on this one: a program must not start on a stale seed.
            if failed {
                self.flush();
                return false;
            }
        }
    }

    /// False when the connection has ended.
    fn flush(&mut self) -> bool {
        if self.outbox.is_empty() {
            return true;
        }
        match self.socket.write(&self.outbox) {
            Ok(length) => {
                self.outbox.drain(..length);
                true
            }
            // A program that has used up the guest's memory must not cost the host its verdict.
            Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::OutOfMemory),
        }
    }
}

impl ProcessTable {
    fn get(&mut self, id: ProcessId) -> Result<&mut Process> {
        self.entry(id).map(|(process, _)| process)
    }

    fn entry(&mut self, id: ProcessId) -> Result<&mut (Process, ConnectionId)> {
        self.processes.get_mut(&id).ok_or_else(|| Error(format!("there is no process {}", id.0)))
    }

    fn carry_out(&mut self, request: Request, connection: ConnectionId) -> Result<Option<Event>> {
        match request {
            Request::Mount { prepared } => {
                root::assemble(prepared)?;
                return Ok(Some(Event::Done));
            }
            Request::Prefetch { program } => {
                launch::prefetch(&program);
                return Ok(Some(Event::Done));
            }
            Request::Sync => {
                nix::unistd::sync();
                return Ok(Some(Event::Done));
            }
            Request::Amend { process, script, limits } => {
                let process = self.get(process)?;
                process.scripts.write(&script)?;
                process.cgroup.limit(limits)?;
            }
            Request::Resume { seed, unix_nanos } => machine::resume(seed, unix_nanos)?,
            Request::Spawn { process: id, program, limits } => {
                self.processes.insert(id, (Process::spawn(id, &program, limits)?, connection));
            }
            Request::Attach { process, stdout, stderr } => {
                let (process, attached) = self.entry(process)?;
                process.rewind(stdout, stderr);
                *attached = connection;
            }
            Request::Acknowledge { process, stream, offset } => {
                self.get(process)?.acknowledge(stream, offset)
            }
            Request::CloseStdin { process } => self.get(process)?.close_stdin(),
            Request::Kill { process } => self.get(process)?.cgroup.kill(),
            Request::Release { process } => {
                if let Some((Process { cgroup, .. }, _)) = self.processes.remove(&process) {
                    cgroup.kill();
                    self.dying.push(cgroup);
                    self.reap();
                }
            }
        }
        Ok(None)
    }

    /// Reaps every child that has ended, orphans included.
    fn reap(&mut self) {
        let mut status = 0;
        // Not nix's wrapper, which loses the child when a real-time signal ended it.
        // SAFETY: waitpid writes one int, which outlives the call.
        while let pid @ 1.. = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
            let code = match (libc::WIFEXITED(status), libc::WIFSIGNALED(status)) {
                (true, _) => libc::WEXITSTATUS(status),
                (_, true) => 128 + libc::WTERMSIG(status),
                // It stopped, having made init its tracer.
                _ => continue,
            };
            let mut processes = self.processes.values_mut().map(|(process, _)| process);
            if let Some(process) =
                processes.find(|process| process.is_running_as(Pid::from_raw(pid)))
            {
                process.ended(code as u8);
            }
        }
        self.dying.retain(|cgroup| !cgroup.try_remove());
    }
}
