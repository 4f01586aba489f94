//! When to try again.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use reqwest::StatusCode;

use super::RegistryError;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// A registry that asks for more has a quota of hours, and the user is better told at once.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// How long to wait after `error` ended try number `tries`, or `None` to give up.
pub(crate) fn retry_delay(error: &RegistryError, tries: u32) -> Option<Duration> {
    let (max_tries, asked) = match *error {
        RegistryError::Busy { status: StatusCode::TOO_MANY_REQUESTS, retry_after, .. } => {
            (8, retry_after)
        }
        RegistryError::Busy { retry_after, .. } => (5, retry_after),
        RegistryError::Unreachable(_) => (5, None),
        RegistryError::Corrupt(_) => (2, None),
        _ => return None,
    };
    let asked = asked.unwrap_or_default();
    if tries >= max_tries || asked > MAX_RETRY_AFTER {
        return None;
    }
    let backoff = FIRST_BACKOFF * 2u32.pow(tries - 1);
    // Up to a quarter more, so that nodes refused together do not come back together.
    let jitter = backoff * (RandomState::new().hash_one(()) % 256) as u32 / 1024;
    Some(backoff.max(asked) + jitter)
}

/// `Retry-After` is a number of seconds or a date.
pub(super) fn parse_retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    match value.trim().parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(now).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limited(seconds: Option<u64>) -> RegistryError {
        let (status, retry_after) =
            (StatusCode::TOO_MANY_REQUESTS, seconds.map(Duration::from_secs));
        RegistryError::Busy { status, retry_after, detail: String::new() }
    }

    #[test]
    fn waits_grow_and_are_never_shorter_than_asked() {
        let down = RegistryError::stalled();
        for (error, tries, millis) in [
            (&down, 1, Some(500..625)),
            (&down, 4, Some(4000..5000)),
            (&down, 5, None),
            (&limited(None), 7, Some(32_000..40_000)),
            (&limited(None), 8, None),
            (&limited(Some(20)), 1, Some(20_000..20_125)),
            (&limited(Some(u64::MAX)), 1, None),
            (&RegistryError::Denied { detail: String::new() }, 1, None),
            (&RegistryError::GaveUp(down.clone().into()), 1, None),
        ] {
            match (retry_delay(error, tries), millis) {
                (Some(delay), Some(range)) => assert!(range.contains(&delay.as_millis())),
                (delay, range) => assert!(delay.is_none() && range.is_none(), "{error} {tries}"),
            }
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = SystemTime::UNIX_EPOCH;
        assert_eq!(parse_retry_after("7", now), Some(Duration::from_secs(7)));
        let date = "Thu, 01 Jan 1970 00:01:00 GMT";
        assert_eq!(parse_retry_after(date, now), Some(Duration::from_secs(60)));
        assert_eq!(parse_retry_after("soon", now), None);
    }
}
