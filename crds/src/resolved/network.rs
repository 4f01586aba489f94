//! Egress rules, checked and in their one normal form.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{Hidden, SecretKey};

/// What a program may connect to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    pub egress: Vec<EgressRule>,
    /// It holds for S3 inputs too, so it is here even if there are no rules.
    pub allowance: Allowance,
}

/// What the policies of a namespace let its runs reach.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance {
    /// One for each policy that has an `allowedEgress`. All of them must agree.
    pub egress: Vec<AllowedEgress>,
    /// The `allowedPrivateCidrs` of all policies.
    pub private: Vec<IpNet>,
}

/// One policy's `allowedEgress`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllowedEgress {
    pub policy: String,
    /// None has headers.
    pub rules: Vec<EgressRule>,
}

/// One entry of `network.egress`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EgressRule {
    pub destination: Destination,
    /// Sorted, and never empty.
    pub ports: Vec<u16>,
    /// In upper case. Empty allows any, as it does in `path_prefixes`. A CIDR has neither, and no
    /// headers.
    pub methods: Vec<String>,
    /// Each starts with `/`, is percent-encoded ASCII, and has no empty, `.` or `..` segment.
    pub path_prefixes: Vec<String>,
    /// Each name once. `basicAuth` is here, as `authorization`.
    pub headers: Vec<Header>,
    pub allow_plain_http: bool,
}

/// Whom a rule is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Destination {
    /// `NAME`, `*.NAME` or `*`, in lower-case ASCII with no final dot. Never an address.
    Host(String),
    Cidr(IpNet),
}

/// A header that the proxy sets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// In lower case.
    pub name: String,
    pub value: HeaderValue,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HeaderValue {
    Literal(String),
    Secret { prefix: String, secret: SecretValue },
    Basic { username: String, password: SecretValue },
}

/// A key of a Secret. The reference stays beside the value, so that the value can be rotated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretValue {
    pub from: SecretKey,
    /// The controller fills this in, with `rules::header_secret`.
    pub fetched: Option<Hidden>,
}

impl Network {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Each Secret value of each rule.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretValue> {
        self.egress.iter().flat_map(|rule| &rule.headers).filter_map(|header| header.value.secret())
    }

    /// The same, in the same order.
    pub fn secrets_mut(&mut self) -> impl Iterator<Item = &mut SecretValue> {
        let headers = self.egress.iter_mut().flat_map(|rule| &mut rule.headers);
        headers.filter_map(|header| match &mut header.value {
            HeaderValue::Literal(_) => None,
            HeaderValue::Secret { secret, .. } => Some(secret),
            HeaderValue::Basic { password, .. } => Some(password),
        })
    }
}

impl HeaderValue {
    pub fn secret(&self) -> Option<&SecretValue> {
        match self {
            Self::Literal(_) => None,
            Self::Secret { secret, .. } => Some(secret),
            Self::Basic { password, .. } => Some(password),
        }
    }

    /// What goes on the wire. `None` if its Secret has not been fetched.
    pub fn text(&self) -> Option<Hidden> {
        Some(Hidden(match self {
            Self::Literal(text) => text.clone(),
            Self::Secret { prefix, secret } => format!("{prefix}{}", secret.fetched.as_ref()?.0),
            Self::Basic { username, password } => {
                let pair = format!("{username}:{}", password.fetched.as_ref()?.0);
                format!("Basic {}", BASE64_STANDARD.encode(pair))
            }
        }))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => host.fmt(f),
            Self::Cidr(cidr) => cidr.fmt(f),
        }
    }
}
