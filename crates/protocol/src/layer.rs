//! A layer: some of the blocks of a memory or a disk, in a file that can be mapped.
//!
//! Each block lies at its own offset, and the rest of the file is holes. Past the last block comes
//! the index, as little-endian `u64`s: the start and end of each extent, the number of extents, the
//! size in blocks, and the magic `sbrlayr1`, whose last byte is the format's version. A block that
//! no layer of a stack holds is zero.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::vmm::BLOCK_SIZE;

const MAGIC: u64 = u64::from_le_bytes(*b"sbrlayr1");
const FOOTER: u64 = 24;

/// The blocks that a layer holds: ordered extents that do not touch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index {
    blocks: u64,
    extents: Vec<Range<u64>>,
}

impl Index {
    pub fn new(blocks: u64) -> Self {
        Self { blocks, extents: Vec::new() }
    }

    /// The size of the whole memory or disk.
    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    pub fn extents(&self) -> &[Range<u64>] {
        &self.extents
    }

    /// Adds blocks that start at or after the start of the last extent.
    pub fn push(&mut self, blocks: Range<u64>) {
        match self.extents.last_mut() {
            Some(last) if blocks.start <= last.end => last.end = last.end.max(blocks.end),
            _ => self.extents.push(blocks),
        }
    }

    /// Adds a block, and the gap before it too if that is no longer than `gap`.
    pub fn push_across(&mut self, block: u64, gap: u64) {
        let last_end = self.extents.last().map(|last| last.end);
        self.push(last_end.filter(|end| end + gap >= block).unwrap_or(block).min(block)..block + 1);
    }

    pub fn contains(&self, block: u64) -> bool {
        let next = self.extents.partition_point(|extent| extent.end <= block);
        self.extents.get(next).is_some_and(|extent| extent.start <= block)
    }

    pub fn append_to(&self, file: &File) -> io::Result<()> {
        let edges = self.extents.iter().flat_map(|extent| [extent.start, extent.end]);
        let words = edges.chain([self.extents.len() as u64, self.blocks, MAGIC]);
        file.write_all_at(
            &words.flat_map(u64::to_le_bytes).collect::<Vec<_>>(),
            self.blocks * BLOCK_SIZE,
        )
    }

    pub fn read_from(file: &File) -> io::Result<Self> {
        let damaged = || io::Error::new(io::ErrorKind::InvalidData, "the layer's index is damaged");
        let length = file.metadata()?.len();
        let footer = length.checked_sub(FOOTER).ok_or_else(damaged)?;
        let [count, blocks, MAGIC] = read_words(file, footer, 3)?[..] else {
            return Err(damaged());
        };
        let table = blocks.checked_mul(BLOCK_SIZE).ok_or_else(damaged)?;
        if count > blocks || table.checked_add(count * 16) != Some(footer) {
            return Err(damaged());
        }
        let edges = read_words(file, table, count as usize * 2)?;
        if !edges.is_sorted_by(|a, b| a < b) || edges.last().is_some_and(|&end| end > blocks) {
            return Err(damaged());
        }
        Ok(Self {
            blocks,
            extents: edges.as_chunks().0.iter().map(|&[start, end]| start..end).collect(),
        })
    }
}

fn read_words(file: &File, offset: u64, count: usize) -> io::Result<Vec<u64>> {
    let mut bytes = vec![0; count * 8];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_index_holds_what_was_pushed_and_damage_never_gives_a_wild_one(
            held in prop::collection::btree_set(0..40u64, 0..40),
            (at, byte) in (any::<prop::sample::Index>(), any::<u8>()),
        ) {
            let mut index = Index::new(40);
            held.iter().for_each(|&block| index.push(block..block + 1));
            let file = tempfile::tempfile().unwrap();
            index.append_to(&file).unwrap();
            let read = Index::read_from(&file).unwrap();
            prop_assert!((0..41).all(|block| read.contains(block) == held.contains(&block)));

            let at = at.index(index.extents().len() * 16 + 24) as u64;
            file.write_all_at(&[byte], 40 * BLOCK_SIZE + at).unwrap();
            if let Ok(read) = Index::read_from(&file) {
                prop_assert!(read.blocks() == 40 && read.extents().iter().all(|e| e.start < e.end && e.end <= 40));
            }
        }
    }
}
