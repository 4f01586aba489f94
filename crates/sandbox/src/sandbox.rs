//! One VM, and the host's watch over a program in it.

use std::fs::File;
use std::pin::pin;
use std::time::Duration;

use sandboxrun_protocol::guest::{INIT_PORT, ProcessId, ProcessLimits, Program, Request};
use sandboxrun_protocol::vmm::Command;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::guest::{Ending, Guest, GuestError, Progress};
use crate::python::{WARM_PROCESS, WarmPython};
use crate::vmm::Vmm;
use crate::{Error, Outcome, Shape, Usage, Verdict};

/// For a guest to boot or to answer. Generous: a busy node or an emulated one is slow, not broken.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
/// How long a guest has to end a program and hand over its last output, before the VM is killed.
const KILL_GRACE: Duration = Duration::from_secs(1);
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
    shape: Shape,
    cpu_millis: u64,
    spawned: u32,
    pub(crate) warm: Option<WarmPython>,
}

impl Sandbox {
    /// Waits for the init of a VM that has just been started.
    pub(crate) async fn greet(vmm: Vmm, shape: Shape, patience: Duration) -> Result<Self, Error> {
        let guest = Guest::new(vmm.connect(INIT_PORT).await?);
        let mut sandbox = Self {
            vmm,
            guest,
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
    /// That takes at most a second more, whatever the guest does.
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
        let verdict = match self.queue(program, stdin, limits.processes, &mut progress) {
            Ok(()) => self.supervise(limits, stop, &mut progress, &mut usage).await,
            Err(error) => Ok(Verdict::StartError(error.to_string())),
        };
        let verdict = verdict.unwrap_or_else(|error| {
            self.vmm.kill();
            Verdict::Broken(error.to_string())
        });
        Outcome { verdict, stdout: progress.stdout, stderr: progress.stderr, usage }
    }

    /// Hands the program to the warm interpreter if that would act as a new one; else starts it.
    fn queue(
        &mut self,
        program: Program,
        stdin: &[u8],
        processes: u32,
        progress: &mut Progress,
    ) -> Result<(), GuestError> {
        let limits = self.process_limits(processes);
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
    ) -> Result<Verdict, Error> {
        let Self { vmm, guest, shape, cpu_millis, .. } = self;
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
        let ended = tokio::select! {
            biased;
            () = pin!(stop) => Err(Verdict::Stopped),
            () = sleep_until(began + limits.timeout) => Err(Verdict::Timeout),
            spent = cpu_spent => spent.map(|()| Err(Verdict::CpuTimeExceeded))?,
            ending = guest.follow(progress) => Ok(ending),
        };
        usage.wall = began.elapsed();
        usage.cpu = vmm.cgroup().cpu_time()?.saturating_sub(cpu_before);

        Ok(match ended {
            Ok(Ok(Ending::Exited(exit))) => {
                usage.peak_memory_bytes = Some(exit.peak_memory_bytes.min(shape.guest_memory()));
                guest.release(progress.process);
                if exit.out_of_memory { Verdict::OutOfMemory } else { Verdict::Exited(exit.code) }
            }
            Ok(Ok(Ending::StartFailed(message))) => Verdict::StartError(message),
            Ok(Err(GuestError::Closed)) => vmm.inquest().await.into(),
            Ok(Err(error)) => {
                vmm.kill();
                Verdict::GuestCrashed(error.to_string())
            }
            Err(verdict) => {
                guest.kill(progress);
                if let Ok(Ok(Ending::Exited(exit))) =
                    timeout(KILL_GRACE, guest.follow(progress)).await
                {
                    usage.peak_memory_bytes =
                        Some(exit.peak_memory_bytes.min(shape.guest_memory()));
                }
                // The guest's word that the program has ended is not enough.
                vmm.kill();
                verdict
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
