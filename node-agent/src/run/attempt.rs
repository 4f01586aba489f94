//! The steps that execute a run: get its image or template, a turn, a VM and a record; then run.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use sandboxrun_crds::{Outcome, ResolvedRun};
use sandboxrun_rpc::Grant;
use sandboxrun_sandbox::Program;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::info;

use super::Context;
use super::inputs::{program, pull, run_limits};
use super::laps::Laps;
use super::progress::{Stage, Start};
use super::verdict::{self, Failure};
use crate::catalog::Entry;
use crate::dispatch::Seen;
use crate::lease::Tenure;
use crate::node::until;
use crate::uid::Uid;
use crate::vms::{Rush, Source, Turn, Vm, Vms};

/// A program that is still going after this is no longer spared the refilling of pools.
const RUSH_TIME: Duration = Duration::from_secs(2);

pub struct Attempt<'a> {
    pub context: &'a Context,
    pub uid: &'a Uid,
    pub grant: &'a Grant,
    pub template: Option<Arc<Entry>>,
    pub start_by: Instant,
    pub tenure: Tenure,
    pub seen: watch::Receiver<Seen>,
    pub stage: &'a watch::Sender<Stage>,
    pub laps: &'a Laps,
}

/// What a run holds when its program has ended, and the caller lets go of when it suits.
pub struct Spent {
    vm: Vm,
    rush: Option<Rush>,
}

/// All that a program needs but its VM.
struct Prepared {
    source: Source,
    program: Program,
    turn: Turn,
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
    pub async fn run(&self, spent: &mut Option<Spent>) -> Result<Outcome, Halt> {
        let vms = self.context.vms.get().ok_or(Halt::HandBack("the node cannot boot a guest"))?;

        // Until the journal has the run, another node can still take it.
        let prepared = tokio::select! {
            biased;
            () = self.tenure.ended() => Err(Halt::HandBack("the agent cannot renew its Lease")),
            () = until(&self.context.node, |state| state.draining) => {
                Err(Halt::HandBack("the agent is stopping"))
            }
            halt = self.interruption_before_start() => Err(halt),
            prepared = self.prepare(vms) => prepared.map_err(Halt::Failed),
        }?;

        let _covered = self.tenure.cover_program();
        let record =
            async { self.context.journal.record(self.uid).await.map_err(Failure::Journal) };
        let ((vm, rush, source, program), ()) = tokio::select! {
            biased;
            halt = self.interruption_before_start() => Err(halt),
            ready = async { tokio::try_join!(self.start_vm(vms, prepared), record) } => {
                ready.map_err(Halt::Failed)
            }
        }?;
        self.laps.end("vm");

        let outcome =
            self.supervise(spent.insert(Spent { vm, rush: Some(rush) }), &source, program).await;
        self.laps.end("program");
        outcome
    }

    async fn prepare(&self, vms: &Arc<Vms>) -> Result<Prepared, Failure> {
        let Grant { namespace, run, pull_secrets, .. } = self.grant;
        let enter = |stage| drop(self.stage.send_replace(stage));
        let source = match &self.template {
            Some(template) => {
                let source = template.source(|failure| enter(Stage::Template(failure))).await;
                source.map_err(Failure::Template)?
            }
            None => {
                let on_progress = |progress| enter(Stage::Pulling(Some(progress)));
                let image = pull(self.context, &run.image, namespace, pull_secrets, on_progress);
                Source::Image(image.await.map_err(Failure::Pull)?)
            }
        };
        self.laps.end("source");
        enter(Stage::Queued);

        let program = program(run, source.image()).map_err(Failure::Launch)?;
        let turn = vms.turn(&source, &run.limits).await;
        self.laps.end("turn");
        enter(Stage::Booting);
        Ok(Prepared { source, program, turn })
    }

    /// A snapshot that turns out to be damaged is built again, and does not fail the run.
    async fn start_vm(
        &self,
        vms: &Arc<Vms>,
        mut prepared: Prepared,
    ) -> Result<(Vm, Rush, Source, Program), Failure> {
        loop {
            let Prepared { source, program, turn } = prepared;
            match vms.get(turn, &source).await {
                Ok((vm, rush)) => return Ok((vm, rush, source, program)),
                Err(_) if source.is_lost() => drop(source),
                Err(error) => return Err(Failure::Boot(error)),
            }
            prepared = self.prepare(vms).await?;
        }
    }

    async fn supervise(
        &self,
        Spent { vm, rush }: &mut Spent,
        source: &Source,
        program: Program,
    ) -> Result<Outcome, Halt> {
        let ResolvedRun { limits, stdin, .. } = &self.grant.run;
        let (image_digest, from) = (source.image().digest().into(), vm.started_from);
        let start = Start { image_digest, from, at: Timestamp::now() };
        self.stage.send_replace(Stage::Running(start.clone(), Instant::now()));

        info!(?from, "starting the program");
        let mut halt = None;
        let stop = async {
            halt = timeout(RUSH_TIME, self.interruption()).await.ok();
            if halt.is_none() {
                *rush = None;
                halt = Some(self.interruption().await);
            }
        };
        let ended = vm.sandbox().run(program, stdin.as_bytes(), run_limits(limits), stop).await;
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
