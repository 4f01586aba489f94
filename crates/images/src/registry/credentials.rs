//! Pull secrets, matched to an image as the kubelet matches them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::{Map, Value};

use crate::error::{Cause, printable};
use crate::reference::canonical_registry;

/// Each one costs requests, so only so many are tried for one host.
const MAX_CANDIDATES: usize = 16;

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Credential {
    pub username: String,
    pub password: String,
}

pub(crate) struct Keyring {
    /// `host[:port][/path]`, the most specific first.
    entries: Vec<(String, Credential)>,
}

impl Keyring {
    /// Takes the content of `.dockerconfigjson` or of `.dockercfg`.
    pub fn parse(documents: &[&[u8]]) -> Result<Self, Cause> {
        let mut entries = Vec::new();
        for (document, number) in documents.iter().zip(1..) {
            let wrong = |problem| Cause::Secret { number, problem };
            let document = document.strip_prefix("\u{feff}".as_bytes()).unwrap_or(document);
            // The parser's own message could quote a password.
            let root: Map<String, Value> = serde_json::from_slice(document).map_err(|error| {
                let (line, column) = (error.line(), error.column());
                wrong(format!("is not a Docker config in JSON (line {line}, column {column})"))
            })?;
            for (key, entry) in root.get("auths").and_then(Value::as_object).unwrap_or(&root) {
                let credential = credential(entry).map_err(|()| {
                    let key = printable(key);
                    wrong(format!("has an \"auth\" for {key} that is not user:password in base64"))
                })?;
                entries.extend(credential.map(|credential| (scope(key), credential)));
            }
        }
        entries.sort_by(|(a, _), (b, _)| b.cmp(a));
        Ok(Self { entries })
    }

    /// The credentials to try in turn.
    pub(super) fn lookup(&self, host: &str, repository: &str) -> Vec<Credential> {
        let mut found = Vec::new();
        for (scope, credential) in &self.entries {
            if covers(scope, host, repository) && !found.contains(credential) {
                found.push(credential.clone());
            }
            if found.len() == MAX_CANDIDATES {
                break;
            }
        }
        found
    }
}

/// `None` for an entry with no login, such as one that defers to a credential helper.
fn credential(entry: &Value) -> Result<Option<Credential>, ()> {
    let field = |name| entry.get(name).and_then(Value::as_str).unwrap_or_default();
    let (username, password) = match field("auth") {
        "" => (field("username").to_owned(), field("password").to_owned()),
        auth => {
            // `echo user:password | base64` wraps its lines, and encodes a newline.
            let auth = auth.replace(['\r', '\n', '='], "");
            let pair =
                String::from_utf8(STANDARD_NO_PAD.decode(auth).map_err(drop)?).map_err(drop)?;
            let (username, password) =
                pair.trim_end_matches(['\r', '\n']).split_once(':').ok_or(())?;
            (username.to_owned(), password.to_owned())
        }
    };
    Ok((!username.is_empty() || !password.is_empty()).then_some(Credential { username, password }))
}

/// Reduces a key such as `https://index.docker.io/v1/` to a host and a path prefix.
fn scope(key: &str) -> String {
    let key = key.strip_prefix("https://").or(key.strip_prefix("http://")).unwrap_or(key);
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let path = path.strip_prefix("v1/").or(path.strip_prefix("v2/")).unwrap_or(path);
    let host = canonical_registry(host);
    if path.is_empty() { host } else { format!("{host}/{path}") }
}

fn covers(scope: &str, host: &str, repository: &str) -> bool {
    let (pattern, path) = scope.split_once('/').unwrap_or((scope, ""));
    let (patterns, pattern_port) = labels_and_port(pattern);
    let (labels, port) = labels_and_port(host);
    pattern_port == port
        && repository.starts_with(path)
        && patterns.len() == labels.len()
        && patterns.iter().zip(labels).all(|(pattern, label)| glob_matches(pattern, label))
}

fn labels_and_port(host: &str) -> (Vec<&str>, &str) {
    let split = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
    let (name, port) = split.unwrap_or((host, ""));
    (name.split('.').collect(), port)
}

/// `*` stands for any run of characters.
fn glob_matches(pattern: &str, label: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == label };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = label.strip_prefix(first).and_then(|label| label.strip_suffix(last));
    let find_in_turn =
        |text| middle.split('*').try_fold(text, |text: &str, part| Some(text.split_once(part)?.1));
    between.and_then(find_in_turn).is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn logins(documents: &[&str], host: &str, repository: &str) -> Vec<String> {
        let documents = Vec::from_iter(documents.iter().map(|document| document.as_bytes()));
        let found = Keyring::parse(&documents).unwrap().lookup(host, repository);
        found.into_iter().map(|found| format!("{}:{}", found.username, found.password)).collect()
    }

    #[test]
    fn a_key_covers_the_images_that_it_would_for_a_pod() {
        for (key, image, covered) in [
            ("a.test", "a.test/app", true),
            ("https://A.test/v2/", "a.test/app", true),
            ("a.test", "a.test:5000/app", false),
            ("a.test:5000", "a.test/app", false),
            ("a.test", "a.test.evil.test/app", false),
            ("a.test/team", "a.test/team/app", true),
            ("a.test/team", "a.test/other/app", false),
            ("*.a.test", "eu.a.test/app", true),
            ("*.a.test", "a.test/app", false),
            ("*.a.test", "x.eu.a.test/app", false),
            ("r*-*u.a.test", "reg-eu.a.test/app", true),
            ("r*-*u.a.test", "regeu.a.test/app", false),
            ("[::1]:5000", "[::1]:5000/app", true),
            ("https://index.docker.io/v1/", "docker.io/library/python", true),
            ("docker.io", "docker.io/team/app", true),
            ("https://index.docker.io/v1/", "mirror.test/library/python", false),
        ] {
            let document = json!({"auths": {key: {"username": "u", "password": "p"}}}).to_string();
            let (host, repository) = image.split_once('/').unwrap();
            assert_eq!(
                logins(&[&document], host, repository).len(),
                usize::from(covered),
                "{key} {image}"
            );
        }
    }

    #[test]
    fn the_most_specific_key_is_tried_first_and_then_the_order_of_secrets() {
        let current =
            "\u{feff}{\"auths\": {\"a.test\": {\"auth\": \"b25lOmE6Ygo=\"}, \"b.test\": {}}}";
        let legacy =
            r#"{"a.test": {"auth": "dHdvOng"}, "a.test/t": {"username": "3", "password": "y"}}"#;
        assert_eq!(
            logins(&[current, legacy, legacy], "a.test", "t/app"),
            ["3:y", "one:a:b", "two:x"]
        );
        assert!(logins(&[current], "b.test", "app").is_empty());
    }

    #[test]
    fn a_broken_secret_is_named_but_not_quoted() {
        for broken in [r#""hunter2""#, r#"{"auths": {"a.test": {"auth": "hunter2!"}}}"#] {
            let message = Keyring::parse(&[b"{}", broken.as_bytes()]).err().unwrap().to_string();
            assert!(message.starts_with("pull secret number 2") && !message.contains("hunter2"));
        }
    }
}
