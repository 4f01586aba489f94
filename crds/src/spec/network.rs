//! Egress rules as users write them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a program may connect to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NetworkSpec {
    /// The destinations that are allowed. With none there is no network, not even DNS.
    pub egress: Vec<EgressRuleSpec>,
}

/// One allowed destination, and what the proxy adds to requests for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EgressRuleSpec {
    #[serde(flatten)]
    pub reach: Reach,
    /// Headers that the proxy sets on each request. The guest never holds their values.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<HeaderSpec>,
    /// A user name and password that the proxy sends with each request, as git servers want.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basic_auth: Option<BasicAuthSpec>,
    /// Lets the proxy send this rule's secrets over plain HTTP, in clear text.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_plain_http: bool,
}

/// A destination. Exactly one of host and cidr is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Reach {
    /// A name, such as api.example.com. *.example.com is each name below example.com, at any
    /// depth, and * is every name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// Addresses that may be dialled with no name, such as 203.0.113.0/24 or 203.0.113.7.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cidr: Option<String>,
    /// TCP ports. Default: 443 and 80.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports: Option<Vec<i64>>,
    /// Allows only HTTP requests with one of these methods. Default: any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub methods: Option<Vec<String>>,
    /// Allows only HTTP requests at or below one of these paths: /v1 covers /v1/models, and not
    /// /v10. Default: any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_prefixes: Option<Vec<String>>,
}

/// A header. Exactly one of value and secretKeyRef is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeaderSpec {
    /// The header's name, such as Authorization. It replaces one that the program sends.
    pub name: String,
    /// A value that is no secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// Text that goes before the value, such as "Bearer " with its space.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// Takes the value from a Secret of this namespace, and follows its changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_key_ref: Option<SecretKey>,
}

/// HTTP basic authentication.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BasicAuthSpec {
    /// The user's name, with no colon.
    pub username: String,
    /// The Secret of this namespace that holds the password.
    pub password_secret_key_ref: SecretKey,
}

/// One key of a Secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret's name.
    pub name: String,
    /// The key within it.
    pub key: String,
}
