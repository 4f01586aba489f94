//! Shares out the streams that a node can hold at once, so that no gate starves the others.

use std::sync::{Arc, Mutex};

use sandboxrun_protocol::egress::MAX_STREAMS;

use crate::{Reason, lock};

/// A gate may hold this many, however full the node is.
const GUARANTEED: usize = 16;
/// With those that the guest has closed, whose last bytes are still on their way.
const MAX_WITH_ENDING: usize = 2 * MAX_STREAMS;
/// What an intercepted connection takes besides, for its buffers.
pub(crate) const INTERCEPTION: usize = 3;

pub(crate) struct Slots {
    capacity: usize,
    taken: Mutex<usize>,
}

impl Slots {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, taken: Mutex::new(0) })
    }
}

/// One gate's use of the node's slots.
pub(crate) struct Share {
    node: Arc<Slots>,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    streams: usize,
    open: usize,
    slots: usize,
}

/// The room of one stream.
pub(crate) struct Seat {
    share: Arc<Share>,
    slots: usize,
    is_open: bool,
}

impl Share {
    pub fn new(node: Arc<Slots>) -> Arc<Self> {
        Arc::new(Self { node, held: Mutex::default() })
    }

    pub fn seat(self: &Arc<Self>) -> Result<Seat, Reason> {
        let mut held = lock(&self.held);
        if held.open == MAX_STREAMS || held.streams == MAX_WITH_ENDING {
            return Err(Reason::TooManyOpen);
        }
        self.take(&mut held, 1)?;
        held.streams += 1;
        held.open += 1;
        Ok(Seat { share: self.clone(), slots: 1, is_open: true })
    }

    /// A gate never gets more than it leaves, so the greediest are the first to be refused.
    fn take(&self, held: &mut Held, slots: usize) -> Result<(), Reason> {
        let mut taken = lock(&self.node.taken);
        let left = self.node.capacity.saturating_sub(*taken + slots);
        if held.slots + slots > left.max(GUARANTEED) {
            return Err(Reason::TooManyOpen);
        }
        *taken += slots;
        held.slots += slots;
        Ok(())
    }
}

impl Seat {
    pub fn widen(&mut self, slots: usize) -> Result<(), Reason> {
        self.share.take(&mut lock(&self.share.held), slots)?;
        self.slots += slots;
        Ok(())
    }

    /// The guest has closed this stream, and may open another in its place.
    pub fn mark_ending(&mut self) {
        lock(&self.share.held).open -= usize::from(std::mem::take(&mut self.is_open));
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.mark_ending();
        let mut held = lock(&self.share.held);
        held.streams -= 1;
        held.slots -= self.slots;
        *lock(&self.share.node.taken) -= self.slots;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grab(node: &Arc<Slots>) -> Vec<Seat> {
        let share = Share::new(node.clone());
        std::iter::from_fn(|| share.seat().ok()).collect()
    }

    #[test]
    fn greedy_gates_leave_room_for_the_next_and_give_it_all_back() {
        let node = Slots::new(640);
        let mut gates: Vec<_> = (0..9).map(|_| grab(&node)).collect();
        let held: Vec<_> = gates.iter().map(Vec::len).collect();
        assert_eq!(held, [128, 128, 128, 128, 64, 32, 16, 16, 16]);
        assert_eq!(gates[8][0].widen(INTERCEPTION), Err(Reason::TooManyOpen));
        gates[8].truncate(1);
        assert_eq!(gates[8][0].widen(INTERCEPTION), Ok(()));
        drop(gates);
        assert_eq!(*lock(&node.taken), 0);
    }

    #[test]
    fn ending_streams_make_room_for_as_many_again() {
        let share = Share::new(Slots::new(4096));
        let ending = std::iter::from_fn(|| share.seat().ok()).map(|mut seat| {
            seat.mark_ending();
            seat
        });
        assert_eq!(Vec::from_iter(ending).len(), MAX_WITH_ENDING);
    }
}
