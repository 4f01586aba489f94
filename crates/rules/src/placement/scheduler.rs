//! The queue of waiting runs, and the ledger of what each node has been given.
//!
//! Runs are taken by priority, then age. One that must wait holds the suitable node that is
//! closest to having room, so that runs behind it cannot keep that node full. One that suits no
//! node holds nothing.
//!
//! Runs with equal demands form a class, which a pass drops whole once it has no node left. So a
//! pass costs about nodes × (classes + runs placed), however many runs wait.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use sandboxrun_crds::Resources;

use super::explanation::{Explanation, explain};
use super::fit::{Agent, Demand, Node, full_image_name};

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

    pub fn set_node(&mut self, name: &str, node: Option<Node>) {
        if self.node(name) != node.as_ref() {
            self.edit(name, |slot| slot.node = node);
            self.change_layout();
        }
    }

    pub fn set_agent(&mut self, name: &str, agent: Option<Agent>) {
        let terms = |agent: &Option<Agent>| agent.as_ref().map(|a| (a.accepting, a.capacity));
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
        let mut pass = Pass::over(&mut self.slots);
        let mut turns: Vec<_> = (self.classes.iter_mut())
            .filter(|(_, class)| class.unplaceable_in != Some(self.layout))
            .map(|(demand, class)| Turn { demand, class, nodes_to_hold: None })
            .collect();
        let mut heads: BinaryHeap<_> = (turns.iter().enumerate())
            .filter_map(|(index, turn)| Some(Reverse((*turn.class.waiting.keys().next()?, index))))
            .collect();
        let mut placed = Vec::new();
        while pass.open > 0
            && let Some(Reverse((rank, index))) = heads.pop()
        {
            let turn = &mut turns[index];
            if let Some(placement) = turn.place(rank, &mut pass) {
                placed.push(placement);
            } else if !turn.hold(&mut pass, self.layout) {
                continue;
            }
            let next = turn.class.waiting.range(rank..).find(|(next, _)| **next != rank);
            heads.extend(next.map(|(next, _)| Reverse((*next, index))));
        }
        self.classes.retain(|_, class| !class.waiting.is_empty());
        placed
    }

    /// Why a queued run waits, as of the last [`Self::refresh_explanations`].
    pub fn explanation(&mut self, ticket: &Ticket) -> Option<&Explanation> {
        let class = self.classes.get_mut(&ticket.demand)?;
        Some(class.explanation.get_or_insert_with(|| explain(&ticket.demand, nodes(&self.slots))))
    }

    /// Brings explanations up to date with the nodes, and returns the runs whose own has changed.
    pub fn refresh_explanations(&mut self) -> Vec<K> {
        let mut changed = Vec::new();
        if std::mem::replace(&mut self.explained_layout, self.layout) == self.layout {
            return changed;
        }
        for (demand, class) in &mut self.classes {
            let Some(old) = &mut class.explanation else { continue };
            let new = explain(demand, nodes(&self.slots));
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

/// The nodes with an agent, for the length of one pass.
struct Pass<'a> {
    nodes: Vec<Candidate<'a>>,
    /// How many of them no waiting run holds.
    open: usize,
}

struct Candidate<'a> {
    name: &'a str,
    node: &'a Node,
    agent: &'a Agent,
    used: &'a mut Resources,
    held: bool,
}

impl<'a> Pass<'a> {
    fn over(slots: &'a mut BTreeMap<String, Slot>) -> Self {
        let candidates = slots.iter_mut().filter_map(|(name, Slot { node, agent, used })| {
            Some(Candidate {
                name,
                node: node.as_ref()?,
                agent: agent.as_ref()?,
                used,
                held: false,
            })
        });
        let nodes: Vec<_> = candidates.collect();
        Self { open: nodes.len(), nodes }
    }
}

impl Candidate<'_> {
    fn suits(&self, demand: &Demand) -> bool {
        demand.check(self.node, Some(self.agent)).is_ok()
    }

    fn load(&self, demand: &Demand) -> u128 {
        demand.load_beside(*self.used, self.agent.capacity)
    }
}

/// One class, for the length of one pass.
struct Turn<'a, K> {
    demand: &'a Demand,
    class: &'a mut Class<K>,
    /// Set once a run of the class has found no room: the nodes that suit it, the emptiest last.
    nodes_to_hold: Option<Vec<usize>>,
}

impl<K> Turn<'_, K> {
    fn place(&mut self, rank: Rank, pass: &mut Pass) -> Option<(K, String)> {
        if self.nodes_to_hold.is_some() {
            return None;
        }
        let (demand, image) = (self.demand, &self.class.waiting.get(&rank)?.image);
        let best = (pass.nodes.iter_mut())
            .filter(|c| !c.held && demand.fits_beside(*c.used, c.agent.capacity) && c.suits(demand))
            .min_by_key(|c| {
                let discouraged = demand.untolerated(c.node).count();
                (discouraged, !c.agent.images.contains(image), c.load(demand))
            })?;
        let Resources { cpu, memory } = demand.resources();
        best.used.cpu += cpu;
        best.used.memory += memory;
        Some((self.class.waiting.remove(&rank)?.key, best.name.to_owned()))
    }

    /// Holds a node for one run. Returns false when the class has none left to hold.
    fn hold(&mut self, pass: &mut Pass, layout: u64) -> bool {
        let suitable = self.nodes_to_hold.get_or_insert_with(|| {
            let indexes = (0..pass.nodes.len()).rev();
            let mut suitable: Vec<_> =
                indexes.filter(|&i| pass.nodes[i].suits(self.demand)).collect();
            suitable.sort_by_cached_key(|&i| Reverse(pass.nodes[i].load(self.demand)));
            self.class.unplaceable_in = suitable.is_empty().then_some(layout);
            suitable
        });
        while let Some(index) = suitable.pop() {
            if !std::mem::replace(&mut pass.nodes[index].held, true) {
                pass.open -= 1;
                return true;
            }
        }
        false
    }
}
