//! Reading the numbers and lists of a spec.

use std::fmt::Display;
use std::str::FromStr;

use sandboxrun_crds::bounds::Range;
use sandboxrun_crds::{Amount, UnitError};

use crate::refusal::{SpecError, wrong};

pub(crate) fn amount<T>(
    field: &str,
    given: &Option<Amount>,
    range: Range<T>,
) -> Result<Option<T>, SpecError>
where
    T: FromStr<Err = UnitError> + Ord + Display,
{
    let Some(given) = given else { return Ok(None) };
    within(field, given.parse().map_err(|error| wrong(field, error))?, range).map(Some)
}

pub(crate) fn count(
    field: &str,
    given: Option<i64>,
    range: Range<i64>,
) -> Result<Option<u32>, SpecError> {
    let Some(given) = given else { return Ok(None) };
    u32::try_from(within(field, given, range)?).map(Some).map_err(|error| wrong(field, error))
}

fn within<T: Ord + Display>(field: &str, value: T, range: Range<T>) -> Result<T, SpecError> {
    if value < range.min || value > range.max {
        let Range { min, max } = range;
        return Err(wrong(field, format!("must be from {min} to {max}, not {value}")));
    }
    Ok(value)
}

/// Reads each of at most `most` entries. `read` is given the entry's field, such as `inputs[2]`.
pub(crate) fn each<T, U>(
    field: &str,
    given: &[T],
    most: usize,
    mut read: impl FnMut(&str, &T) -> Result<U, SpecError>,
) -> Result<Vec<U>, SpecError> {
    if given.len() > most {
        return Err(wrong(field, format!("may have {most} entries, not {}", given.len())));
    }
    given.iter().enumerate().map(|(i, entry)| read(&format!("{field}[{i}]"), entry)).collect()
}
