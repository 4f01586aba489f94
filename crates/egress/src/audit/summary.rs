//! A gate's events, added up in bounded room.

use super::{Event, Kind};

const MAX_ENTRIES: usize = 64;
/// For each [`Shelf`]. What one does not use goes to the others, in their order.
const RESERVED: [usize; 4] = [20, 16, 20, 8];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// At most 64, denials first.
    pub entries: Vec<Entry>,
    /// The lookups, connections and requests that no entry had room for.
    pub omitted: u64,
    /// The events that were past the gate's bounds, so that the observer did not get them.
    pub unlogged: u64,
}

/// All that had one destination and one result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub host: String,
    /// A lookup has none.
    pub port: Option<u16>,
    pub allowed: bool,
    pub reason: Option<String>,
    pub connections: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

/// Each has room of its own, so that no flood of one kind hides another.
#[derive(Clone, Copy)]
enum Shelf {
    DeniedConnections,
    DeniedLookups,
    Connections,
    Lookups,
}

#[derive(Default)]
pub(super) struct Tally {
    shelves: [Vec<Entry>; 4],
    omitted: u64,
}

impl Tally {
    pub fn add(&mut self, event: &Event) {
        // A lookup that worked says nothing that a connection to the name does not.
        match (event.kind, &event.reason) {
            (Kind::Connection, None) => {
                let lookups = &mut self.shelves[Shelf::Lookups as usize];
                return lookups.retain(|entry| entry.host != event.host || entry.reason.is_some());
            }
            (Kind::Request, None) => return,
            _ => {}
        }
        let shelf = match (event.allowed, event.port) {
            (false, Some(_)) => Shelf::DeniedConnections,
            (false, None) => Shelf::DeniedLookups,
            (true, Some(_)) => Shelf::Connections,
            (true, None) => Shelf::Lookups,
        };
        let entries = &mut self.shelves[shelf as usize];
        let same = entries.iter().position(|entry| {
            (&entry.host, entry.port, &entry.reason) == (&event.host, event.port, &event.reason)
        });
        let entry = match same {
            Some(index) => &mut entries[index],
            None if entries.len() < MAX_ENTRIES => entries.push_mut(Entry {
                host: event.host.clone(),
                port: event.port,
                allowed: event.allowed,
                reason: event.reason.clone(),
                connections: 0,
                bytes_sent: 0,
                bytes_received: 0,
            }),
            None => return self.omitted += 1,
        };
        entry.connections += 1;
        entry.bytes_sent += event.bytes_sent.unwrap_or(0);
        entry.bytes_received += event.bytes_received.unwrap_or(0);
    }

    pub fn summary(&self) -> Summary {
        let all = || self.shelves.iter().flatten();
        let is_implied = |lookup: &Entry| {
            lookup.port.is_none()
                && lookup.reason.is_none()
                && all().any(|other| other.port.is_some() && other.host == lookup.host)
        };
        let mut ranked = Vec::new();
        for (shelf, reserved) in self.shelves.iter().zip(RESERVED) {
            let listed = shelf.iter().filter(|entry| !is_implied(entry)).enumerate();
            ranked.extend(listed.map(|(place, entry)| (place < reserved, entry)));
        }
        let mut spare = MAX_ENTRIES - ranked.iter().filter(|(is_reserved, _)| *is_reserved).count();
        let mut summary = Summary { omitted: self.omitted, ..Summary::default() };
        for (is_reserved, entry) in ranked {
            if is_reserved || spare > 0 {
                spare -= usize::from(!is_reserved);
                summary.entries.push(entry.clone());
            } else {
                summary.omitted += entry.connections;
            }
        }
        summary
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reason;

    fn event(kind: Kind, host: &str, reason: Option<Reason>) -> Event {
        let port = (kind != Kind::Lookup).then_some(443);
        Event::new(kind, 1, host.into(), port).because(reason.as_ref())
    }

    #[test]
    fn connections_add_up_and_stand_for_their_lookups() {
        let mut tally = Tally::default();
        for _ in 0..2 {
            tally.add(&event(Kind::Lookup, "a.test", None));
            tally.add(&event(Kind::Connection, "a.test", None));
            tally.add(&event(Kind::Request, "a.test", None));
            tally.add(&Event { bytes_sent: Some(5), ..event(Kind::Close, "a.test", None) });
        }
        tally.add(&event(Kind::Lookup, "a.test", None));
        tally.add(&event(Kind::Lookup, "b.test", None));
        let entries = tally.summary().entries;
        let brief = entries.iter().map(|e| (e.host.as_str(), e.port, e.connections, e.bytes_sent));
        assert_eq!(Vec::from_iter(brief), [("a.test", Some(443), 2, 10), ("b.test", None, 1, 0)]);
    }

    #[test]
    fn no_flood_hides_a_denial_of_another_kind() {
        let mut tally = Tally::default();
        for index in 0..1000 {
            tally.add(&event(Kind::Close, &format!("{index}.a.test"), None));
            tally.add(&event(Kind::Lookup, &format!("{index}.b.test"), None));
            tally.add(&event(
                Kind::Lookup,
                &format!("{index}.c.test"),
                Some(Reason::NameNotListed),
            ));
        }
        tally.add(&event(Kind::Request, "a.test", Some(Reason::Trace)));
        let summary = tally.summary();
        assert_eq!(summary.entries[0].reason, Some(Reason::Trace.to_string()));
        assert_eq!((summary.entries.len(), summary.omitted), (64, 3001 - 64));
        assert_eq!(summary.entries.iter().filter(|entry| !entry.allowed).count(), 1 + 16 + 19);
    }
}
