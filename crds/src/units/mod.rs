//! Quantities and durations. Each is parsed once, at the edge, and serialises as canonical text.

mod duration;
mod quantity;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use duration::Duration;
pub use quantity::{Bytes, Millicores};

/// Why some text is not a quantity or a duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnitError {
    #[error("must be a number of cores, such as 2, 0.5 or 500m")]
    NotCpu,
    #[error("must be a size, such as 512Mi, 1G or a number of bytes")]
    NotBytes,
    #[error("the suffix m means thousandths of a byte; write {0}Mi for mebibytes")]
    MilliBytes(String),
    #[error("must be a duration, such as 500ms, 30s, 1h30m or a whole number of seconds")]
    NotDuration,
    #[error("is too large")]
    TooLarge,
}

/// A quantity or duration as the user wrote it: a number or a string.
///
/// It holds any JSON value, so that a wrong one fails its own run and nothing else.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Amount(pub Value);

impl Amount {
    /// Reads it as [`Bytes`], [`Millicores`] or a [`Duration`].
    pub fn parse<T: FromStr<Err = UnitError>>(&self) -> Result<T, UnitError> {
        match &self.0 {
            Value::String(text) => text.parse(),
            // Rust prints 30.0 as 30, and never with an exponent.
            Value::Number(number) if number.is_f64() => {
                number.as_f64().unwrap_or(f64::NAN).to_string().parse()
            }
            other => other.to_string().parse(),
        }
    }
}

impl From<&str> for Amount {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    // No type: int-or-string would refuse `cpu: 0.5`.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}

macro_rules! stored_as_text {
    ($($unit:ident),*) => {$(
        impl Serialize for $unit {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $unit {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Amount::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl JsonSchema for $unit {
            fn schema_name() -> Cow<'static, str> {
                stringify!($unit).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string"})
            }
        }

        impl From<$unit> for Amount {
            fn from(value: $unit) -> Self {
                Self(value.to_string().into())
            }
        }
    )*};
}

stored_as_text!(Bytes, Millicores, Duration);

/// An unsigned decimal number, held exactly.
struct Decimal {
    digits: u128,
    scale: u32,
}

impl Decimal {
    /// Reads the number that `text` starts with, and returns what follows it.
    fn take(text: &str) -> Option<(Self, &str)> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, rest) = text.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = format!("{whole}{fraction}").parse().ok()?;
        Some((Self { digits, scale: u32::try_from(fraction.len()).ok()? }, rest))
    }

    /// Multiplies by `factor` and by ten to the power `exponent`, rounding up as Kubernetes does.
    fn times(&self, factor: u128, exponent: i32) -> Result<u64, UnitError> {
        let power = i64::from(exponent) - i64::from(self.scale);
        let ten = u32::try_from(power.unsigned_abs()).ok().and_then(|n| 10u128.checked_pow(n));
        let product = self.digits.checked_mul(factor).ok_or(UnitError::TooLarge)?;
        let value = if power < 0 {
            Some(product.div_ceil(ten.unwrap_or(u128::MAX)))
        } else {
            ten.and_then(|ten| product.checked_mul(ten))
        };
        value.and_then(|value| u64::try_from(value).ok()).ok_or(UnitError::TooLarge)
    }
}
