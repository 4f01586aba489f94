//! One VM, and the host's watch over a program in it.

use std::fs::File;
use std::pin::pin;
use std::time::Duration;

use sandboxrun_protocol::files;
use sandboxrun_protocol::guest::{Exit, INIT_PORT, ProcessId, ProcessLimits, Program, Request};
use sandboxrun_protocol::vmm::Command;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::guest::{Ending, Guest, GuestError, Progress};
use crate::network::{Switchboard, add_trust_variables};
use crate::python::{WARM_PROCESS, WarmPython};
use crate::vmm::Vmm;
use crate::{Error, FileError, Inputs, Network, Outcome, Outputs, Shape, Usage, Verdict};

/// For a guest to boot or to answer. Generous: a busy node or an emulated one is slow, not broken.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
/// How long a guest has to end a program and hand over its last output, before the VM is killed.
const KILL_GRACE: Duration = Duration::from_secs(1);
/// The same for a program that has passed a limit: a guest with little CPU, or much memory to take
/// back, would otherwise lose its outputs.
const LIMIT_GRACE: Duration = Duration::from_secs(5);
const PARKED_CPU_MILLIS: u64 = 10;
/// The shortest wait between two looks at the CPU clock.
const CPU_CHECK_FLOOR: Duration = Duration::from_millis(5);

/// The limits on one program, beside those of its VM's [`Shape`].
#[derive(Clone, Copy, Debug)]
pub struct RunLimits {
    pub timeout: Duration,
    pub cpu_time: Option<Duration>,
    pub processes: u32,
    /// Kept of each stream.
    pub output_bytes: usize,
}

pub struct Sandbox {
    vmm: Vmm,
    pub(crate) guest: Guest<UnixStream>,
    switchboard: Switchboard,
    shape: Shape,
    cpu_millis: u64,
    spawned: u32,
    pub(crate) warm: Option<WarmPython>,
}

impl Sandbox {
    /// Waits for the init of a VM that has just been started.
    pub(crate) async fn greet(vmm: Vmm, shape: Shape, patience: Duration) -> Result<Self, Error> {
        let switchboard = Switchboard::open(&vmm).await?;
        let guest = Guest::new(vmm.connect(INIT_PORT).await?);
        let mut sandbox = Self {
            vmm,
            guest,
            switchboard,
            shape,
            cpu_millis: shape.cpu_millis,
            spawned: WARM_PROCESS.0,
            warm: None,
        };
        let greeted = timeout(patience, sandbox.guest.hello()).await;
        sandbox.came_up(greeted.map_err(|_| Error::BootTimeout(patience))?).await?;
        Ok(sandbox)
    }

    /// Makes the image the root, after which programs can run. Once only.
    pub async fn mount(&mut self, prepared: bool) -> Result<(), Error> {
        self.ask(&Request::Mount { prepared }).await
    }

    /// Has the guest read what it needs to start this program, so that a snapshot holds it.
    pub async fn prefetch(&mut self, program: Program) -> Result<(), Error> {
        self.ask(&Request::Prefetch { program: Box::new(program) }).await
    }

    /// Saves the VM into empty files, and lets it go on. The memory layer holds what differs from
    /// the layers that it was restored from; the disk layer holds the whole scratch disk.
    ///
    /// The VMM refuses a snapshot `for_anyone` once the guest has read anything of a tenant.
    pub async fn save(
        &mut self,
        for_anyone: bool,
        state: File,
        memory: File,
        disk: File,
    ) -> Result<(), Error> {
        // Requests that are still queued, such as to release the last program, would never reach
        // the restored guests.
        if self.guest.has_queued_requests() {
            self.ask(&Request::Sync).await?;
        }
        self.vmm
            .call(&Command::Save { for_anyone }, &[state, memory, disk])
            .await?
            .map_err(Error::Save)
    }

    /// Saves the files that programs have written, as a layer to give other VMs as `prepared`.
    pub async fn save_files(&mut self, disk: File) -> Result<(), Error> {
        self.ask(&Request::Sync).await?;
        self.vmm.call(&Command::SaveDisk, &[disk]).await?.map_err(Error::Save)
    }

    /// Saves the pages touched since a restore that had no working set, as one for later restores.
    pub async fn save_working_set(&self, file: File) -> Result<(), Error> {
        self.vmm.call(&Command::SaveWorkingSet, &[file]).await?.map_err(Error::Save)
    }

    /// Gives the next program a way out. It ends with that program.
    pub fn connect_network(&mut self, network: Network) {
        self.switchboard.set(Some(network));
    }

    /// Fills /in, for the next program.
    pub async fn inputs(&mut self) -> Result<Inputs, FileError> {
        // It may have been parked.
        self.vmm.cgroup().limit_cpu(self.cpu_millis).map_err(FileError::guest)?;
        Inputs::begin(self.vmm.connect(files::PORT).await.map_err(FileError::guest)?).await
    }

    /// Reads /out, after an [`Outcome`] that has `left_outputs`.
    pub async fn outputs(&mut self) -> Result<Outputs, FileError> {
        let stream = self.vmm.connect(files::PORT).await.map_err(FileError::guest)?;
        Outputs::begin(stream, self.shape.disk_bytes, self.cpu_millis).await
    }

    /// The rate for the next program. It cannot use more vCPUs than the VM has.
    pub fn set_cpu_millis(&mut self, cpu_millis: u64) {
        self.cpu_millis = cpu_millis.min(u64::from(self.shape.vcpus()) * 1000);
    }

    /// Holds the VM to a trickle of CPU until its next program. A preloaded module can leave a
    /// thread running, and nobody is charged for a VM that waits.
    pub fn park(&self) -> Result<(), Error> {
        self.vmm.cgroup().limit_cpu(PARKED_CPU_MILLIS)
    }

    /// False once its VMM has died.
    pub fn is_alive(&self) -> bool {
        self.vmm.is_alive()
    }

    async fn ask(&mut self, request: &Request) -> Result<(), Error> {
        let answer = timeout(PATIENCE, self.guest.ask(request)).await;
        self.came_up(answer.map_err(|_| Error::BootTimeout(PATIENCE))?).await
    }

    pub(crate) fn process_limits(&self, processes: u32) -> ProcessLimits {
        ProcessLimits { memory_bytes: self.shape.memory_bytes, processes }
    }

    async fn came_up(&mut self, result: Result<(), GuestError>) -> Result<(), Error> {
        match result {
            Ok(()) => Ok(()),
            Err(GuestError::Closed) => Err(Error::Boot(self.vmm.inquest().await.to_string())),
            Err(error) => Err(Error::Boot(error.to_string())),
        }
    }

    /// Runs a program to its verdict. It may start as soon as this is first polled.
    ///
    /// When `stop` fires or a limit is passed, the program is killed and its output so far is kept.
    /// Whatever the guest does, this returns within a second of `stop`, and five of a limit. The
    /// VM is then dead, unless it has outputs: the caller reads those, and destroys it.
    pub async fn run(
        &mut self,
        program: Program,
        stdin: &[u8],
        limits: RunLimits,
        stop: impl Future<Output = ()>,
    ) -> Outcome {
        self.spawned += 1;
        let mut progress = Progress::new(ProcessId(self.spawned), limits.output_bytes);
        let mut usage = Usage::default();
        let ended = match self.queue(program, stdin, limits.processes, &mut progress) {
            Ok(()) => self.supervise(limits, stop, &mut progress, &mut usage).await,
            Err(error) => Ok((Verdict::StartError(error.to_string()), None)),
        };
        self.switchboard.set(None);
        let (verdict, exit) = ended.unwrap_or_else(|error| {
            self.vmm.kill();
            (Verdict::Broken(error.to_string()), None)
        });
        usage.peak_memory_bytes =
            exit.map(|exit| exit.peak_memory_bytes.min(self.shape.guest_memory()));
        let left_outputs = exit.is_some_and(|exit| exit.left_outputs);
        Outcome { verdict, stdout: progress.stdout, stderr: progress.stderr, usage, left_outputs }
    }

    /// Hands the program to the warm interpreter if that would act as a new one; else starts it.
    fn queue(
        &mut self,
        mut program: Program,
        stdin: &[u8],
        processes: u32,
        progress: &mut Progress,
    ) -> Result<(), GuestError> {
        let limits = self.process_limits(processes);
        if let Some(roots) = self.switchboard.roots() {
            self.guest.trust(roots)?;
            add_trust_variables(&mut program.env);
        }
        if let Some(warm) = self.warm.take() {
            if let Some((script, preamble)) = warm.handover(&program) {
                progress.process = WARM_PROCESS;
                self.guest.adopt(progress, warm.written, script, limits)?;
                return self.guest.feed(progress, &[&preamble, stdin].concat());
            }
            // Its memory is needed.
            self.guest.release(WARM_PROCESS);
        }
        self.guest.spawn(progress, program, limits)?;
        self.guest.feed(progress, stdin)
    }

    async fn supervise(
        &mut self,
        limits: RunLimits,
        stop: impl Future<Output = ()>,
        progress: &mut Progress,
        usage: &mut Usage,
    ) -> Result<(Verdict, Option<Exit>), Error> {
        let Self { vmm, guest, switchboard, shape, cpu_millis, .. } = self;
        // Until now only our own code ran, at full speed. The clocks start before the request
        // leaves, because a hostile program could hold back any word that it has started.
        vmm.cgroup().limit_cpu(*cpu_millis)?;
        let cpu_before = vmm.cgroup().cpu_time()?;
        let began = Instant::now();

        let cpu_spent = async {
            let Some(budget) = limits.cpu_time else { return std::future::pending().await };
            loop {
                let used = vmm.cgroup().cpu_time()?.saturating_sub(cpu_before);
                let Some(left) = budget.checked_sub(used) else { return Ok::<_, Error>(()) };
                // Each vCPU, and the device thread, can use one second in a second.
                sleep((left / (u32::from(shape.vcpus()) + 1)).max(CPU_CHECK_FLOOR)).await;
            }
        };
        let mut stop = pin!(stop);
        let ended = tokio::select! {
            biased;
            () = &mut stop => Err(Verdict::Stopped),
            () = sleep_until(began + limits.timeout) => Err(Verdict::Timeout),
            spent = cpu_spent => spent.map(|()| Err(Verdict::CpuTimeExceeded))?,
            ending = guest.follow(progress) => Ok(ending),
        };
        usage.wall = began.elapsed();
        usage.cpu = vmm.cgroup().cpu_time()?.saturating_sub(cpu_before);

        Ok(match ended {
            Ok(Ok(Ending::Exited(exit))) => {
                guest.release(progress.process);
                let verdict = if exit.out_of_memory {
                    Verdict::OutOfMemory
                } else {
                    Verdict::Exited(exit.code)
                };
                (verdict, Some(exit))
            }
            Ok(Ok(Ending::StartFailed(message))) => (Verdict::StartError(message), None),
            Ok(Err(GuestError::Closed)) => (vmm.inquest().await.into(), None),
            Ok(Err(error)) => {
                vmm.kill();
                (Verdict::GuestCrashed(error.to_string()), None)
            }
            Err(verdict) => {
                switchboard.set(None);
                guest.kill(progress);
                let grace = async {
                    if verdict != Verdict::Stopped {
                        let _ = timeout(LIMIT_GRACE - KILL_GRACE, stop).await;
                    }
                    sleep(KILL_GRACE).await;
                };
                let exit = tokio::select! {
                    ending = guest.follow(progress) => match ending {
                        Ok(Ending::Exited(exit)) => Some(exit),
                        _ => None,
                    },
                    () = grace => None,
                };
                // The guest's word that the program has ended is not enough.
                if !exit.is_some_and(|exit| exit.left_outputs) {
                    vmm.kill();
                }
                (verdict, exit)
            }
        })
    }

    /// The VMM's process id.
    pub fn pid(&self) -> i32 {
        self.vmm.pid()
    }

    /// Kills the VM, and returns when its process, cgroup and disk are gone. Dropping a sandbox
    /// does the same in the background.
    pub async fn destroy(self) {
        self.vmm.destroy().await;
    }
}
