//! Runs that wait for their turn to write.

use std::collections::{HashMap, VecDeque};

use super::Uid;
use super::view::ObjectId;

/// Namespaces take turns, so that thousands of writes for one do not delay another's.
#[derive(Default)]
pub(super) struct Lane {
    turns: VecDeque<String>,
    /// An entry for each of `turns`, and none is empty.
    waiting: HashMap<String, VecDeque<Uid>>,
    pub writing: usize,
}

impl Lane {
    pub fn push(&mut self, ObjectId { namespace, uid, .. }: &ObjectId) {
        let runs = self.waiting.entry(namespace.clone()).or_default();
        if runs.is_empty() {
            self.turns.push_back(namespace.clone());
        }
        runs.push_back(uid.clone());
    }

    pub fn pop(&mut self) -> Option<Uid> {
        let namespace = self.turns.pop_front()?;
        let runs = self.waiting.get_mut(&namespace)?;
        let uid = runs.pop_front();
        if runs.is_empty() {
            self.waiting.remove(&namespace);
        } else {
            self.turns.push_back(namespace);
        }
        uid
    }
}
