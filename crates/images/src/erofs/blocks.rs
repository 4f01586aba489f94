//! Appends to the image in large writes.

use std::ops::Range;

use super::format::BLOCK_BYTES;
use crate::error::Cause;

const BUFFER_BYTES: usize = 1 << 20;

/// Where an image is written. Bytes that are never written read as zeros.
pub(crate) trait Storage {
    fn write_at(&mut self, offset: u64, data: &[u8]) -> Result<(), Cause>;
    /// Gives back the space of bytes that nothing will read.
    fn discard(&mut self, range: Range<u64>) -> Result<(), Cause>;
}

pub(crate) struct Blocks<'a> {
    storage: &'a mut dyn Storage,
    buffer: Vec<u8>,
    /// Where the buffer's first byte goes.
    buffer_offset: u64,
}

impl<'a> Blocks<'a> {
    /// Leaves the first block for the superblock.
    pub fn new(storage: &'a mut dyn Storage) -> Self {
        Self { storage, buffer: Vec::new(), buffer_offset: BLOCK_BYTES }
    }

    pub fn position(&self) -> u64 {
        self.buffer_offset + self.buffer.len() as u64
    }

    /// The limit on an image's size keeps this within 32 bits.
    pub fn next_block(&self) -> u32 {
        self.position().div_ceil(BLOCK_BYTES) as u32
    }

    pub fn append(&mut self, data: &[u8]) -> Result<(), Cause> {
        self.buffer.extend_from_slice(data);
        if self.buffer.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    /// Moves forward over zeros. A long run becomes a hole.
    pub fn skip_to(&mut self, position: u64) -> Result<(), Cause> {
        let gap = position - self.position();
        if gap < BLOCK_BYTES {
            return self.append(&[0; BLOCK_BYTES as usize][..gap as usize]);
        }
        self.flush()?;
        self.buffer_offset = position;
        Ok(())
    }

    /// Fills the current block with zeros.
    pub(super) fn pad(&mut self) -> Result<(), Cause> {
        self.skip_to(self.position().next_multiple_of(BLOCK_BYTES))
    }

    pub(super) fn discard(&mut self, range: Range<u64>) -> Result<(), Cause> {
        self.flush()?;
        self.storage.discard(range)
    }

    pub(super) fn finish(mut self, first_block: &[u8]) -> Result<(), Cause> {
        self.flush()?;
        self.storage.write_at(0, first_block)
    }

    fn flush(&mut self) -> Result<(), Cause> {
        if !self.buffer.is_empty() {
            self.storage.write_at(self.buffer_offset, &self.buffer)?;
            self.buffer_offset = self.position();
            self.buffer.clear();
        }
        Ok(())
    }
}
