//! One VM, and the host's watch over a program in it.

use std::pin::pin;
use std::time::Duration;

use sandboxrun_protocol::guest::{INIT_PORT, ProcessId, ProcessLimits, Program};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::guest::{Ending, Guest, GuestError, Progress};
use crate::vmm::Vmm;
use crate::{Error, Outcome, Shape, Usage, Verdict};

/// How long a guest has to end a program and hand over its last output, before the VM is killed.
const KILL_GRACE: Duration = Duration::from_secs(1);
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
    guest: Guest<UnixStream>,
    shape: Shape,
    spawned: u32,
}

impl Sandbox {
    /// Waits for the init of a VM that has just been started.
    pub(crate) async fn greet(vmm: Vmm, shape: Shape, patience: Duration) -> Result<Self, Error> {
        let guest = Guest::new(vmm.connect(INIT_PORT).await?);
        let mut sandbox = Self { vmm, guest, shape, spawned: 0 };
        let greeted = timeout(patience, sandbox.guest.hello()).await;
        sandbox.came_up(greeted.map_err(|_| Error::BootTimeout(patience))?).await
    }

    pub(crate) async fn mount(mut self, patience: Duration) -> Result<Self, Error> {
        let mounted = timeout(patience, self.guest.mount()).await;
        self.came_up(mounted.map_err(|_| Error::BootTimeout(patience))?).await
    }

    async fn came_up(mut self, result: Result<(), GuestError>) -> Result<Self, Error> {
        match result {
            Ok(()) => Ok(self),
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
        let verdict = self.supervise(program, stdin, limits, stop, &mut progress, &mut usage).await;
        let verdict = verdict.unwrap_or_else(|error| {
            self.vmm.kill();
            Verdict::Broken(error.to_string())
        });
        Outcome { verdict, stdout: progress.stdout, stderr: progress.stderr, usage }
    }

    async fn supervise(
        &mut self,
        program: Program,
        stdin: &[u8],
        limits: RunLimits,
        stop: impl Future<Output = ()>,
        progress: &mut Progress,
        usage: &mut Usage,
    ) -> Result<Verdict, Error> {
        let Self { vmm, guest, shape, .. } = self;
        let in_guest =
            ProcessLimits { memory_bytes: shape.memory_bytes, processes: limits.processes };
        if let Err(error) = guest.spawn(progress, program, stdin, in_guest) {
            return Ok(Verdict::StartError(error.to_string()));
        }
        // Until now only our own code ran, at full speed. The clocks start before the request
        // leaves, because a hostile program could hold back any word that it has started.
        vmm.cgroup().limit_cpu(shape.cpu_millis)?;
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
                guest.release(progress);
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
