//! Transfers against a server that misbehaves. The end-to-end tests use a real store.
#![allow(clippy::unwrap_used)]

mod downloads;
mod fake_store;
mod requests;
mod uploads;
