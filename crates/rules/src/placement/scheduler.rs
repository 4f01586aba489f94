//! The queue of waiting runs, and the ledger of what each node has been given.
//!
//! Runs are taken by priority, then age. One that must wait holds the suitable node that is
//! closest to having room, so that runs behind it cannot keep that node full. One that suits no
//! node holds nothing.
//!
//! Runs with equal demands form a class, which a pass drops whole once it has no node left. So a
//! pass costs about nodes × (classes + runs placed), however many runs wait.

mod pass;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use sandboxrun_crds::Resources;

use super::explanation::{Explanation, explain};
use super::fit::{Agent, Demand, Node, Stock, full_image_name};

/// A run that wants a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub demand: Demand,
    pub image: String,
    pub priority: i32,
    pub created: Timestamp,
}

/// A run's place in the queue.
#[derive(Clone, Debug)]
pub struct Ticket {
    demand: Arc<Demand>,
    rank: Rank,
}

/// The least goes first. Creation times are whole seconds, so arrival breaks ties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    priority: Reverse<i32>,
    created: Timestamp,
    arrival: u64,
}

struct Waiting<K> {
    key: K,
    image: String,
}

struct Class<K> {
    waiting: BTreeMap<Rank, Waiting<K>>,
    explanation: Option<Explanation>,
    /// The `Scheduler::layout` under which no node suited this class.
    unplaceable_in: Option<u64>,
}

#[derive(Default)]
struct Slot {
    node: Option<Node>,
    agent: Option<Agent>,
    used: Resources,
}

/// Places runs, which it knows by keys of type `K`.
pub struct Scheduler<K> {
    slots: BTreeMap<String, Slot>,
    classes: BTreeMap<Arc<Demand>, Class<K>>,
    arrivals: u64,
    /// Counts the changes to which nodes suit which runs.
    layout: u64,
    explained_layout: u64,
    needs_pass: bool,
}

impl<K> Default for Scheduler<K> {
    fn default() -> Self {
        Self {
            slots: BTreeMap::new(),
            classes: BTreeMap::new(),
            arrivals: 0,
            layout: 0,
            explained_layout: 0,
            needs_pass: false,
        }
    }
}

impl<K: Clone> Scheduler<K> {
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.slots.get(name)?.node.as_ref()
    }

    pub fn used(&self, name: &str) -> Resources {
        self.slots.get(name).map(|slot| slot.used).unwrap_or_default()
    }

    /// The nodes that `demand` could use were they empty, each with its capacity.
    pub fn suited(&self, demand: &Demand) -> impl Iterator<Item = (&str, Resources)> {
        self.slots.iter().filter_map(|(name, slot)| {
            let agent = demand.check(slot.node.as_ref()?, slot.agent.as_ref()).ok()?;
            Some((name.as_str(), agent.capacity))
        })
    }

    /// Why no node takes a template, whose demand is `demand`.
    pub fn explain_template(&self, demand: &Demand) -> Explanation {
        explain("template", demand, nodes(&self.slots))
    }

    pub fn set_node(&mut self, name: &str, node: Option<Node>) {
        if self.node(name) != node.as_ref() {
            self.edit(name, |slot| slot.node = node);
            self.change_layout();
        }
    }

    pub fn set_agent(&mut self, name: &str, agent: Option<Agent>) {
        let terms = |agent: &Option<Agent>| {
            let Agent { accepting, capacity, templates, .. } = agent.as_ref()?;
            let failed = templates.iter().filter(|(_, stock)| **stock == Stock::Failed);
            Some((*accepting, *capacity, failed.map(|(name, _)| name.clone()).collect::<Vec<_>>()))
        };
        if self.slots.get(name).and_then(|slot| terms(&slot.agent)) != terms(&agent) {
            self.change_layout();
        }
        self.edit(name, |slot| slot.agent = agent);
    }

    /// Counts a run that is bound already. [`Self::place`] counts those that it places.
    pub fn charge(&mut self, node: &str, Resources { cpu, memory }: Resources) {
        self.edit(node, |Slot { used, .. }| {
            *used = Resources { cpu: used.cpu + cpu, memory: used.memory + memory };
        });
    }

    pub fn release(&mut self, node: &str, Resources { cpu, memory }: Resources) {
        self.edit(node, |Slot { used, .. }| {
            used.cpu = used.cpu.saturating_sub(cpu);
            used.memory = used.memory.saturating_sub(memory);
        });
        self.needs_pass = true;
    }

    pub fn enqueue(&mut self, key: K, request: &Request) -> Ticket {
        self.arrivals += 1;
        let priority = Reverse(request.priority);
        let rank = Rank { priority, created: request.created, arrival: self.arrivals };
        let known = self.classes.get_key_value(&request.demand).map(|(demand, _)| demand.clone());
        let demand = known.unwrap_or_else(|| Arc::new(request.demand.clone()));
        let class = self.classes.entry(demand.clone()).or_insert_with(|| Class {
            waiting: BTreeMap::new(),
            explanation: None,
            unplaceable_in: None,
        });
        class.waiting.insert(rank, Waiting { key, image: full_image_name(&request.image) });
        self.needs_pass = true;
        Ticket { demand, rank }
    }

    pub fn dequeue(&mut self, ticket: &Ticket) {
        if let Some(class) = self.classes.get_mut(&ticket.demand) {
            // The run may have held a node against others.
            self.needs_pass |= class.waiting.remove(&ticket.rank).is_some();
            if class.waiting.is_empty() {
                self.classes.remove(&ticket.demand);
            }
        }
    }

    /// Takes each run that can start now out of the queue, charges its node, and returns both.
    pub fn place(&mut self) -> Vec<(K, String)> {
        if !std::mem::take(&mut self.needs_pass) || self.classes.is_empty() {
            return Vec::new();
        }
        let placed = pass::run(&mut self.slots, &mut self.classes, self.layout);
        self.classes.retain(|_, class| !class.waiting.is_empty());
        placed
    }

    /// Why a queued run waits, as of the last [`Self::refresh_explanations`].
    pub fn explanation(&mut self, ticket: &Ticket) -> Option<&Explanation> {
        let class = self.classes.get_mut(&ticket.demand)?;
        Some(
            class
                .explanation
                .get_or_insert_with(|| explain("run", &ticket.demand, nodes(&self.slots))),
        )
    }

    /// Brings explanations up to date with the nodes, and returns the runs whose own has changed.
    pub fn refresh_explanations(&mut self) -> Vec<K> {
        let mut changed = Vec::new();
        if std::mem::replace(&mut self.explained_layout, self.layout) == self.layout {
            return changed;
        }
        for (demand, class) in &mut self.classes {
            let Some(old) = &mut class.explanation else { continue };
            let new = explain("run", demand, nodes(&self.slots));
            if *old != new {
                *old = new;
                changed.extend(class.waiting.values().map(|waiting| waiting.key.clone()));
            }
        }
        changed
    }

    fn change_layout(&mut self) {
        self.layout += 1;
        self.needs_pass = true;
    }

    fn edit(&mut self, name: &str, change: impl FnOnce(&mut Slot)) {
        let slot = self.slots.entry(name.to_owned()).or_default();
        change(slot);
        if slot.node.is_none() && slot.agent.is_none() && slot.used == Resources::default() {
            self.slots.remove(name);
        }
    }
}

fn nodes(slots: &BTreeMap<String, Slot>) -> impl Iterator<Item = (&Node, Option<&Agent>)> {
    slots.values().filter_map(|slot| Some((slot.node.as_ref()?, slot.agent.as_ref())))
}
