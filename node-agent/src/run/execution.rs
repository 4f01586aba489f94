//! From a program's start to its outcome, with its traffic and the files that it left.

use k8s_openapi::jiff::Timestamp;
use sandboxrun_crds::{Outcome, ResolvedRun};
use sandboxrun_sandbox::Program;
use tokio::time::Instant;
use tracing::info;

use super::attempt::{Attempt, Spent, hurry};
use super::inputs::run_limits;
use super::progress::{Stage, Start};
use super::verdict::{self, Failure};
use super::with_copy;
use crate::files::Owner;
use crate::journal::RunResult;
use crate::network::Egress;

impl Attempt<'_> {
    pub(super) async fn execute(
        &self,
        spent: &mut Spent,
        program: Program,
        image_digest: String,
        mut egress: Egress,
    ) -> Outcome {
        let Spent { vm, rush, .. } = spent;
        let ResolvedRun { limits, stdin, .. } = &self.grant.run;
        let start = Start { image_digest, from: vm.started_from, at: Timestamp::now() };
        self.stage.send_replace(Stage::Running(start.clone(), Instant::now()));

        info!(from = ?start.from, "starting the program");
        egress.connect(vm.sandbox());
        let mut stopped_by = None;
        let stop = async { stopped_by = Some(self.interruption().await) };
        let run = vm.sandbox().run(program, stdin.as_bytes(), run_limits(limits), stop);
        let ended = tokio::select! {
            biased;
            never = egress.follow(self.network.clone(), Clone::clone) => match never {},
            ended = hurry(rush, run) => ended,
        };
        let traffic = egress.close().await;
        self.laps.end("program");

        let left_outputs = ended.left_outputs;
        let mut outcome = verdict::of_program(ended, stopped_by, start, limits);
        traffic.add_to(&mut outcome);
        if left_outputs {
            self.collect(spent, &mut outcome).await;
            self.laps.end("outputs");
        }
        outcome
    }

    /// Meanwhile the state folder has the result that is true if the agent dies now.
    async fn collect(&self, Spent { vm, rush, .. }: &mut Spent, outcome: &mut Outcome) {
        let Self { context, grant, uid, .. } = self;
        let owner = Owner { namespace: &grant.namespace, uid: uid.as_str() };
        let stop = async { self.abandonment().await.why_outputs_are_lost().to_owned() };
        let collect = hurry(rush, context.files.collect(vm.sandbox(), owner, &grant.run, stop));
        let meanwhile =
            RunResult::now(verdict::without_outputs(outcome.clone(), &Failure::AgentDied));
        let copy = grant.run.retention.is_standard().then_some(&meanwhile);
        with_copy(&context.journal, uid, copy, collect).await.add_to(outcome);
    }
}
