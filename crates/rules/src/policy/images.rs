//! Whether an image is among a policy's `allowedImages`.
//!
//! A name and a pattern are both completed as a pull completes a name, and compared part by part.
//! So a `*` never reaches from the registry into the repository, or from there into the tag.

use std::fmt;

const DOCKER_HUB: &str = "docker.io";
const FORM: &str = "must be [REGISTRY/]NAME[:TAG][@DIGEST], such as registry.example.com/* or \
    python:3.*. A * may stand in NAME and TAG, and as the first label of REGISTRY";

/// An image's name, or a pattern for one.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ImageName {
    registry: String,
    repository: String,
    /// `:TAG` or `@DIGEST`. Only a pattern may have none.
    version: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum ImagePattern {
    Any,
    Like(ImageName),
}

impl ImageName {
    pub fn complete(text: &str) -> Self {
        let mut name = Self::split(text);
        if name.version.is_empty() {
            name.version = ":latest".to_owned();
        }
        name
    }

    fn split(text: &str) -> Self {
        let text = text.trim();
        let (text, digest) = text.split_at(text.find('@').unwrap_or(text.len()));
        let colon = text.rfind(':').filter(|at| !text[*at..].contains('/'));
        let (name, tag) = text.split_at(colon.unwrap_or(text.len()));
        let names_a_registry = |first: &str| {
            first == "localhost"
                || first.contains(|c: char| c == '.' || c == ':' || c.is_ascii_uppercase())
        };
        let (registry, repository) = match name.split_once('/') {
            Some((first, rest)) if names_a_registry(first) => (first.to_ascii_lowercase(), rest),
            _ => (DOCKER_HUB.to_owned(), name),
        };
        let on_hub = matches!(&*registry, DOCKER_HUB | "index.docker.io" | "registry-1.docker.io");
        let official = on_hub && !repository.contains('/') && repository != "*";
        Self {
            registry: if on_hub { DOCKER_HUB.to_owned() } else { registry },
            repository: if official { format!("library/{repository}") } else { repository.into() },
            // With both, the digest decides what is pulled, so the tag vouches for nothing.
            version: if digest.is_empty() { tag } else { digest }.to_owned(),
        }
    }
}

impl ImagePattern {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        if text == "*" {
            return Ok(Self::Any);
        }
        let like = ImageName::split(text);
        let only = |text: &str, more: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        let is_valid = only(like.registry.strip_prefix("*.").unwrap_or(&like.registry), ".-:[]")
            && like.repository.split('/').all(|part| only(part, "._-*"))
            && !like.repository.contains(|c: char| c.is_ascii_uppercase())
            // These read as a wildcard over registries, but would be names on Docker Hub.
            && (!text.starts_with('*') || like.registry.starts_with("*."))
            && match like.version.split_at_checked(1) {
                Some((":", tag)) => only(tag, "._-*"),
                Some((_, digest)) => only(digest, ":"),
                None => true,
            };
        if is_valid { Ok(Self::Like(like)) } else { Err(FORM) }
    }

    pub fn matches(&self, image: &ImageName) -> bool {
        let Self::Like(like) = self else { return true };
        glob(&like.registry, &image.registry)
            && glob(&like.repository, &image.repository)
            && (matches!(&*like.version, "" | ":*") || glob(&like.version, &image.version))
    }
}

/// Whether `text` is `pattern` with any characters for each `*`.
fn glob(pattern: &str, text: &str) -> bool {
    let Some((head, pattern)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    let rest = between.and_then(|text| {
        middle.split('*').try_fold(text, |text, piece| Some(text.split_once(piece)?.1))
    });
    rest.is_some()
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}{}", self.registry, self.repository, self.version)
    }
}

impl fmt::Display for ImagePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Like(like) => like.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_allows_what_it_seems_to_and_no_more() {
        for (pattern, allowed, refused) in [
            ("*", &["python", "a.io/b@sha256:0"][..], &[][..]),
            (
                "python",
                &["python:3", "docker.io/library/python", "index.docker.io/python@sha256:0"],
                &["python3", "evil/python", "evil.io/library/python", "python/x"],
            ),
            ("docker.io/library/python:3.*", &["python:3.12-slim"], &["python", "python:2.3.1"]),
            ("python:3.12", &["python:3.12"], &["python:3.12@sha256:0", "python:3.12.1"]),
            ("python:*", &["python", "python@sha256:0"], &["python:5000/evil"]),
            ("python*", &["python3"], &["python.evil.io/x", "python/x", "python:1/x"]),
            ("app@sha256:0", &["app:any@sha256:0"], &["app", "app@sha256:01"]),
            ("docker.io/*", &["python", "team/app"], &["docker.io.evil.io/x", "localhost/x"]),
            ("team/*", &["team/app", "docker.io/team/a/b"], &["team", "teams/app", "a.io/team/x"]),
            (
                "Reg.example.com/*",
                &["reg.example.com/a/b:1", "REG.example.com/a"],
                &["reg.example.com.evil.io/a", "evil.io/reg.example.com/a", "reg.example.com:1/a"],
            ),
            (
                "*.example.com/app",
                &["a.example.com/app", "a.b.example.com/app"],
                &["example.com/app", "evil.io/a.example.com/app", "badexample.com/app"],
            ),
            ("a.io/*/base-*", &["a.io/x/base-1"], &["a.io/base-1", "a.io/x/y:base-1"]),
            ("a.io/ab*ba", &["a.io/abba"], &["a.io/aba"]),
        ] {
            let parsed = ImagePattern::parse(pattern).unwrap();
            let matches = |image: &&str| parsed.matches(&ImageName::complete(image));
            assert_eq!(allowed.iter().find(|image| !matches(image)), None, "{pattern}");
            assert_eq!(refused.iter().find(|image| matches(image)), None, "{pattern}");
        }
    }

    #[test]
    fn a_pattern_that_could_reach_another_registry_is_refused() {
        for pattern in
            ["", "a.io*/x", "*a.io/x", "*/python", "*.a.io", "a.io:*/x", "https://a.io/*", "a.io/"]
        {
            assert!(ImagePattern::parse(pattern).is_err(), "{pattern}");
        }
    }
}
