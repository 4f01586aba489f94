//! From the data of Secrets and ConfigMaps to a run's variables, headers and pull credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use sandboxrun_crds::{Bytes, EnvValue, Hidden, KeyRef, Reason, ResolvedEnv, ResolvedRun};
use sandboxrun_crds::{Input, Network, SecretKey};
use sandboxrun_rpc::{PullSecret, Secret};

use super::inputs;
use crate::cluster::{Fetched, Needs};

/// For all the values of one run, but for its inputs.
const MAX_TOTAL: Bytes = Bytes::mebi(2);

pub type Data = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Secret,
    ConfigMap,
}

/// An object in the run's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub kind: Kind,
    pub name: String,
}

/// Why the run cannot start. It never quotes a value.
#[derive(Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

/// The values found so far, each under the index of its entry in the spec.
#[derive(Default)]
pub struct Values {
    env: BTreeMap<usize, Hidden>,
    pull_secrets: BTreeMap<usize, PullSecret>,
    headers: BTreeMap<SecretKey, Hidden>,
    inputs: BTreeMap<usize, Vec<Input>>,
    total: Bytes,
    files: inputs::Tally,
}

/// The fields of a spec that name other objects.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    env: &'a [ResolvedEnv],
    image_pull_secrets: &'a [String],
    /// With the name of its field.
    network: (&'static str, &'a Network),
    inputs: &'a [Input],
}

impl<'a> Wanted<'a> {
    pub fn by(run: &'a ResolvedRun) -> Self {
        let ResolvedRun { env, image_pull_secrets, network, inputs, .. } = run;
        Self { env, image_pull_secrets, network: ("network", network), inputs }
    }

    pub fn by_template(Needs { pull_secrets, network, .. }: &'a Needs) -> Self {
        let network = ("prepareNetwork", network);
        Self { env: &[], image_pull_secrets: pull_secrets, network, inputs: &[] }
    }
}

impl Problem {
    pub fn unavailable(message: String) -> Self {
        Self { reason: Reason::InputUnavailable, message }
    }
}

impl Source {
    /// The name goes into a URL, where a `/` or a `%` could lead out of the namespace.
    pub fn has_valid_name(&self) -> bool {
        self.name.len() <= 253
            && self.name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && self.name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} {:?}", self.kind, self.name)
    }
}

/// Each object that the run names, once.
pub fn sources(run: Wanted) -> BTreeSet<Source> {
    let headers = run.network.1.secrets().map(|secret| &secret.from.name);
    let secrets = (run.image_pull_secrets.iter().chain(headers))
        .map(|name| Source { kind: Kind::Secret, name: name.clone() });
    let env = run.env.iter().filter_map(reference).map(|(source, _)| source);
    env.chain(secrets).chain(run.inputs.iter().filter_map(inputs::source)).collect()
}

fn reference(variable: &ResolvedEnv) -> Option<(Source, &KeyRef)> {
    let (kind, key) = match &variable.value {
        EnvValue::Secret(key) => (Kind::Secret, key),
        EnvValue::ConfigMap(key) => (Kind::ConfigMap, key),
        EnvValue::Literal(_) | EnvValue::Fetched(_) => return None,
    };
    Some((Source { kind, name: key.name.clone() }, key))
}

impl Values {
    /// Takes all that the run wants of `source`, whose `data` is `None` if it does not exist.
    pub fn take(
        &mut self,
        run: Wanted,
        source: &Source,
        data: Option<&Data>,
    ) -> Result<(), Problem> {
        if source.kind == Kind::Secret {
            self.take_headers(run, source, data)?;
        }
        for (index, input) in run.inputs.iter().enumerate() {
            if inputs::source(input).as_ref() == Some(source) {
                let found = inputs::fill_in((index, input), source, data, &mut self.files)?;
                self.inputs.insert(index, found);
            }
        }
        for (index, variable) in run.env.iter().enumerate() {
            let Some((_, key)) = reference(variable).filter(|(named, _)| named == source) else {
                continue;
            };
            let problem = |what| {
                Problem::unavailable(format!(
                    "spec.env[{index}] ({}): {source} {what}",
                    variable.name
                ))
            };
            if let Some(text) = variable_text(key, data).map_err(problem)? {
                self.count(text).map_err(problem)?;
                self.env.insert(index, Hidden(text.to_owned()));
            }
        }
        for (index, name) in run.image_pull_secrets.iter().enumerate() {
            if source.kind == Kind::Secret && *name == source.name {
                let problem = |what| Problem {
                    reason: Reason::ImagePullFailed,
                    message: format!("spec.imagePullSecrets[{index}]: {source} {what}"),
                };
                let config = docker_config(data).map_err(problem)?;
                self.count(&config).map_err(problem)?;
                let secret = PullSecret { name: name.clone(), docker_config: Secret::new(config) };
                self.pull_secrets.insert(index, secret);
            }
        }
        Ok(())
    }

    fn take_headers(
        &mut self,
        run: Wanted,
        source: &Source,
        data: Option<&Data>,
    ) -> Result<(), Problem> {
        let (field, network) = run.network;
        for (index, rule) in network.egress.iter().enumerate() {
            for header in &rule.headers {
                let from = header.value.secret().map(|secret| &secret.from);
                let Some(from) = from.filter(|from| from.name == source.name) else { continue };
                let problem = |what| {
                    let name = &header.name;
                    Problem::unavailable(format!(
                        "spec.{field}.egress[{index}] ({name}): {source} {what}"
                    ))
                };
                let value = header_text(&from.key, data).map_err(problem)?;
                self.count(&value.0).map_err(problem)?;
                self.headers.insert(from.clone(), value);
            }
        }
        Ok(())
    }

    /// Replaces the run's references, and drops the optional ones that found nothing.
    pub fn put_in(mut self, run: &mut ResolvedRun) -> Vec<PullSecret> {
        for (index, value) in std::mem::take(&mut self.env) {
            run.env[index].value = EnvValue::Fetched(value);
        }
        run.env.retain(|variable| reference(variable).is_none());
        self.put_in_network(&mut run.network);
        let inputs = std::mem::take(&mut run.inputs).into_iter().enumerate();
        run.inputs = inputs
            .flat_map(|(index, input)| self.inputs.remove(&index).unwrap_or_else(|| vec![input]))
            .collect();
        self.pull_secrets.into_values().collect()
    }

    pub fn into_fetched(self, needs: &Needs) -> Fetched {
        let mut network = needs.network.clone();
        self.put_in_network(&mut network);
        Fetched { pull_secrets: self.pull_secrets.into_values().collect(), network }
    }

    fn put_in_network(&self, network: &mut Network) {
        for secret in network.secrets_mut() {
            secret.fetched = self.headers.get(&secret.from).cloned();
        }
    }

    fn count(&mut self, text: &str) -> Result<(), String> {
        self.total += Bytes(text.len() as u64);
        if self.total > MAX_TOTAL {
            return Err(format!("takes the run's Secret and ConfigMap values past {MAX_TOTAL}"));
        }
        Ok(())
    }
}

pub const MISSING: &str = "does not exist in this namespace";

pub fn header_text(key: &str, data: Option<&Data>) -> Result<Hidden, String> {
    let bytes = data.ok_or(MISSING)?.get(key).ok_or_else(|| format!("has no key {key:?}"))?;
    sandboxrun_rules::header_secret(bytes)
        .map_err(|why| format!("has a value under {key:?} that {why}"))
}

fn variable_text<'a>(wanted: &KeyRef, data: Option<&'a Data>) -> Result<Option<&'a str>, String> {
    let key = &wanted.key;
    match data.map(|data| data.get(key)) {
        None | Some(None) if wanted.optional => Ok(None),
        None => Err(MISSING.to_owned()),
        Some(None) => Err(format!("has no key {key:?}")),
        Some(Some(bytes)) => match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => Ok(Some(text)),
            _ => Err(format!("has binary data under {key:?}; a variable needs UTF-8 with no NUL")),
        },
    }
}

fn docker_config(data: Option<&Data>) -> Result<String, String> {
    let data = data.ok_or(MISSING)?;
    match (data.get(".dockerconfigjson"), data.get(".dockercfg")) {
        (Some(config), _) => Ok(String::from_utf8_lossy(config).into_owned()),
        (None, Some(auths)) => Ok(format!(r#"{{"auths":{}}}"#, String::from_utf8_lossy(auths))),
        (None, None) => Err("has no key \".dockerconfigjson\"; make it with \
             `kubectl create secret docker-registry`"
            .to_owned()),
    }
}
