//! What a sandbox may reach, as the caller states it, and the decisions that follow from that.

mod grant;
mod host;
mod path;
mod policy;

use std::fmt;

use ipnet::IpNet;

pub(crate) use grant::Grant;
pub use host::Destination;
pub(crate) use host::{Endpoint, Host, Name, Scope};
pub(crate) use policy::{Attempt, Policy, Route};

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub rules: Vec<Rule>,
    /// Where the address guard is lifted. It allows nothing by itself.
    pub allowed_private: Vec<IpNet>,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub destination: Destination,
    /// Empty means 443 and 80.
    pub ports: Vec<u16>,
    /// Empty means any.
    pub methods: Vec<String>,
    /// Empty means any.
    pub path_prefixes: Vec<String>,
    pub headers: Vec<Header>,
    pub basic_auth: Option<BasicAuth>,
    /// Whether secrets may go out without TLS.
    pub allow_plain_http: bool,
}

impl Rule {
    /// Anything, on the default ports.
    pub fn to(destination: Destination) -> Self {
        Self {
            destination,
            ports: Vec::new(),
            methods: Vec::new(),
            path_prefixes: Vec::new(),
            headers: Vec::new(),
            basic_auth: None,
            allow_plain_http: false,
        }
    }
}

/// Its value is the prefix, then the secret if there is one.
#[derive(Clone, Debug)]
pub struct Header {
    pub name: String,
    pub prefix: String,
    pub secret: Option<Secret>,
}

#[derive(Clone, Debug)]
pub struct BasicAuth {
    pub username: String,
    pub password: Secret,
}

/// Bytes that cannot be printed.
#[derive(Clone)]
pub struct Secret(Vec<u8>);

impl Secret {
    /// Drops what `echo` or an editor adds: a byte-order mark, and line ends at the end.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        let value = value.into();
        let mut value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&value);
        while let [rest @ .., b'\r' | b'\n'] = value {
            value = rest;
        }
        Self(value.to_vec())
    }

    pub(crate) fn reveal(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}
