//! The operator's `registries` settings: mirrors, certificate authorities and plain HTTP.

use reqwest::{Client, Url};
use serde::Deserialize;

use super::{RegistryError, address, client, tls};
use crate::error::{OpenError, printable};
use crate::reference::{DOCKER_HUB, canonical_registry, is_authority};

/// One item of the chart's `registries`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RegistryConfig {
    /// As image names have it: `host` or `host:port`. `host:*` stands for every port.
    pub host: String,
    /// Tried before `host`: a host, `host:port` or URL.
    pub mirror: Option<String>,
    /// PEM certificates to trust for `host` and its mirror, beside the system's.
    pub ca_bundle: Option<String>,
    /// Speak HTTP, not HTTPS, to `host`. With a mirror: to that, and to `host` only if it has a port.
    #[serde(default)]
    pub plain_http: bool,
}

/// A place that serves a registry's images: the registry itself, or a mirror.
#[derive(Clone, Debug)]
pub(super) struct Endpoint {
    /// As pull secrets and messages name it.
    pub host: String,
    /// The API's root, without a closing slash.
    pub base: String,
    pub is_mirror: bool,
    /// Trusts the endpoint's authorities, also for its token service and redirects.
    pub client: Client,
}

impl Endpoint {
    /// The endpoint's own name for a repository: a mirror at `/v2/hub` has it under `hub/`.
    pub fn repository(&self, repository: &str) -> String {
        match self.base.split_once("/v2/") {
            Some((_, prefix)) => format!("{prefix}/{repository}"),
            None => repository.into(),
        }
    }
}

struct Rule {
    host: String,
    mirror: Option<Mirror>,
    client: Option<Client>,
    plain_http: bool,
}

struct Mirror {
    host: String,
    /// `None` leaves the choice to `plainHttp`.
    scheme: Option<&'static str>,
    path: String,
}

pub(crate) struct Hosts {
    rules: Vec<Rule>,
    default_client: Client,
}

impl Hosts {
    pub fn new(configs: &[RegistryConfig]) -> Result<Self, OpenError> {
        let roots = tls::system_roots();
        let client_with = |bundle| {
            let tls = tls::client_config(roots.clone(), bundle).map_err(|e| e.to_string())?;
            client::build(tls).map_err(|error| format!("{error}; check HTTPS_PROXY and HTTP_PROXY"))
        };
        let default_client = client_with(Vec::new()).map_err(OpenError::Client)?;
        let rules = configs.iter().enumerate().map(|(index, config)| {
            let wrong = |field| move |problem| OpenError::Registry { index, field, problem };
            let client = given(&config.ca_bundle).map(|pem| client_with(tls::parse_bundle(pem)?));
            Ok(Rule {
                host: parse_host(&config.host).map_err(wrong("host"))?,
                mirror: given(&config.mirror)
                    .map(Mirror::parse)
                    .transpose()
                    .map_err(wrong("mirror"))?,
                client: client.transpose().map_err(wrong("caBundle"))?,
                plain_http: config.plain_http,
            })
        });
        Ok(Self { rules: rules.collect::<Result<_, _>>()?, default_client })
    }

    /// The mirrors in their configured order, and then the registry.
    pub(super) fn endpoints(&self, registry: &str) -> Vec<Endpoint> {
        let mirrors = self.rules_for(registry).into_iter().filter_map(|rule| {
            let mirror = rule.mirror.as_ref()?;
            let client = rule.client.as_ref().or(self.own_client(&mirror.host));
            Some(Endpoint {
                host: mirror.host.clone(),
                base: format!(
                    "{}://{}{}",
                    self.mirror_scheme(rule, mirror),
                    mirror.host,
                    mirror.path
                ),
                is_mirror: true,
                client: client.unwrap_or(&self.default_client).clone(),
            })
        });
        let address = if registry == DOCKER_HUB { "registry-1.docker.io" } else { registry };
        let origin = Endpoint {
            host: registry.into(),
            base: format!("{}://{address}/v2", self.scheme(registry)),
            is_mirror: false,
            client: self.own_client(registry).unwrap_or(&self.default_client).clone(),
        };
        mirrors.chain([origin]).collect()
    }

    /// Decides whether a request on behalf of `endpoint` may go to `url`, and with which client.
    pub(super) fn admit<'a>(
        &'a self,
        endpoint: &'a Endpoint,
        url: &Url,
    ) -> Result<&'a Client, RegistryError> {
        address::check_url(url).map_err(|error| RegistryError::Forbidden(error.to_string()))?;
        if Url::parse(&endpoint.base).is_ok_and(|base| base.origin() == url.origin()) {
            return Ok(&endpoint.client);
        }
        let host = authority(url);
        if url.scheme() != "https" && url.scheme() != self.scheme(&host) {
            return Err(RegistryError::Forbidden(format!(
                "it points to {}, which is not HTTPS and has no plainHttp in the chart's registries",
                printable(format!("{}://{host}", url.scheme()))
            )));
        }
        Ok(self.own_client(&host).unwrap_or(&endpoint.client))
    }

    /// The entries that name `host` exactly, or failing that, with `*` for its port.
    fn rules_for(&self, host: &str) -> Vec<&Rule> {
        let named = |name: &str| Vec::from_iter(self.rules.iter().filter(|rule| rule.host == name));
        let exact = named(host.strip_suffix(":443").unwrap_or(host));
        if exact.is_empty() { named(&format!("{}:*", without_port(host))) } else { exact }
    }

    fn own_client(&self, host: &str) -> Option<&Client> {
        // An entry with a mirror may hold only the mirror's authority.
        let with_bundle = self.rules_for(host).into_iter().filter(|rule| rule.client.is_some());
        with_bundle.min_by_key(|rule| rule.mirror.is_some())?.client.as_ref()
    }

    fn scheme(&self, host: &str) -> &'static str {
        // Beside a mirror of a public registry, the setting is meant for the mirror. Applied to
        // the registry too, it would send logins over the internet in clear text.
        let has_port = without_port(host) != host && !host.ends_with(":443");
        let is_plain = |rule: &Rule| rule.plain_http && (rule.mirror.is_none() || has_port);
        if self.rules_for(host).into_iter().any(is_plain) { "http" } else { "https" }
    }

    fn mirror_scheme(&self, rule: &Rule, mirror: &Mirror) -> &'static str {
        mirror.scheme.unwrap_or(if rule.plain_http { "http" } else { self.scheme(&mirror.host) })
    }
}

impl Mirror {
    fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = split_scheme(text);
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        if !is_authority(host) || path.contains(['?', '#']) || path.starts_with('/') {
            return Err("expected a host, host:port, or an http or https URL with no user".into());
        }
        let mut segments: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
        if !segments.contains(&"v2") {
            segments.push("v2");
        }
        Ok(Self {
            host: host.to_ascii_lowercase(),
            scheme,
            path: format!("/{}", segments.join("/")),
        })
    }
}

/// Helm renders a value that was left out as an empty string.
fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn split_scheme(text: &str) -> (Option<&'static str>, &str) {
    match text.split_once("://") {
        Some(("http", rest)) => (Some("http"), rest),
        Some(("https", rest)) => (Some("https"), rest),
        _ => (None, text),
    }
}

fn parse_host(text: &str) -> Result<String, String> {
    let host = canonical_registry(text.trim().trim_end_matches('/'));
    if !is_authority(host.strip_suffix(":*").unwrap_or(&host)) {
        return Err(format!("\"{}\" is not a host, host:port or host:*", printable(text)));
    }
    Ok(host.strip_suffix(":443").unwrap_or(&host).into())
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name)
}

fn authority(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}"));
    format!("{}{}", url.host_str().unwrap_or_default(), port.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn hosts(configs: Value) -> Result<Hosts, OpenError> {
        Hosts::new(&serde_json::from_value::<Vec<RegistryConfig>>(configs).unwrap())
    }

    #[test]
    fn mirrors_come_first_and_plain_http_only_where_it_is_set() {
        let hosts = hosts(json!([
            {"host": "index.docker.io", "mirror": "cache.test:5000", "plainHttp": true},
            {"host": "docker.io", "mirror": "https://harbor.test/v2/hub/", "caBundle": ""},
            {"host": "a.test", "mirror": "http://m.test/sub"},
            {"host": "b.test:443", "mirror": "lab.test:1"},
            {"host": "lab.test:*", "plainHttp": true},
            {"host": "lab.test:8443"},
            {"host": "c.test:5000", "mirror": "m.test", "plainHttp": true},
        ]))
        .unwrap();
        for (registry, expected) in [
            (
                "docker.io",
                "http://cache.test:5000/v2 https://harbor.test/v2/hub https://registry-1.docker.io/v2",
            ),
            ("a.test", "http://m.test/sub/v2 https://a.test/v2"),
            ("a.test:5000", "https://a.test:5000/v2"),
            ("b.test", "http://lab.test:1/v2 https://b.test/v2"),
            ("c.test:5000", "http://m.test/v2 http://c.test:5000/v2"),
            ("lab.test", "http://lab.test/v2"),
            ("lab.test:5000", "http://lab.test:5000/v2"),
            ("lab.test:8443", "https://lab.test:8443/v2"),
            ("localhost:5000", "https://localhost:5000/v2"),
        ] {
            let bases = hosts.endpoints(registry).into_iter().map(|endpoint| endpoint.base);
            assert_eq!(Vec::from_iter(bases).join(" "), expected);
        }
    }

    #[test]
    fn a_redirect_or_realm_may_not_drop_tls_or_lead_to_metadata() {
        let hosts = hosts(json!([{"host": "plain.test:9000", "plainHttp": true}])).unwrap();
        let endpoint = &hosts.endpoints("a.test")[0];
        for (url, allowed) in [
            ("https://cdn.test/blob", true),
            ("http://plain.test:9000/blob", true),
            ("http://plain.test/blob", false),
            ("http://a.test/blob", false),
            ("file:///etc/passwd", false),
            ("https://169.254.169.254/", false),
        ] {
            assert_eq!(hosts.admit(endpoint, &url.parse().unwrap()).is_ok(), allowed, "{url}");
        }
    }

    #[test]
    fn a_wrong_setting_is_named() {
        for (config, field) in [
            (json!({"host": "a.test/team"}), "registries[1].host"),
            (json!({"host": ""}), "registries[1].host"),
            (json!({"host": "a.test", "mirror": "ftp://m.test"}), "registries[1].mirror"),
            (json!({"host": "a.test", "mirror": "https://u:p@m.test"}), "registries[1].mirror"),
            (json!({"host": "a.test", "caBundle": "ca.crt"}), "registries[1].caBundle"),
        ] {
            let message = hosts(json!([{"host": "ok.test"}, config])).err().unwrap().to_string();
            assert!(message.starts_with(field), "{message}");
        }
    }
}
