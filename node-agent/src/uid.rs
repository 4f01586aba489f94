//! A run's identity. Names are reused; UIDs never are.

use std::fmt;
use std::sync::Arc;

/// A Kubernetes UID, checked to be safe as a file name and as a word in the journal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Uid(Arc<str>);

impl Uid {
    /// The length of a UUID, which is what the API server assigns.
    pub const MAX_LEN: usize = 36;

    pub fn parse(text: &str) -> Option<Self> {
        let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        (plain && (1..=Self::MAX_LEN).contains(&text.len())).then(|| Self(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
pub fn fake_uid(number: impl fmt::Display) -> Uid {
    Uid(format!("uid-{number}").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_words_are_uids() {
        assert!(Uid::parse("0b7c1b0e-5a1e-4f0c-9d55-3f1f6f6f0a11").is_some());
        for text in ["", "..", "a/b", "a b", "a\n", "é", &"a".repeat(37)] {
            assert_eq!(Uid::parse(text), None, "{text:?}");
        }
    }
}
