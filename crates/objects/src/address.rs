//! Endpoints, regions, buckets and keys, checked once so that each is safe in a request.

use std::fmt;
use std::str::FromStr;

use object_store::path::Path;
use url::{Host, Url};

/// S3's own limit.
const MAX_KEY_BYTES: usize = 1024;
const MAX_ENDPOINT_BYTES: usize = 512;

/// None repeats the text, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("expected http://HOST[:PORT] or https://HOST[:PORT], with no user, query or fragment")]
    Endpoint,
    #[error("expected a region such as us-east-1")]
    Region,
    #[error("a bucket's name has only letters, digits, dots, dashes and underscores")]
    Bucket,
    #[error(
        "a key has at most {MAX_KEY_BYTES} bytes of UTF-8, no control character, and no part that \
         is empty, '.' or '..'"
    )]
    Key,
}

/// A server, in one spelling: equal endpoints compare equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(Url);

impl Endpoint {
    /// Amazon's own.
    pub fn of_aws(region: &Region) -> Result<Self, AddressError> {
        let domain = if region.0.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        format!("https://s3.{region}.{domain}").parse()
    }

    /// A name in lower case, or an address with no brackets.
    pub fn host(&self) -> String {
        match self.0.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            _ => self.0.host_str().unwrap_or_default().to_owned(),
        }
    }

    pub fn port(&self) -> u16 {
        self.0.port_or_known_default().unwrap_or_default()
    }
}

impl FromStr for Endpoint {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let mut url = Url::parse(text).ok().filter(is_plain).ok_or(AddressError::Endpoint)?;
        let path = url.path().trim_end_matches('/').to_owned();
        url.set_path(&path);
        // object_store panics on a URL that hyper does not take.
        let usable =
            url.as_str().len() <= MAX_ENDPOINT_BYTES && url.as_str().parse::<hyper::Uri>().is_ok();
        usable.then_some(Self(url)).ok_or(AddressError::Endpoint)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

fn is_plain(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
        && url.username().is_empty()
        && [url.password(), url.query(), url.fragment()].iter().all(Option::is_none)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region(String);

impl Default for Region {
    fn default() -> Self {
        Self("us-east-1".into())
    }
}

impl FromStr for Region {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        is_name(text, "-_", 60).then(|| Self(text.into())).ok_or(AddressError::Region)
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn is_name(text: &str, punctuation: &str, max_bytes: usize) -> bool {
    text.len() <= max_bytes
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

pub(crate) fn check_bucket(name: &str) -> Result<(), AddressError> {
    is_name(name, ".-_", 255).then_some(()).ok_or(AddressError::Bucket)
}

/// Whether an object can have this key.
pub fn is_key(key: &str) -> bool {
    object_path(key).is_ok()
}

/// Exactly `key`: one that would be tidied into another is refused.
pub(crate) fn object_path(key: &str) -> Result<Path, AddressError> {
    let is_exact = |path: &Path| path.as_ref() == key && (1..=MAX_KEY_BYTES).contains(&key.len());
    Path::parse(key).ok().filter(is_exact).ok_or(AddressError::Key)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn an_endpoint_has_one_spelling() {
        for (text, shown, host, port) in [
            ("HTTPS://S3.Example.COM:443/", "https://s3.example.com", "s3.example.com", 443),
            (" http://minio:9000\n", "http://minio:9000", "minio", 9000),
            ("http://0x7f.1", "http://127.0.0.1", "127.0.0.1", 80),
            ("http://[0::1]:81", "http://[::1]:81", "::1", 81),
            ("https://a.test/v1/s3/", "https://a.test/v1/s3", "a.test", 443),
        ] {
            let endpoint: Endpoint = text.parse().unwrap();
            assert_eq!(endpoint.to_string(), shown);
            assert_eq!((endpoint.host().as_str(), endpoint.port()), (host, port));
            assert_eq!(shown.parse(), Ok(endpoint));
        }
        for text in ["", "minio:9000", "ftp://a", "http://u:p@a", "http://a?b", "http://a{b"] {
            assert_eq!(text.parse::<Endpoint>(), Err(AddressError::Endpoint), "{text}");
        }
    }

    #[test]
    fn a_region_cannot_choose_another_host() {
        let aws = |region: &str| Endpoint::of_aws(&region.parse()?).map(|aws| aws.host());
        assert_eq!(aws("eu-west-1").unwrap(), "s3.eu-west-1.amazonaws.com");
        assert_eq!(aws("cn-north-1").unwrap(), "s3.cn-north-1.amazonaws.com.cn");
        for region in ["", "a.test/", "a#", "a\r\nb"] {
            assert_eq!(aws(region), Err(AddressError::Region));
        }
    }

    #[test]
    fn a_key_is_used_exactly_or_refused() {
        for key in ["a", "a b/%41?#é", "..a", &"a".repeat(MAX_KEY_BYTES)] {
            assert_eq!(object_path(key).unwrap().as_ref(), key);
        }
        for key in ["", "/a", "a/", "a//b", "a/../b", ".", "a\n", &"a".repeat(MAX_KEY_BYTES + 1)] {
            assert!(!is_key(key), "{key}");
        }
        assert!(["", "..", "a/b", "a?"].iter().all(|name| check_bucket(name).is_err()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn requests_go_to_the_host_that_an_endpoint_names(
            text in r"https?://[a1.:@\[\]%\\{ é]{1,8}/[a./%2e\\]{0,10}",
        ) {
            if let Ok(endpoint) = text.parse::<Endpoint>() {
                let uri: hyper::Uri = format!("{endpoint}/bucket").parse().unwrap();
                prop_assert_eq!(uri.host().unwrap().trim_matches(['[', ']']), endpoint.host());
            }
        }
    }
}
