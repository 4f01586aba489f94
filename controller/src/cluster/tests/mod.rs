//! `fake` is an API server and agents in memory, in which a test decides when each message arrives.

mod fake;
mod faults;
mod losses;
mod queue;
mod templates;
