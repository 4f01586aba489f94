//! The link between each node's agent and the leading controller.
//!
//! - [`message`]: what the two ends say, and the rules that keep a run from starting twice.
//! - `template`: orders for templates and pools, and reports on them.
//! - `network`: changes to a live run's rules, and to the cluster's own addresses.
//! - [`Endpoint`]: where the leader listens and the certificate to pin, as its Lease has them.
//! - [`Listener`] and [`connect`]: the two ends of the TLS stream.
//! - [`Link`]: framing, keepalives and the bounds on both.
//!
//! It may depend on `crds`, and never talks to the API server.

mod client;
mod endpoint;
mod error;
mod link;
pub mod message;
mod network;
mod secret;
mod server;
mod template;

pub use client::{AgentLink, connect};
pub use endpoint::{Endpoint, LEADER_LEASE};
pub use error::LinkError;
pub use link::{Link, MAX_FRAME_BYTES};
pub use message::{Grant, GrantId, HandBack, Hello, Offer, PullSecret, ToAgent, ToController};
pub use network::{ClusterNetworks, RunNetwork};
pub use secret::Secret;
pub use server::{Applicant, ControllerLink, Incoming, Listener};
pub use template::{TemplateKey, TemplateOrder, TemplateReport, TemplateState};

/// The version of the wire protocol. It rises with each message, and with each field that must not
/// be ignored. Version 2 has networks, inputs, retention and policies.
///
/// An agent speaks only this one: an older controller would drop those from the runs it grants.
pub const PROTOCOL_VERSION: u32 = 2;
/// A controller also takes agents back to this version, and sends them only what they understand.
pub const OLDEST_AGENT_VERSION: u32 = 1;

/// The audience of the token that an agent shows. The API server itself refuses such a token.
pub const TOKEN_AUDIENCE: &str = "sandboxrun.dev/link";

#[expect(deprecated, reason = "it lacks post-quantum key exchange, but kube's client uses it too")]
fn crypto_provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
