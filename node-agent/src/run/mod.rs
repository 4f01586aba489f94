//! One run on this node, from its grant to its final status.

mod attempt;
mod progress;
mod status;
mod verdict;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use kube::Client;
use sandboxrun_images::Store;
use sandboxrun_rpc::{Grant, HandBack};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span, info, info_span};

use self::attempt::{Attempt, Halt};
use self::progress::Stage;
use self::status::{ApiServer, Writer};
use self::verdict::Failure;
use crate::dispatch::Seen;
use crate::journal::{Journal, RunResult};
use crate::lease::Tenure;
use crate::node::Node;
use crate::uid::Uid;
use crate::vms::Vms;

/// What all runs share.
pub struct Context {
    pub client: Client,
    pub node_name: String,
    pub node: Node,
    pub journal: Journal,
    pub images: Store,
    /// Set before the node admits a run.
    pub vms: OnceLock<Vms>,
    /// The agent is stopping, and programs have had their time.
    pub grace_over: CancellationToken,
}

pub enum Ended {
    Reported,
    /// The run was deleted, ended by another, or unbound.
    Left,
    HandedBack(HandBack),
}

pub async fn execute(
    context: Arc<Context>,
    seen: watch::Receiver<Seen>,
    grant: Box<Grant>,
    granted_at: Instant,
    tenure: Tenure,
) -> (Uid, Ended) {
    let (uid, span) = identify(&seen);
    let task = async {
        let mut writer = Writer::new(ApiServer::new(&context), seen.clone());
        let stage = watch::Sender::new(Stage::Pulling(None));
        let attempt = Attempt {
            context: &context,
            uid: &uid,
            grant: &grant,
            start_by: granted_at + grant.start_within,
            tenure,
            seen,
            stage: &stage,
        };
        let ending = tokio::select! {
            // A fault in the handling of one image or guest must not end the node's other runs.
            ending = AssertUnwindSafe(attempt.run()).catch_unwind() => ending,
            never = progress::publish(&mut writer, stage.subscribe(), &grant.run.image) => match never {},
        };
        let outcome = match ending {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(Halt::Failed(failure))) => failure.before_start(),
            Ok(Err(Halt::Left)) => return Ended::Left,
            Ok(Err(Halt::HandBack(why))) => {
                let (uid, why) = (uid.to_string(), why.into());
                return Ended::HandedBack(HandBack { uid, grant: grant.id, why });
            }
            Err(_) => Failure::Internal("the agent met a fault of its own".into()).after_start(),
        };
        drop(grant);
        let result = RunResult::now(outcome);
        let keep = async {
            // A run that is not in the journal is placed again if its result is lost.
            if context.journal.may_have_started(&uid) {
                context.journal.results.keep(&uid, &result).await;
            }
        };
        let ((), ended) = tokio::join!(keep, report(&mut writer, &result));
        context.journal.results.discard(&uid).await;
        ended
    };
    let ended = task.instrument(span).await;
    (uid, ended)
}

/// Reports a run that an earlier agent had, with its result if one was kept.
pub async fn recover(context: Arc<Context>, seen: watch::Receiver<Seen>) -> (Uid, Ended) {
    let (uid, span) = identify(&seen);
    let kept = context.journal.results.load(&uid).await;
    let result = kept.unwrap_or_else(|| RunResult::now(Failure::AgentDied.after_start()));
    let mut writer = Writer::new(ApiServer::new(&context), seen);
    let ended = report(&mut writer, &result).instrument(span).await;
    context.journal.results.discard(&uid).await;
    (uid, ended)
}

async fn report(writer: &mut Writer<ApiServer>, result: &RunResult) -> Ended {
    info!(reason = %result.outcome.reason, exit_code = result.outcome.exit_code, "finished");
    if writer.finish(result).await { Ended::Reported } else { Ended::Left }
}

fn identify(seen: &watch::Receiver<Seen>) -> (Uid, Span) {
    let Seen { uid, namespace, name, .. } = &*seen.borrow();
    (uid.clone(), info_span!("run", %namespace, %name, %uid))
}
