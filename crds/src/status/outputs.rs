//! The files that a run left in `/out`.

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An entry of /out. It has one of text, base64, url and dropped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OutputFile {
    /// Its path below /out.
    pub path: String,
    /// Its size in bytes.
    pub size: u64,
    /// The SHA-256 of its content, in hexadecimal. Absent if it was not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// The content of a small text file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The content of any other small file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
    /// Where a large file can be fetched with no credentials, until the URL expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// That file's place in the store, as s3://BUCKET/KEY.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// Why the content was not kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped: Option<String>,
}

impl OutputFile {
    /// A file held in the status: as text, unless it is binary or JSON would make it half as large
    /// again.
    pub fn inline(path: String, content: &[u8], sha256: String) -> Self {
        let text = str::from_utf8(content).ok().filter(|text| is_plain(text));
        Self {
            path,
            size: content.len() as u64,
            sha256: Some(sha256),
            text: text.map(str::to_owned),
            base64: text.is_none().then(|| BASE64_STANDARD.encode(content)),
            ..Self::default()
        }
    }

    /// How many bytes of content it holds as they are written.
    pub(super) fn inline_len(&self) -> usize {
        self.text.as_ref().or(self.base64.as_ref()).map_or(0, String::len)
    }
}

fn is_plain(text: &str) -> bool {
    // What the API server's JSON adds to each character.
    let growth = text.chars().try_fold(0, |growth, c| match c {
        '\n' | '\r' | '\t' | '"' | '\\' => Some(growth + 1),
        '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => Some(growth + 5),
        // YAML cannot hold these, so `kubectl get -o yaml` would fail.
        '\u{fffe}' | '\u{ffff}' => None,
        _ => (!c.is_control()).then_some(growth),
    });
    growth.is_some_and(|growth| growth <= text.len() / 2 + 64)
}
