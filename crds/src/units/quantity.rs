//! Kubernetes quantities, as bytes and as thousandths of a core.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign};
use std::str::FromStr;

use super::{Decimal, UnitError};

const BINARY_SUFFIXES: [(&str, u32); 6] =
    [("Ei", 60), ("Pi", 50), ("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)];
const DECIMAL_SUFFIXES: [(&str, u32); 6] =
    [("E", 18), ("P", 15), ("T", 12), ("G", 9), ("M", 6), ("k", 3)];

/// A size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub u64);

/// A rate of CPU: 1000 is one core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Millicores(pub u64);

impl Bytes {
    pub const fn kibi(count: u64) -> Self {
        Self(count << 10)
    }

    pub const fn mebi(count: u64) -> Self {
        Self(count << 20)
    }

    pub const fn gibi(count: u64) -> Self {
        Self(count << 30)
    }
}

/// The value of a quantity times ten to the power `shift`, or `None` if `text` is not one.
fn parse(text: &str, shift: i32) -> Option<Result<u64, UnitError>> {
    let (number, suffix) = Decimal::take(text.strip_prefix('+').unwrap_or(text))?;
    let find = |table: &[(&str, u32)]| table.iter().find(|(s, _)| *s == suffix).map(|(_, n)| *n);
    if let Some(bits) = find(&BINARY_SUFFIXES) {
        return Some(number.times(1 << bits, shift));
    }
    let exponent = match (suffix, find(&DECIMAL_SUFFIXES)) {
        (_, Some(exponent)) => i32::try_from(exponent).ok()?,
        ("", _) => 0,
        ("m", _) => -3,
        _ => suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into(),
    };
    Some(number.times(1, exponent + shift))
}

impl FromStr for Bytes {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let bytes = parse(text, 0).ok_or(UnitError::NotBytes)?;
        match text.strip_suffix('m') {
            Some(number) => Err(UnitError::MilliBytes(number.to_owned())),
            None => bytes.map(Self),
        }
    }
}

impl FromStr for Millicores {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        parse(text, 3).ok_or(UnitError::NotCpu)?.map(Self)
    }
}

/// Exact, with the suffix that gives the smallest number.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binary = BINARY_SUFFIXES.map(|(suffix, bits)| (1u64 << bits, suffix));
        let decimal = DECIMAL_SUFFIXES.map(|(suffix, zeros)| (10u64.pow(zeros), suffix));
        let (unit, suffix) = (binary.into_iter().chain(decimal))
            .filter(|(unit, _)| self.0 != 0 && self.0.is_multiple_of(*unit))
            .max()
            .unwrap_or((1, ""));
        write!(f, "{}{suffix}", self.0 / unit)
    }
}

impl fmt::Display for Millicores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 % 1000 {
            0 => write!(f, "{}", self.0 / 1000),
            _ => write!(f, "{}m", self.0),
        }
    }
}

// Sums saturate, because some of their terms are what a node reported.
macro_rules! saturating_arithmetic {
    ($($unit:ident),*) => {$(
        impl $unit {
            pub const fn saturating_sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl Add for $unit {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        impl AddAssign for $unit {
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl Sum for $unit {
            fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
                terms.fold(Self(0), Add::add)
            }
        }
    )*};
}

saturating_arithmetic!(Bytes, Millicores);
