//! From the data of Secrets and ConfigMaps to a run's variables and pull credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use sandboxrun_crds::{Bytes, EnvValue, Hidden, KeyRef, Reason, ResolvedEnv, ResolvedRun};
use sandboxrun_rpc::{PullSecret, Secret};

/// For all the values of one run. It keeps a grant within the link's limit.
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
    total: Bytes,
}

/// The fields of a spec that name other objects.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub env: &'a [ResolvedEnv],
    pub image_pull_secrets: &'a [String],
}

impl<'a> Wanted<'a> {
    pub fn by(run: &'a ResolvedRun) -> Self {
        Self { env: &run.env, image_pull_secrets: &run.image_pull_secrets }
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
    let pull =
        run.image_pull_secrets.iter().map(|name| Source { kind: Kind::Secret, name: name.clone() });
    run.env.iter().filter_map(reference).map(|(source, _)| source).chain(pull).collect()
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
        for (index, variable) in run.env.iter().enumerate() {
            let Some((_, key)) = reference(variable).filter(|(named, _)| named == source) else {
                continue;
            };
            let problem = |what| Problem {
                reason: Reason::InputUnavailable,
                message: format!("spec.env[{index}] ({}): {source} {what}", variable.name),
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

    /// Replaces the run's references, and drops the optional ones that found nothing.
    pub fn put_in(mut self, run: &mut ResolvedRun) -> Vec<PullSecret> {
        for (index, value) in std::mem::take(&mut self.env) {
            run.env[index].value = EnvValue::Fetched(value);
        }
        run.env.retain(|variable| reference(variable).is_none());
        self.into_pull_secrets()
    }

    pub fn into_pull_secrets(self) -> Vec<PullSecret> {
        self.pull_secrets.into_values().collect()
    }

    fn count(&mut self, text: &str) -> Result<(), String> {
        self.total += Bytes(text.len() as u64);
        if self.total > MAX_TOTAL {
            return Err(format!("takes the run's Secret and ConfigMap values past {MAX_TOTAL}"));
        }
        Ok(())
    }
}

const MISSING: &str = "does not exist in this namespace";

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
