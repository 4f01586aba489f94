//! Who asks: nobody, a fixed key, or whatever a mounted Secret holds now.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::Cause;

const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
const SECRET_KEY: &str = "AWS_SECRET_ACCESS_KEY";
const TOKEN: &str = "AWS_SESSION_TOKEN";
/// How long one reading of a folder serves.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CredentialsError {
    #[error("{0} is missing or empty")]
    Missing(&'static str),
    #[error("{0} has a character that is not printable ASCII")]
    NotAscii(&'static str),
    #[error("cannot read {0}: {1}")]
    Unreadable(&'static str, io::ErrorKind),
}

/// A Secret's value without what an editor or `echo` adds, if anything is left.
fn clean_value(value: &str) -> Option<&str> {
    Some(value.trim_start_matches('\u{feff}').trim()).filter(|value| !value.is_empty())
}

/// Its `Debug` hides the secret parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials(Arc<AwsCredential>);

impl Credentials {
    /// From the values of `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and `AWS_SESSION_TOKEN`.
    pub fn new(key_id: &str, secret_key: &str, token: &str) -> Result<Self, CredentialsError> {
        // object_store panics on a value that does not fit in a header.
        let for_header = |name, value| match clean_value(value) {
            Some(value) if !value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) => {
                Err(CredentialsError::NotAscii(name))
            }
            value => Ok(value.map(str::to_owned)),
        };
        Ok(Self(Arc::new(AwsCredential {
            key_id: for_header(KEY_ID, key_id)?.ok_or(CredentialsError::Missing(KEY_ID))?,
            secret_key: clean_value(secret_key)
                .ok_or(CredentialsError::Missing(SECRET_KEY))?
                .into(),
            token: for_header(TOKEN, token)?,
        })))
    }

    /// From a folder with a file for each value. Blocks.
    pub fn read(folder: &Path) -> Result<Self, CredentialsError> {
        let value = |name| match fs::read_to_string(folder.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
            read => read.map_err(|error| CredentialsError::Unreadable(name, error.kind())),
        };
        let read = || Self::new(&value(KEY_ID)?, &value(SECRET_KEY)?, &value(TOKEN)?);
        // The kubelet may swap the files in the middle of a reading, but not of two in a row.
        let (first, second) = (read(), read());
        if first == second { second } else { read() }
    }
}

#[derive(Clone, Debug)]
pub enum Signing {
    Unsigned,
    Fixed(Credentials),
    /// A mounted Secret, read again as it is used.
    Folder(PathBuf),
}

/// Always given to object_store, which would otherwise ask the machine's metadata service.
#[derive(Debug)]
pub(crate) struct Provider {
    signing: Signing,
    last_read: Mutex<Option<(Instant, Credentials)>>,
}

impl Provider {
    pub(crate) fn new(signing: Signing) -> Self {
        Self { signing, last_read: Mutex::default() }
    }

    async fn current(&self) -> Result<Credentials, CredentialsError> {
        let folder = match &self.signing {
            Signing::Unsigned => return Err(CredentialsError::Missing(KEY_ID)),
            Signing::Fixed(credentials) => return Ok(credentials.clone()),
            Signing::Folder(folder) => folder.clone(),
        };
        let mut last_read = self.last_read.lock().await;
        if let Some((_, credentials)) = last_read.as_ref().filter(|(at, _)| at.elapsed() < FRESH) {
            return Ok(credentials.clone());
        }
        let credentials = tokio::task::spawn_blocking(move || Credentials::read(&folder))
            .await
            .unwrap_or(Err(CredentialsError::Unreadable(KEY_ID, io::ErrorKind::Interrupted)))?;
        *last_read = Some((Instant::now(), credentials.clone()));
        Ok(credentials)
    }
}

#[async_trait]
impl CredentialProvider for Provider {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        match self.current().await {
            Ok(credentials) => Ok(credentials.0),
            Err(error) => Err(object_store::Error::Generic {
                store: "S3",
                source: Box::new(Cause::from(error)),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_taken_as_people_save_them() {
        let clean = Credentials::new("id", "hunter2", "").unwrap();
        assert_eq!(Credentials::new("\u{feff}id\r\n", "hunter2\n", "\n").unwrap(), clean);
        assert!(!format!("{clean:?}").contains("hunter2"));
        for (values, error) in [
            (["\n", "key", ""], CredentialsError::Missing(KEY_ID)),
            (["id", "", ""], CredentialsError::Missing(SECRET_KEY)),
            (["i\nd", "key", ""], CredentialsError::NotAscii(KEY_ID)),
            (["id", "key", "a\0"], CredentialsError::NotAscii(TOKEN)),
        ] {
            assert_eq!(Credentials::new(values[0], values[1], values[2]), Err(error));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_rotated_secret_is_picked_up() {
        let folder = tempfile::tempdir().unwrap();
        let provider = Provider::new(Signing::Folder(folder.path().into()));
        assert_eq!(provider.current().await, Err(CredentialsError::Missing(KEY_ID)));
        for key in ["old", "new"] {
            fs::write(folder.path().join(KEY_ID), "id\n").unwrap();
            fs::write(folder.path().join(SECRET_KEY), key).unwrap();
            assert_eq!(provider.current().await, Credentials::new("id", key, ""));
            tokio::time::advance(FRESH).await;
        }
    }
}
