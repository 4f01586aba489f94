//! Reading and writing the layers that hold saved memory and disks.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use sandboxrun_protocol::layer::Index;
use sandboxrun_protocol::vmm::BLOCK_SIZE;

use crate::error::{Error, Named, Result};

const BLOCK: usize = BLOCK_SIZE as usize;

/// A stack of layers, all of one size.
pub fn indexed(files: Vec<File>) -> Result<Vec<(File, Index)>> {
    let layers = files.into_iter().map(|file| Index::read_from(&file).map(|index| (file, index)));
    let layers = layers.collect::<io::Result<Vec<_>>>().named("read a layer")?;
    if layers.windows(2).any(|pair| pair[0].1.blocks() != pair[1].1.blocks()) {
        return Err(Error::Load("the layers differ in size".into()));
    }
    Ok(layers)
}

pub fn is_zero(block: &[u8]) -> bool {
    static ZEROS: [u8; BLOCK] = [0; BLOCK];
    block == ZEROS
}

/// Writes whole blocks from `first` on, and leaves holes for those that are zero.
pub fn write_sparsely(layer: &File, first: u64, bytes: &[u8]) -> io::Result<()> {
    let zero: Vec<bool> = bytes.chunks(BLOCK).map(is_zero).collect();
    let mut at = 0;
    for run in zero.chunk_by(|a, b| a == b) {
        let length = run.len() * BLOCK;
        if !run[0] {
            layer.write_all_at(&bytes[at..at + length], first * BLOCK_SIZE + at as u64)?;
        }
        at += length;
    }
    Ok(())
}
