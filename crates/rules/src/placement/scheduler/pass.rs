//! One walk through the queue, in order, until no run can be placed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use sandboxrun_crds::Resources;

use super::{Class, Rank, Slot};
use crate::placement::{Agent, Demand, Node};

pub(super) fn run<K>(
    slots: &mut BTreeMap<String, Slot>,
    classes: &mut BTreeMap<Arc<Demand>, Class<K>>,
    layout: u64,
) -> Vec<(K, String)> {
    let mut pass = Pass::over(slots);
    let mut turns: Vec<_> = (classes.iter_mut())
        .filter(|(_, class)| class.unplaceable_in != Some(layout))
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
        } else if !turn.hold(&mut pass, layout) {
            continue;
        }
        let next = turn.class.waiting.range(rank..).find(|(next, _)| **next != rank);
        heads.extend(next.map(|(next, _)| Reverse((*next, index))));
    }
    placed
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
    agent: &'a mut Agent,
    used: &'a mut Resources,
    held: bool,
}

impl<'a> Pass<'a> {
    fn over(slots: &'a mut BTreeMap<String, Slot>) -> Self {
        let candidates = slots.iter_mut().filter_map(|(name, Slot { node, agent, used })| {
            Some(Candidate {
                name,
                node: node.as_ref()?,
                agent: agent.as_mut()?,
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
                (discouraged, demand.start_on(c.agent, image), c.load(demand))
            })?;
        let Resources { cpu, memory } = demand.resources();
        demand.claim(best.agent);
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
