//! The steps that execute a run: pull, wait for a turn, boot and journal, run.

use k8s_openapi::jiff::Timestamp;
use sandboxrun_crds::{Outcome, ResolvedRun};
use sandboxrun_images::{Image, PullRequest};
use sandboxrun_rpc::Grant;
use sandboxrun_rules::{ImageDefaults, LaunchError, launch};
use sandboxrun_sandbox::{Program, RunLimits, Script};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::info;

use super::Context;
use super::progress::{Stage, Start};
use super::verdict::{self, Failure};
use crate::dispatch::Seen;
use crate::lease::Tenure;
use crate::node::until;
use crate::uid::Uid;
use crate::vms::{Turn, Vm, Vms};

pub struct Attempt<'a> {
    pub context: &'a Context,
    pub uid: &'a Uid,
    pub grant: &'a Grant,
    pub start_by: Instant,
    pub tenure: Tenure,
    pub seen: watch::Receiver<Seen>,
    pub stage: &'a watch::Sender<Stage>,
}

/// An end with no outcome from a program.
pub enum Halt {
    /// There is nothing to report to.
    Left,
    HandBack(&'static str),
    Failed(Failure),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Attempt<'_> {
    pub async fn run(&self) -> Result<Outcome, Halt> {
        let vms = self.context.vms.get().ok_or(Halt::HandBack("the node cannot boot a guest"))?;

        // Until the journal has the run, another node can still take it.
        let (image, program, turn) = tokio::select! {
            biased;
            () = self.tenure.ended() => Err(Halt::HandBack("the agent cannot renew its Lease")),
            () = until(&self.context.node, |state| state.draining) => {
                Err(Halt::HandBack("the agent is stopping"))
            }
            halt = self.interruption_before_start() => Err(halt),
            prepared = self.prepare(vms) => prepared.map_err(Halt::Failed),
        }?;

        let _covered = self.tenure.cover_program();
        let boot = async { vms.get(turn, &image).await.map_err(Failure::Boot) };
        let record =
            async { self.context.journal.record(self.uid).await.map_err(Failure::Journal) };
        let (mut vm, ()) = tokio::select! {
            biased;
            halt = self.interruption_before_start() => Err(halt),
            ready = async { tokio::try_join!(boot, record) } => ready.map_err(Halt::Failed),
        }?;

        let outcome = self.supervise(&mut vm, &image, program).await;
        vms.retire(vm);
        outcome
    }

    async fn prepare(&self, vms: &Vms) -> Result<(Image, Program, Turn), Failure> {
        let Grant { namespace, run, pull_secrets, .. } = self.grant;
        let configs: Vec<_> =
            pull_secrets.iter().map(|secret| secret.docker_config.expose().as_bytes()).collect();
        let request = PullRequest { reference: &run.image, namespace, docker_configs: &configs };
        let on_progress = |progress| drop(self.stage.send_replace(Stage::Pulling(Some(progress))));
        let image = self.context.images.pull(request, on_progress).await.map_err(Failure::Pull)?;
        self.stage.send_replace(Stage::Queued);

        let program = program(run, &image).map_err(Failure::Launch)?;
        let turn = vms.turn(&run.limits).await;
        let turn = turn.map_err(|error| Failure::Internal(error.to_string()))?;
        self.stage.send_replace(Stage::Booting);
        Ok((image, program, turn))
    }

    async fn supervise(
        &self,
        vm: &mut Vm,
        image: &Image,
        program: Program,
    ) -> Result<Outcome, Halt> {
        let ResolvedRun { limits, stdin, .. } = &self.grant.run;
        let run_limits = RunLimits {
            timeout: limits.timeout.to_std(),
            cpu_time: limits.cpu_time.map(Into::into),
            processes: limits.processes,
            output_bytes: limits.output.0 as usize,
        };
        let start = Start {
            image_digest: image.digest().into(),
            from: vm.started_from,
            at: Timestamp::now(),
        };
        self.stage.send_replace(Stage::Running(start.clone(), Instant::now()));

        info!(image = image.digest(), "starting the program");
        let mut halt = None;
        let stop = async { halt = Some(self.interruption().await) };
        let ended = vm.sandbox.run(program, stdin.as_bytes(), run_limits, stop).await;
        let stopped_by = match halt {
            Some(Halt::Failed(failure)) => Some(failure),
            Some(other) => return Err(other),
            None => None,
        };
        Ok(verdict::of_program(ended, stopped_by, start, limits))
    }

    /// Waits for a reason to end the run, whatever it is doing.
    async fn interruption(&self) -> Halt {
        let mut seen = self.seen.clone();
        tokio::select! {
            biased;
            cancelled = seen.wait_for(|seen| seen.cancel) => match cancelled {
                Ok(_) => Failure::Cancelled.into(),
                Err(_) => Halt::Left,
            },
            () = self.tenure.ended() => Failure::Fenced.into(),
            () = self.context.grace_over.cancelled() => Failure::GraceOver.into(),
        }
    }

    async fn interruption_before_start(&self) -> Halt {
        tokio::select! {
            biased;
            halt = self.interruption() => halt,
            () = sleep_until(self.start_by) => {
                let (limit, doing) = (self.grant.run.start_timeout, self.stage.borrow());
                Failure::StartTimeout { limit, doing: doing.describe(&self.grant.run.image) }.into()
            }
        }
    }
}

fn program(run: &ResolvedRun, image: &Image) -> Result<Program, LaunchError> {
    let config = image.config().clone();
    let defaults = ImageDefaults {
        entrypoint: config.entrypoint,
        cmd: config.cmd,
        env: config.env,
        user: config.user,
        working_dir: config.working_dir,
    };
    let launch = launch(run, &defaults)?;
    let script = run.script.clone().map(|script| Script { name: script.name, text: script.text });
    Ok(Program {
        argv: launch.argv,
        env: launch.env,
        working_dir: launch.working_dir,
        user: launch.user,
        script,
        read_only_root: run.read_only_root,
        unprivileged: run.unprivileged,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_script_is_where_the_command_line_says() {
        assert_eq!(sandboxrun_rules::SCRIPT_DIR, sandboxrun_protocol::guest::SCRIPT_DIR);
    }
}
