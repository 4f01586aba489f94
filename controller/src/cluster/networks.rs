//! The networks of live runs, kept in line with policies and with the Secrets that they name.
//!
//! Those Secrets are polled, each once however many runs use it. A watch would need the right to
//! list every Secret in the cluster.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use sandboxrun_crds::{Hidden, Network, NetworkSpec, SecretKey};
use sandboxrun_rpc::{RunNetwork, ToAgent};
use sandboxrun_rules::Policies;

use super::{Action, Cluster, Now, Uid};

pub(super) const ROTATION_INTERVAL: Duration = Duration::from_secs(5);
/// Gathers the runs that agents report to a new leader into one poll.
const FIRST_POLL: Duration = Duration::from_millis(200);

/// Some keys of one Secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretRead {
    pub namespace: String,
    pub name: String,
    pub keys: BTreeSet<String>,
}

/// One live run's network, for the length of one link.
pub(super) struct Followed {
    /// With the latest value of each Secret. One that is gone or unusable has none.
    granted: Network,
    /// The Secrets of a network that the agent reported, until a read of each has ended.
    unread: BTreeSet<String>,
    /// What the agent has, if that is known.
    sent: Option<Network>,
}

#[derive(Default)]
pub(super) struct Rotation {
    pub next_poll: Option<Instant>,
    /// By namespace and name, with the runs that were live when the read began.
    reading: HashMap<(String, String), BTreeSet<Uid>>,
}

/// The keys that a spec's rules name.
pub(super) fn secret_keys(network: Option<&NetworkSpec>) -> impl Iterator<Item = &SecretKey> {
    network.into_iter().flat_map(|network| &network.egress).flat_map(|rule| {
        let password = rule.basic_auth.as_ref().map(|auth| &auth.password_secret_key_ref);
        rule.headers.iter().filter_map(|header| header.secret_key_ref.as_ref()).chain(password)
    })
}

/// Leaves out each header whose Secret has no value. Its rule stays, or a wider one might apply.
pub(super) fn drop_unfetched(network: &mut Network) {
    for rule in &mut network.egress {
        rule.headers.retain(|header| header.value.secret().is_none_or(|s| s.fetched.is_some()));
    }
}

impl Followed {
    pub fn granted(network: &Network) -> Self {
        Self { granted: network.clone(), unread: BTreeSet::new(), sent: Some(network.clone()) }
    }

    /// An agent's word gets it no Secret but those that the run or its template names.
    fn reported(mut granted: Network, named: &BTreeSet<&SecretKey>) -> Self {
        for rule in &mut granted.egress {
            rule.headers.retain(|h| h.value.secret().is_none_or(|s| named.contains(&s.from)));
        }
        let unread = granted.secrets().map(|secret| secret.from.name.clone()).collect();
        Self { granted, unread, sent: None }
    }

    /// The network to send, if the agent should have another than it has.
    fn update(&mut self, policies: &Policies) -> Option<Network> {
        let mut network = sandboxrun_rules::narrow(&self.granted, policies.allowance());
        drop_unfetched(&mut network);
        let is_news = self.unread.is_empty() && self.sent.as_ref() != Some(&network);
        is_news.then(|| self.sent.insert(network).clone())
    }
}

impl Rotation {
    fn poll_by(&mut self, at: Instant) {
        self.next_poll = Some(self.next_poll.map_or(at, |other| other.min(at)));
    }
}

impl Cluster {
    pub(super) fn follow_network(&mut self, uid: &Uid, now: Now) {
        let Some(run) = self.runs.get(uid) else { return };
        let Some(policies) = self.namespaces.selected(&run.view.id.namespace) else { return };
        let link = run.seat.node().and_then(|node| self.nodes.get_mut(node)?.link.as_mut());
        let Some(link) = link else { return };
        if let Some(network) = link.reported.remove(uid) {
            let named = self.templates.secrets_of(&run.view);
            link.networks.insert(uid.clone(), Followed::reported(network, &named));
        }
        let Some(followed) = link.networks.get_mut(uid) else { return };
        if followed.granted.secrets().next().is_some() {
            let wait = if followed.unread.is_empty() { ROTATION_INTERVAL } else { FIRST_POLL };
            self.rotation.poll_by(now.instant + wait);
        }
        if let Some(network) = followed.update(policies) {
            let message = ToAgent::Network(Box::new(RunNetwork { uid: uid.clone(), network }));
            self.actions.push(Action::Send { link: link.id, message });
        }
    }

    pub(super) fn poll_secrets(&mut self, now: Now) {
        if self.rotation.next_poll.take_if(|at| *at <= now.instant).is_none() {
            return;
        }
        let mut reads = BTreeMap::<_, (BTreeSet<String>, BTreeSet<Uid>)>::new();
        for link in self.nodes.values().filter_map(|node| node.link.as_ref()) {
            for (uid, followed) in &link.networks {
                let Some(run) = self.runs.get(uid).map(|run| &run.view) else { continue };
                for SecretKey { name, key } in followed.granted.secrets().map(|s| &s.from) {
                    let (keys, runs) =
                        reads.entry((run.id.namespace.clone(), name.clone())).or_default();
                    keys.insert(key.clone());
                    runs.insert(uid.clone());
                }
            }
        }
        for (secret, (keys, runs)) in reads {
            self.rotation.poll_by(now.instant + ROTATION_INTERVAL);
            if !self.rotation.reading.contains_key(&secret) {
                self.rotation.reading.insert(secret.clone(), runs);
                let (namespace, name) = secret;
                self.actions.push(Action::ReadSecret(SecretRead { namespace, name, keys }));
            }
        }
    }

    /// `values` is `None` if the API server gave no answer, which says nothing about the Secret.
    pub(super) fn see_secret(
        &mut self,
        SecretRead { namespace, name, keys }: SecretRead,
        values: Option<BTreeMap<String, Hidden>>,
    ) {
        let runs = self.rotation.reading.remove(&(namespace, name.clone()));
        for uid in runs.into_iter().flatten() {
            let node = self.runs.get(&uid).and_then(|run| self.nodes.get_mut(run.seat.node()?));
            let link = node.and_then(|node| node.link.as_mut());
            let Some(followed) = link.and_then(|link| link.networks.get_mut(&uid)) else {
                continue;
            };
            let mut changed = followed.unread.remove(&name);
            let was_read = |from: &SecretKey| {
                values.is_some() && from.name == name && keys.contains(&from.key)
            };
            for secret in followed.granted.secrets_mut().filter(|secret| was_read(&secret.from)) {
                let value =
                    values.as_ref().and_then(|values| values.get(&secret.from.key)).cloned();
                changed |= std::mem::replace(&mut secret.fetched, value) != secret.fetched;
            }
            self.touched.extend(changed.then_some(uid));
        }
    }
}
