//! What can be wrong with the operator's settings, or with a sandbox's rules.

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// It never quotes the URL, which may hold a password.
    #[error("the upstream proxy's URL {0}")]
    UpstreamProxy(&'static str),
    #[error(
        "{0:?} in the no-proxy list is not a name, an address or a CIDR, with or without a port"
    )]
    NoProxy(String),
    #[error("the trusted roots are not usable: {0}")]
    TrustedRoots(String),
    #[error("cannot set up the resolver: {0}")]
    Resolver(String),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("cannot list this node's own addresses: {0}")]
    Interfaces(nix::Error),
}

/// None of these quotes a secret.
#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("{0:?} is not a host name, a wildcard such as *.example.com, or a CIDR")]
    Destination(String),
    #[error("the egress rule for {destination}: {field} {problem}")]
    Field { destination: String, field: String, problem: &'static str },
    #[error("cannot make a certificate authority: {0}")]
    Authority(#[from] rcgen::Error),
}
