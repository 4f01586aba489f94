//! `fake` is an API server and agents in memory, in which a test decides when each message arrives.

mod fake;
mod fake_parts;
mod faults;
mod losses;
mod networks;
mod policies;
mod queue;
mod quotas;
mod templates;
