//! Which parts of a sparse file an archive stores, in GNU tar's four formats.

use std::ops::Range;

use tar::GnuSparseHeader;

use super::pax::decimal;
use crate::error::Cause;

const MAX_SEGMENTS: usize = 1 << 18;

#[derive(Default)]
pub(super) struct SparseMap {
    /// The real name; the header has a made-up one.
    pub name: Option<Vec<u8>>,
    /// The size with holes. A file without it is not sparse.
    pub size: Option<u64>,
    /// Format 1.0 keeps the map at the start of the file's data.
    pub precedes_data: bool,
    /// Offset, length, offset, length...
    numbers: Vec<u64>,
}

impl SparseMap {
    pub fn push(&mut self, number: u64) -> Result<(), Cause> {
        if self.numbers.len() >= 2 * MAX_SEGMENTS {
            return Err(Cause::Layer(format!(
                "a sparse file is over the limit of {MAX_SEGMENTS} parts"
            )));
        }
        self.numbers.push(number);
        Ok(())
    }

    pub fn extend_from_gnu(&mut self, slots: &[GnuSparseHeader]) -> Result<(), Cause> {
        for slot in slots.iter().filter(|slot| !slot.is_empty()) {
            self.push(slot.offset().map_err(Cause::unreadable)?)?;
            self.push(slot.length().map_err(Cause::unreadable)?)?;
        }
        Ok(())
    }

    /// Reads format 1.0: a count and then that many pairs, a number to a line.
    pub fn extend_from_records(
        &mut self,
        mut next_record: impl FnMut() -> Result<Vec<u8>, Cause>,
    ) -> Result<(), Cause> {
        let mut record = Vec::new().into_iter();
        let mut next_number = || {
            let mut digits = Vec::new();
            while digits.len() <= 20 {
                match record.next() {
                    Some(b'\n') => return decimal::<u64>(&digits),
                    Some(digit) => digits.push(digit),
                    None => record = next_record()?.into_iter(),
                }
            }
            Err(invalid())
        };
        for _ in 0..next_number()?.saturating_mul(2) {
            self.push(next_number()?)?;
        }
        Ok(())
    }

    /// The stored ranges: in order, inside the file, and `stored` bytes in all.
    pub fn segments(self, stored: u64) -> Result<Vec<Range<u64>>, Cause> {
        let Some(size) = self.size else { return Ok(Vec::from_iter(Some(0..stored))) };
        let (pairs, []) = self.numbers.as_chunks() else { return Err(invalid()) };
        let (mut segments, mut end, mut total) = (Vec::new(), 0, 0);
        for &[offset, length] in pairs {
            if offset < end || offset > size || length > size - offset {
                return Err(invalid());
            }
            (end, total) = (offset + length, total + length);
            segments.push(offset..end);
        }
        if total == stored { Ok(segments) } else { Err(invalid()) }
    }
}

pub(super) fn invalid() -> Cause {
    Cause::layer("a sparse file's map is malformed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_must_be_ordered_inside_the_file_and_add_up() {
        let segments = |numbers: &[u64], stored| {
            SparseMap { size: Some(100), numbers: numbers.into(), ..SparseMap::default() }
                .segments(stored)
                .ok()
        };
        assert_eq!(segments(&[10, 5, 100, 0], 5), Some(vec![10..15, 100..100]));
        assert_eq!(segments(&[10, 5, 12, 5], 10), None);
        assert_eq!(segments(&[99, 2], 2), None);
        assert_eq!(segments(&[1, u64::MAX], u64::MAX), None);
        assert_eq!(segments(&[10, 5], 6), None);
        assert_eq!(segments(&[10], 0), None);
    }
}
