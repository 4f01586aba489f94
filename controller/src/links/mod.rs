//! Accepts agents' links, and carries messages between each and the leader's loop.

mod review;

use std::sync::Arc;
use std::time::Duration;

use sandboxrun_rpc::{ControllerLink, Hello, Incoming, LinkError, Listener};
use sandboxrun_rpc::{ToAgent, ToController};
use tokio::sync::mpsc::{self, Sender, UnboundedReceiver, UnboundedSender};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

pub use self::review::Reviewer;
use crate::cluster::LinkId;

/// Connections that have not yet proved who they are.
const CONCURRENT_HANDSHAKES: usize = 256;
const ACCEPT_RETRY: Duration = Duration::from_millis(200);

pub enum LinkEvent {
    /// Dropping `sender` closes the link. A link that takes nothing for 30 s closes too.
    Opened {
        link: LinkId,
        version: u32,
        hello: Hello,
        sender: UnboundedSender<ToAgent>,
    },
    Said {
        link: LinkId,
        node: String,
        message: ToController,
    },
    Closed {
        link: LinkId,
        node: String,
    },
}

pub async fn serve(listener: Listener, reviewer: Reviewer, events: Sender<LinkEvent>) {
    let handshakes = Arc::new(Semaphore::new(CONCURRENT_HANDSHAKES));
    let mut links = JoinSet::new();
    for id in (0..).map(LinkId) {
        let Ok(permit) = handshakes.clone().acquire_owned().await else { return };
        match listener.accept().await {
            Ok(incoming) => {
                links.spawn(attend(incoming, id, permit, reviewer.clone(), events.clone()));
            }
            Err(error) => {
                warn!("cannot accept a link: {error}");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
        while links.try_join_next().is_some() {}
    }
}

async fn attend(
    incoming: Incoming,
    id: LinkId,
    handshake: OwnedSemaphorePermit,
    reviewer: Reviewer,
    events: Sender<LinkEvent>,
) {
    let Some((version, hello, link)) = admit(incoming, &reviewer).await else { return };
    drop(handshake);
    let node = hello.node_name.clone();
    info!(node, version, held = hello.held.len(), "an agent connected");
    let (sender, outbox) = mpsc::unbounded_channel();
    let _ = events.send(LinkEvent::Opened { link: id, version, hello, sender }).await;
    match relay(link, id, &node, outbox, &events).await {
        Ok(()) => info!(node, "closed a link that a newer one replaces"),
        Err(error) => info!(node, "an agent disconnected: {error}"),
    }
    let _ = events.send(LinkEvent::Closed { link: id, node }).await;
}

async fn admit(incoming: Incoming, reviewer: &Reviewer) -> Option<(u32, Hello, ControllerLink)> {
    let peer = incoming.peer;
    let failed = |error: &LinkError| debug!(%peer, "a handshake failed: {error}");
    let (hello, applicant) = incoming.hello().await.inspect_err(failed).ok()?;
    if let Err(refusal) = reviewer.review(&hello).await {
        warn!(%peer, "refused a link: {refusal}");
        applicant.refuse(refusal.to_string()).await;
        return None;
    }
    Some((applicant.version(), hello, applicant.welcome().await.inspect_err(failed).ok()?))
}

async fn relay(
    mut link: ControllerLink,
    id: LinkId,
    node: &str,
    mut outbox: UnboundedReceiver<ToAgent>,
    events: &Sender<LinkEvent>,
) -> Result<(), LinkError> {
    loop {
        tokio::select! {
            message = outbox.recv() => match message {
                Some(message) => link.send(&message).await?,
                None => return Ok(()),
            },
            message = link.recv() => {
                let said = LinkEvent::Said { link: id, node: node.to_owned(), message: message? };
                let _ = events.send(said).await;
            }
        }
    }
}
