//! Image names, by Docker's rules.

use std::fmt;

use reqwest::Url;

use crate::digest::Digest;
use crate::error::{Cause, PullError};

pub(crate) const DOCKER_HUB: &str = "docker.io";

/// The full form of an image name: `python` becomes `docker.io/library/python:latest`.
pub fn normalize(reference: &str) -> Result<String, PullError> {
    let parsed = Reference::parse(reference).map_err(|cause| PullError::new(reference, cause))?;
    Ok(parsed.to_string())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reference {
    /// A host, with its port if the name has one.
    pub registry: String,
    pub repository: String,
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    Tag(String),
    Digest(Digest),
}

impl Version {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Tag(tag) => tag,
            Self::Digest(digest) => digest.as_str(),
        }
    }
}

impl Reference {
    pub fn parse(text: &str) -> Result<Self, Cause> {
        Self::split(text.trim()).map_err(Cause::Name)
    }

    fn split(text: &str) -> Result<Self, &'static str> {
        if text.contains("://") {
            return Err("leave out the scheme, as in registry.example.com/app:1.0");
        }
        let (text, digest) = match text.split_once('@') {
            Some((text, digest)) => (text, Some(Digest::parse(digest)?)),
            None => (text, None),
        };
        let (name, tag) =
            text.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((text, "latest"));
        if !is_tag(tag) {
            return Err(
                "a tag is 1 to 128 letters, digits, '_', '.' or '-', and starts with neither '.' nor '-'",
            );
        }
        if name.len() > 255 {
            return Err("a name has at most 255 characters");
        }
        let (registry, repository) = match name.split_once('/') {
            Some((first, rest)) if names_a_registry(first) => (canonical_registry(first), rest),
            _ => (DOCKER_HUB.to_owned(), name),
        };
        if !is_authority(&registry) {
            return Err("the registry is not a host or host:port");
        }
        if !repository.split('/').all(is_path_component) {
            return Err(
                "a repository is lower-case letters and digits, joined by '/', '.', '_' or '-'",
            );
        }
        let official = registry == DOCKER_HUB && !repository.contains('/');
        Ok(Self {
            registry,
            repository: if official { format!("library/{repository}") } else { repository.into() },
            // With both, the digest decides.
            version: digest.map_or_else(|| Version::Tag(tag.into()), Version::Digest),
        })
    }

    /// The name without its tag or digest.
    pub fn location(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if matches!(self.version, Version::Tag(_)) { ':' } else { '@' };
        write!(f, "{}{separator}{}", self.location(), self.version.as_str())
    }
}

/// Lower-cases a host, and gives Docker Hub its one name.
pub(crate) fn canonical_registry(host: &str) -> String {
    let host = host.to_ascii_lowercase();
    match host.as_str() {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB.into(),
        _ => host,
    }
}

fn names_a_registry(component: &str) -> bool {
    component == "localhost"
        || component.contains(|c: char| c == '.' || c == ':' || c.is_ascii_uppercase())
}

pub(crate) fn is_authority(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c))
        && !text.starts_with(['.', '-'])
        && !text.ends_with(':')
        && Url::parse(&format!("https://{text}")).is_ok()
}

fn is_tag(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && !text.starts_with(['.', '-'])
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

fn is_path_component(text: &str) -> bool {
    let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |s: &str| matches!(s, "." | "_" | "__") || s.chars().all(|c| c == '-');
    text.starts_with(is_word) && text.ends_with(is_word) && text.split(is_word).all(is_separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_docker_completes_them() {
        let digest = Digest::sha256(b"");
        for (name, full) in [
            ("python", "docker.io/library/python:latest"),
            (" python:3.12-slim\n", "docker.io/library/python:3.12-slim"),
            ("team/app", "docker.io/team/app:latest"),
            ("index.docker.io/python", "docker.io/library/python:latest"),
            ("localhost/app", "localhost/app:latest"),
            ("localhost:5000", "docker.io/library/localhost:5000"),
            ("Reg.Example:5000/a/b__c--d.e:V1", "reg.example:5000/a/b__c--d.e:V1"),
            ("[::1]:5000/app", "[::1]:5000/app:latest"),
            (&format!("app:1@{digest}"), &format!("docker.io/library/app@{digest}")),
        ] {
            assert_eq!(normalize(name).unwrap(), full);
            assert_eq!(normalize(full).unwrap(), full);
        }
    }

    #[test]
    fn a_wrong_name_is_told_which_part_is_wrong() {
        for (name, hint) in [
            ("", "repository"),
            ("Python", "lower-case"),
            ("a.io/../b", "repository"),
            ("a.io//b", "repository"),
            ("a.io/b?c", "repository"),
            ("a.io/b___c", "repository"),
            ("app:", "tag"),
            ("app:-x", "tag"),
            ("app@sha256:abc", "digest"),
            ("https://a.io/b", "scheme"),
            ("a.io:99999/b", "host"),
            ("a.io#x/b", "host"),
            (&"a".repeat(256), "255"),
        ] {
            let message = normalize(name).unwrap_err().to_string();
            assert!(message.contains(hint), "{name}: {message}");
        }
    }
}
