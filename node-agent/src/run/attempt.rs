//! The steps to a program's start: its image or template, a turn, a VM, its inputs and its records.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use sandboxrun_crds::{Network, Outcome};
use sandboxrun_rpc::Grant;
use sandboxrun_sandbox::Program;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Context;
use super::inputs::{program, pull};
use super::laps::Laps;
use super::progress::Stage;
use super::verdict::Failure;
use crate::audit::Trail;
use crate::catalog::Entry;
use crate::dispatch::Seen;
use crate::files::Fetch;
use crate::lease::Tenure;
use crate::network::Egress;
use crate::node::until;
use crate::uid::Uid;
use crate::vms::{Rush, Source, Turn, Vm, Vms};

/// A step that is still going after this is no longer spared the refilling of pools.
const RUSH_TIME: Duration = Duration::from_secs(2);

pub struct Attempt<'a> {
    pub context: &'a Context,
    pub uid: &'a Uid,
    pub grant: &'a Grant,
    pub template: Option<Arc<Entry>>,
    pub start_by: Instant,
    pub tenure: Tenure,
    pub seen: watch::Receiver<Seen>,
    /// The rules as they are now.
    pub network: watch::Receiver<Network>,
    pub trail: &'a Trail,
    pub stage: &'a watch::Sender<Stage>,
    pub laps: &'a Laps,
}

/// What a run holds when its program has ended, and the caller lets go of when it suits.
pub struct Spent {
    pub vm: Vm,
    pub rush: Option<Rush>,
    /// A VM that has outputs to give outlives its program.
    _covered: TaskTrackerToken,
}

/// All that a program needs but its VM.
struct Prepared {
    source: Source,
    program: Program,
    turn: Turn,
}

/// A program and its VM.
struct Ready {
    vm: Vm,
    rush: Option<Rush>,
    source: Source,
    program: Program,
}

#[expect(clippy::large_enum_variant, reason = "there is one for each run, for a moment")]
enum Staged {
    Unstarted(Prepared),
    Filled(Ready),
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
        match failure {
            Failure::Gone => Self::Left,
            failure => Self::Failed(failure),
        }
    }
}

/// Lets go of `rush` if `work` takes long.
pub async fn hurry<T>(rush: &mut Option<Rush>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    if let Ok(done) = timeout(RUSH_TIME, &mut work).await {
        return done;
    }
    *rush = None;
    work.await
}

impl Attempt<'_> {
    pub async fn run(&self, spent: &mut Option<Spent>) -> Result<Outcome, Halt> {
        let Self { context, grant, trail, .. } = self;
        let vms = context.vms.get().ok_or(Halt::HandBack("the node cannot boot a guest"))?;

        // Until the journal has the run, another node can still take it.
        let staged = tokio::select! {
            biased;
            () = self.tenure.ended() => Err(Halt::HandBack("the agent cannot renew its Lease")),
            () = until(&context.node, |state| state.draining) => {
                Err(Halt::HandBack("the agent is stopping"))
            }
            failure = self.interruption_before_start() => Err(failure.into()),
            staged = self.stage(vms) => staged.map_err(Halt::Failed),
        }?;
        let network = self.network.borrow().clone();
        let egress = Egress::open(&context.proxy, network, &grant.run.limits, trail.recorder());
        let egress = egress.map_err(Failure::Rules)?;

        let covered = self.tenure.cover_program();
        let (Staged::Unstarted(Prepared { source, .. }) | Staged::Filled(Ready { source, .. })) =
            &staged;
        let digest = source.image().digest().to_owned();
        let vm = async {
            match staged {
                Staged::Unstarted(prepared) => self.start_vm(vms, prepared).await,
                Staged::Filled(ready) => Ok(ready),
            }
        };
        let record = async { context.journal.record(self.uid).await.map_err(Failure::Journal) };
        let audit = async { trail.start(&digest, egress.network()).await.map_err(Failure::Audit) };
        let (Ready { vm, rush, source, program }, (), ()) = tokio::select! {
            biased;
            failure = self.interruption_before_start() => Err(failure),
            ready = async { tokio::try_join!(vm, record, audit) } => ready,
        }?;
        self.laps.end("vm");

        let spent = spent.insert(Spent { vm, rush, _covered: covered });
        Ok(self.execute(spent, program, source.image().digest().into(), egress).await)
    }

    /// Inputs can take minutes, so they come before the journal, and a crash costs the run nothing.
    async fn stage(&self, vms: &Arc<Vms>) -> Result<Staged, Failure> {
        let (run, prepared) = (&self.grant.run, self.prepare(vms).await?);
        if run.inputs.is_empty() {
            return Ok(Staged::Unstarted(prepared));
        }
        let mut ready = self.start_vm(vms, prepared).await?;
        self.stage.send_replace(Stage::Inputs);
        let fetched = |Fetch { path, url, bytes, error }| {
            self.trail.recorder().input(&path, &url, bytes, error.as_deref());
        };
        let deliver = self.context.files.deliver(ready.vm.sandbox(), run, &fetched);
        hurry(&mut ready.rush, deliver).await.map_err(Failure::Input)?;
        self.laps.end("inputs");
        Ok(Staged::Filled(ready))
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
        let turn = vms.turn(&source, run).await;
        self.laps.end("turn");
        enter(Stage::Booting);
        Ok(Prepared { source, program, turn })
    }

    /// A snapshot that turns out to be damaged is built again, and does not fail the run.
    async fn start_vm(&self, vms: &Arc<Vms>, mut prepared: Prepared) -> Result<Ready, Failure> {
        loop {
            let Prepared { source, program, turn } = prepared;
            match vms.get(turn, &source).await {
                Ok((vm, rush)) => return Ok(Ready { vm, rush: Some(rush), source, program }),
                Err(_) if source.is_lost() => drop(source),
                Err(error) => return Err(Failure::Boot(error)),
            }
            prepared = self.prepare(vms).await?;
        }
    }

    /// Waits for a reason to end the program.
    pub(super) async fn interruption(&self) -> Failure {
        let mut seen = self.seen.clone();
        tokio::select! {
            biased;
            true = async { seen.wait_for(|seen| seen.cancel).await.is_ok() } => Failure::Cancelled,
            failure = self.abandonment() => failure,
        }
    }

    /// Waits for a reason to end the run, whatever it is doing.
    pub(super) async fn abandonment(&self) -> Failure {
        let mut seen = self.seen.clone();
        tokio::select! {
            biased;
            () = async { while seen.changed().await.is_ok() {} } => Failure::Gone,
            () = self.tenure.ended() => Failure::Fenced,
            () = self.context.grace_over.cancelled() => Failure::GraceOver,
        }
    }

    async fn interruption_before_start(&self) -> Failure {
        tokio::select! {
            biased;
            failure = self.interruption() => failure,
            () = sleep_until(self.start_by) => {
                let (limit, doing) = (self.grant.run.start_timeout, self.stage.borrow());
                Failure::StartTimeout { limit, doing: doing.describe(&self.grant.run.image) }
            }
        }
    }
}
