//! Durations as `500ms`, `30s`, `1h30m`, `1.5h` or a whole number of seconds.

use std::fmt;
use std::str::FromStr;

use super::{Decimal, UnitError};

const HOUR: u64 = 3_600_000;
const MINUTE: u64 = 60_000;
const SECOND: u64 = 1000;

/// A length of time, in whole milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Duration {
    millis: u64,
}

impl Duration {
    pub const fn from_millis(millis: u64) -> Self {
        Self { millis }
    }

    pub const fn from_secs(seconds: u64) -> Self {
        Self { millis: seconds.saturating_mul(SECOND) }
    }

    pub const fn as_millis(self) -> u64 {
        self.millis
    }

    pub const fn to_std(self) -> std::time::Duration {
        std::time::Duration::from_millis(self.millis)
    }
}

impl From<Duration> for std::time::Duration {
    fn from(duration: Duration) -> Self {
        duration.to_std()
    }
}

impl From<std::time::Duration> for Duration {
    fn from(duration: std::time::Duration) -> Self {
        Self::from_millis(duration.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

impl FromStr for Duration {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let (mut number, mut rest) = Decimal::take(text).ok_or(UnitError::NotDuration)?;
        if rest.is_empty() && !text.contains('.') {
            return number.times(SECOND.into(), 0).map(Self::from_millis);
        }
        let mut millis = 0u64;
        loop {
            let (unit, after) = [("ms", 1), ("s", SECOND), ("m", MINUTE), ("h", HOUR)]
                .into_iter()
                .find_map(|(name, unit)| Some((unit, rest.strip_prefix(name)?)))
                .ok_or(UnitError::NotDuration)?;
            millis =
                millis.checked_add(number.times(unit.into(), 0)?).ok_or(UnitError::TooLarge)?;
            if after.is_empty() {
                return Ok(Self { millis });
            }
            (number, rest) = Decimal::take(after).ok_or(UnitError::NotDuration)?;
        }
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.millis {
            0 => return f.write_str("0s"),
            1..SECOND => return write!(f, "{}ms", self.millis),
            _ => {}
        }
        for (count, unit) in [(self.millis / HOUR, "h"), (self.millis % HOUR / MINUTE, "m")] {
            if count > 0 {
                write!(f, "{count}{unit}")?;
            }
        }
        let (seconds, millis) = (self.millis % MINUTE / SECOND, self.millis % SECOND);
        match (seconds, millis) {
            (0, 0) => Ok(()),
            (_, 0) => write!(f, "{seconds}s"),
            _ => write!(f, "{seconds}.{}s", format!("{millis:03}").trim_end_matches('0')),
        }
    }
}
