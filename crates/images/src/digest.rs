//! Content digests, in the two algorithms that OCI registers.

use std::fmt;

use ring::digest::{Context, SHA256, SHA512};
use serde::{Deserialize, Serialize};

/// A well-formed digest, and so safe in a URL or a message.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Digest(String);

impl Digest {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        match text.split_once(':') {
            Some(("sha256", hex)) if hex.len() == 64 && is_lower_hex(hex) => Ok(Self(text.into())),
            Some(("sha512", hex)) if hex.len() == 128 && is_lower_hex(hex) => Ok(Self(text.into())),
            _ => Err("a digest is sha256: and 64 lower-case hex digits, or sha512: and 128"),
        }
    }

    pub fn sha256(content: &[u8]) -> Self {
        Self(format!("sha256:{}", hex::encode(ring::digest::digest(&SHA256, content))))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn verifier(&self) -> Verifier {
        let algorithm = if self.0.starts_with("sha512") { &SHA512 } else { &SHA256 };
        Verifier { expected: self.clone(), context: Context::new(algorithm) }
    }

    pub fn matches(&self, content: &[u8]) -> bool {
        let mut verifier = self.verifier();
        verifier.update(content);
        verifier.matches()
    }
}

fn is_lower_hex(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Checks a stream against a digest.
pub(crate) struct Verifier {
    expected: Digest,
    context: Context,
}

impl Verifier {
    pub fn update(&mut self, content: &[u8]) {
        self.context.update(content);
    }

    pub fn matches(self) -> bool {
        self.expected.0.ends_with(&hex::encode(self.context.finish()))
    }
}

/// A file name or map key that stands for all of `parts`, and reveals none of them.
pub(crate) fn fingerprint<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_le_bytes());
        context.update(part.as_bytes());
    }
    hex::encode(context.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_algorithms_tell_right_content_from_wrong() {
        let sha512 = format!("sha512:{}", hex::encode(ring::digest::digest(&SHA512, b"abc")));
        let sha256 = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        for digest in [Digest::parse(sha256).unwrap(), Digest::parse(&sha512).unwrap()] {
            assert!(digest.matches(b"abc") && !digest.matches(b"abd"));
        }
    }

    #[test]
    fn a_fingerprint_keeps_its_parts_apart() {
        assert_ne!(fingerprint(["ab", "c"]), fingerprint(["a", "bc"]));
    }
}
