//! The summary of a run's lookups and connections.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The lookups or connections that had one destination and one result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EgressEntry {
    /// The name or address that the program asked for.
    pub host: String,
    /// The TCP port. A lookup has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// Whether the rules allowed it.
    pub allowed: bool,
    /// Why it was denied, or why it failed although it was allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How many times.
    pub connections: u64,
    /// Bytes from the program.
    pub bytes_sent: u64,
    /// Bytes to the program.
    pub bytes_received: u64,
}
