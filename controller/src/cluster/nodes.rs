//! Each node's link, and the runs that its agent holds. `sandboxrun_rpc::message` has the rules.

use std::collections::{BTreeSet, HashMap};

use sandboxrun_crds::{Bytes, Millicores, Network, Resources};
use sandboxrun_rpc::message::MAX_OFFERED_IMAGES;
use sandboxrun_rpc::{Grant, GrantId, HandBack, Hello, Offer, RunNetwork, ToAgent, ToController};
use sandboxrun_rules::placement::quota::Usage;
use sandboxrun_rules::placement::{self, Agent};

use super::liveness::Liveness;
use super::networks::Followed;
use super::runs::{Run, Seat};
use super::steps::Standing;
use super::templates::Shelf;
use super::{Action, Cluster, LinkId, Now, Setback, Uid};

/// The first version of the link that has networks, inputs and retention.
const NETWORKS_SINCE: u32 = 2;

pub(super) struct NodeState {
    pub link: Option<OpenLink>,
    /// A hello can be slow to review. One from before this link is out of date, and dangerous:
    /// it leaves out the runs that have been granted since.
    newest_link: Option<LinkId>,
    pub liveness: Liveness,
    /// The runs that are seated here.
    pub runs: BTreeSet<Uid>,
    /// What the ledger holds for the templates that are being built here.
    pub builds: Resources,
    /// The same builds, as each counts against the quota of its namespace.
    pub quota_builds: Vec<(String, Usage)>,
}

pub(super) struct OpenLink {
    pub id: LinkId,
    /// Its agent would ignore networks, inputs and retention, and be cut off by news of them.
    pub outdated: bool,
    pub shelf: Shelf,
    journal_id: String,
    offer: Offer,
    /// With its grant, if that went down this link.
    pub held: HashMap<Uid, Option<GrantId>>,
    /// Of the held runs that have egress rules.
    pub networks: HashMap<Uid, Followed>,
    /// What the agent says that a run was granted, until that run has been seen.
    pub reported: HashMap<Uid, Network>,
}

impl NodeState {
    /// The journal to bind under, if the node takes runs.
    pub fn open_journal(&self) -> Option<&str> {
        let link = self.link.as_ref()?;
        let accepting = link.offer.usable && !link.offer.draining && !self.liveness.lost;
        accepting.then_some(&link.journal_id)
    }

    fn link_mut(&mut self, id: LinkId) -> Option<&mut OpenLink> {
        self.link.as_mut().filter(|link| link.id == id)
    }
}

impl Cluster {
    pub(super) fn node_mut(&mut self, name: &str, now: Now) -> &mut NodeState {
        self.nodes.entry(name.to_owned()).or_insert_with(|| NodeState {
            link: None,
            newest_link: None,
            liveness: Liveness::new(now),
            runs: BTreeSet::new(),
            builds: Resources::default(),
            quota_builds: Vec::new(),
        })
    }

    pub(super) fn open_link(&mut self, id: LinkId, version: u32, hello: Hello, now: Now) {
        let Hello { node_name, journal_id, held, offer, .. } = hello;
        let state = self.node_mut(&node_name, now);
        if state.newest_link > Some(id) {
            return self.actions.push(Action::CloseLink(id));
        }
        state.newest_link = Some(id);
        let held = held.into_iter().map(|uid| (uid, None)).collect();
        let replaced = state.link.replace(OpenLink {
            id,
            outdated: version < NETWORKS_SINCE,
            shelf: Shelf::new(now),
            journal_id,
            offer,
            held,
            networks: HashMap::new(),
            reported: HashMap::new(),
        });
        self.new_links.insert(id);
        self.actions.extend(replaced.map(|link| Action::CloseLink(link.id)));
        self.update_agent(&node_name);
        self.touch_runs_on(&node_name);
    }

    pub(super) fn close_link(&mut self, id: LinkId, node: &str) {
        if let Some(state) = self.nodes.get_mut(node) {
            state.link.take_if(|link| link.id == id);
            self.update_agent(node);
        }
    }

    pub(super) fn hear(&mut self, id: LinkId, node: &str, message: ToController) {
        let Some(state) = self.nodes.get_mut(node) else { return };
        let seated = |uid| state.runs.contains(uid);
        let is_seated = matches!(&message, ToController::HandBack(back) if seated(&back.uid));
        let Some(link) = state.link_mut(id) else { return };
        match message {
            ToController::Offer(offer) => {
                link.offer = offer;
                self.update_agent(node);
            }
            ToController::Template(report) => {
                link.shelf.hear(report);
                self.templates.hurry();
                self.update_agent(node);
            }
            ToController::Granted(granted) => {
                let RunNetwork { uid, network } = *granted;
                // Of a run that was granted on this link, the controller knows better.
                if link.held.get(&uid) == Some(&None) {
                    link.reported.insert(uid.clone(), network);
                    self.touched.push(uid);
                }
            }
            ToController::HandBack(HandBack { uid, grant, why }) => {
                if link.held.get(&uid).is_none_or(|held| held.is_some_and(|held| held != grant)) {
                    return;
                }
                link.held.remove(&uid);
                // An agent speaks only for the runs on its own node.
                if let Some(run) = self.runs.get_mut(&uid).filter(|_| is_seated) {
                    run.setback = Some(Setback::Requeue(why));
                    self.touched.push(uid);
                }
            }
        }
    }

    /// Sends a prepared grant, unless something has changed since the bind.
    pub(super) fn grant(&mut self, uid: Uid, prepared: Result<Box<Grant>, Setback>, now: Now) {
        self.catch_up(now);
        let Some(run) = self.runs.get_mut(&uid) else { return };
        run.preparing = false;
        let judged_by = run.basis.as_ref().map(|basis| &basis.grounds.policies);
        let prepared = match self.namespaces.selected(&run.view.id.namespace) {
            present if present == judged_by => prepared,
            _ => Err(Setback::policies_changed()),
        };
        let sent = prepared.and_then(|grant| {
            let template = grant.template.as_ref().map(|order| &order.template);
            let needs_current_agent = placement::needs_current_agent(&grant.run)
                || template.is_some_and(placement::build_needs_current_agent);
            let wanted = run.view.live().is_some() && !run.view.is_withdrawn();
            let link = (grant.status.node_name.as_ref())
                .and_then(|node| self.nodes.get_mut(node))
                .filter(|state| wanted && state.runs.contains(&uid))
                .filter(|state| state.open_journal() == grant.status.journal_id.as_deref())
                .and_then(|state| state.link.as_mut())
                .filter(|link| !(link.outdated && needs_current_agent))
                .ok_or_else(|| Setback::Requeue("its agent stopped taking runs".into()))?;
            link.held.insert(uid.clone(), Some(grant.id));
            if !grant.run.network.egress.is_empty() {
                link.networks.insert(uid.clone(), Followed::granted(&grant.run.network));
            }
            if let Some(order) = &grant.template {
                link.shelf.expect(&order.key);
                self.templates.hurry();
            }
            self.actions.push(Action::Send { link: link.id, message: ToAgent::Grant(grant) });
            Ok(())
        });
        run.setback = sent.err();
        self.touched.push(uid);
    }

    pub(super) fn standing(&self, run: &Run, now: Now) -> Standing {
        let Seat::On { node, bound, .. } = &run.seat else {
            return match run.basis.as_ref().map(|basis| &basis.plan) {
                Some(Err(outcome)) => Standing::Unresolvable(outcome.clone()),
                _ => Standing::Waiting { since: run.waiting_since },
            };
        };
        let Some(state) = self.nodes.get(node).filter(|_| *bound) else { return Standing::Placed };
        if let Some(setback) = &run.setback {
            return Standing::Dropped(setback.clone());
        }
        let journal = run.view.live().and_then(|live| live.status.journal_id.as_ref());
        match &state.link {
            Some(link) if Some(&link.journal_id) != journal => Standing::JournalLost,
            Some(link) if !link.held.contains_key(&run.view.id.uid) => Standing::Dropped(
                Setback::Requeue("the agent or its link to the controller restarted".into()),
            ),
            _ if state.liveness.lost => Standing::AgentLost,
            _ => Standing::Held { agent_seen: self.contact.witnessed(&state.liveness, now) },
        }
    }

    pub(super) fn update_agent(&mut self, node: &str) {
        let agent = self.nodes.get(node).and_then(|state| {
            let link = state.link.as_ref()?;
            let Offer { cpu_millis, memory_bytes, images, .. } = &link.offer;
            Some(Agent {
                accepting: state.open_journal().is_some(),
                outdated: link.outdated,
                capacity: Resources { cpu: Millicores(*cpu_millis), memory: Bytes(*memory_bytes) },
                images: images.iter().take(MAX_OFFERED_IMAGES).cloned().collect(),
                templates: link.shelf.stock(),
            })
        });
        self.scheduler.set_agent(node, agent);
    }

    pub(super) fn touch_runs_on(&mut self, node: &str) {
        self.touched.extend(self.nodes.get(node).into_iter().flat_map(|state| state.runs.clone()));
    }
}
