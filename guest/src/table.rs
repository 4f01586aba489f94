//! The processes that the host has started, and what each of its requests does.

use std::collections::BTreeMap;

use nix::unistd::Pid;
use sandboxrun_protocol::guest::{Event, ProcessId, Request};

use crate::cgroup::Cgroup;
use crate::error::{Context, Error, Result};
use crate::process::Process;
use crate::{launch, machine, root, trust};

pub type ConnectionId = u64;

#[derive(Default)]
pub struct ProcessTable {
    pub processes: BTreeMap<ProcessId, (Process, ConnectionId)>,
    /// Cgroups of released processes whose members are still dying.
    dying: Vec<Cgroup>,
}

impl ProcessTable {
    pub fn get(&mut self, id: ProcessId) -> Result<&mut Process> {
        self.entry(id).map(|(process, _)| process)
    }

    fn entry(&mut self, id: ProcessId) -> Result<&mut (Process, ConnectionId)> {
        self.processes.get_mut(&id).ok_or_else(|| Error(format!("there is no process {}", id.0)))
    }

    pub fn carry_out(
        &mut self,
        request: Request,
        connection: ConnectionId,
    ) -> Result<Option<Event>> {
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
            Request::Trust { pem } => trust::add(&pem).to("add trusted roots")?,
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
    pub fn reap(&mut self) {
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
