//! `manifest.json`: what a checkpoint holds, and where it can be used.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const FILE: &str = "manifest.json";
pub const VERSION: u32 = 1;
/// The most layers of one kind.
pub const MAX_DEPTH: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    /// Which hosts can restore its memory. A checkpoint of a disk alone has none, and fits any.
    pub compatibility: Option<String>,
    pub contents: Contents,
    /// Of every file that `contents` names.
    pub checksums: BTreeMap<String, String>,
}

/// The files' names. Layers go from the bottom up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Contents {
    pub state: Option<String>,
    pub memory: Vec<String>,
    pub disk: Vec<String>,
    /// What its maker wants to know when it is restored.
    pub notes: serde_json::Value,
}

impl Contents {
    pub(crate) fn files(&self) -> impl Iterator<Item = &String> {
        self.state.iter().chain(&self.memory).chain(&self.disk)
    }
}
