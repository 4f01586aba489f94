//! What lies behind a block device: immutable layers, and copy-on-write above them.
//!
//! The disk's size is the host's bound on what a guest can write, whatever its kernel does.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;

use sandboxrun_protocol::layer::Index;
use sandboxrun_protocol::vmm::BLOCK_SIZE;

use crate::devices::virtio::chain::Buffers;
use crate::error::{Error, Named, Result};

pub struct Disk {
    blocks: u64,
    /// From the bottom up.
    layers: Vec<(File, Index)>,
    top: Option<Top>,
}

struct Top {
    file: File,
    /// A bit for each block.
    written: Vec<u64>,
}

impl Top {
    fn contains(&self, block: u64) -> bool {
        self.written[block as usize / 64] & 1 << (block % 64) != 0
    }
}

impl Disk {
    /// A plain file, whole.
    pub fn read_only(file: File) -> Result<Self> {
        let blocks = file.metadata().named("stat the image")?.len() / BLOCK_SIZE;
        let mut index = Index::new(blocks);
        index.push(0..blocks);
        Ok(Self { blocks, layers: vec![(file, index)], top: None })
    }

    pub fn layered(files: Vec<File>, writes: File) -> Result<Self> {
        let indexed =
            files.into_iter().map(|file| Index::read_from(&file).map(|index| (file, index)));
        let layers = indexed.collect::<io::Result<Vec<_>>>().named("read a disk layer")?;
        let blocks = layers.first().ok_or(Error::OutOfTurn)?.1.blocks();
        if layers.iter().any(|(_, index)| index.blocks() != blocks) {
            return Err(Error::Load("the disk's layers differ in size".into()));
        }
        let top = Top { file: writes, written: vec![0; blocks.div_ceil(64) as usize] };
        Ok(Self { blocks, layers, top: Some(top) })
    }

    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    pub fn is_read_only(&self) -> bool {
        self.top.is_none()
    }

    pub(super) fn read(&self, first: u64, mut into: Buffers<'_>) -> io::Result<()> {
        let Range { mut start, end } = self.span(first, &into)?;
        while start < end {
            let source = self.source(start);
            let same = |&block: &u64| {
                self.source(block).map(std::ptr::from_ref) == source.map(std::ptr::from_ref)
            };
            let count = (start..end).take_while(same).count() as u64;
            let run = into.take((count * BLOCK_SIZE) as usize);
            match source {
                Some(file) => {
                    transfer(run, start, |run, offset| run.read_from(file, Some(offset)))?
                }
                None => run.zero(),
            }
            start += count;
        }
        Ok(())
    }

    pub(super) fn write(&mut self, first: u64, from: Buffers<'_>) -> io::Result<()> {
        let span = self.span(first, &from)?;
        let top = self.top.as_mut().ok_or(ErrorKind::ReadOnlyFilesystem)?;
        transfer(from, first, |run, offset| run.write_to(&top.file, Some(offset)))?;
        span.for_each(|block| top.written[block as usize / 64] |= 1 << (block % 64));
        Ok(())
    }

    /// The blocks of a request, if they are whole and on the disk.
    fn span(&self, first: u64, data: &Buffers<'_>) -> io::Result<Range<u64>> {
        let length = data.len() as u64;
        let end = first.checked_add(length / BLOCK_SIZE);
        let end = end.filter(|&end| end <= self.blocks && length.is_multiple_of(BLOCK_SIZE));
        Ok(first..end.ok_or(ErrorKind::InvalidInput)?)
    }

    /// The highest file that holds a block.
    fn source(&self, block: u64) -> Option<&File> {
        let top = self.top.as_ref().filter(|top| top.contains(block)).map(|top| &top.file);
        top.or_else(|| {
            self.layers.iter().rev().find(|(_, index)| index.contains(block)).map(|(file, _)| file)
        })
    }
}

/// Repeats a call until all the bytes have moved.
fn transfer(
    mut run: Buffers<'_>,
    block: u64,
    call: impl Fn(&Buffers<'_>, u64) -> io::Result<usize>,
) -> io::Result<()> {
    let mut offset = block * BLOCK_SIZE;
    while run.len() > 0 {
        match call(&run, offset)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            moved => offset += run.take(moved).len() as u64,
        }
    }
    Ok(())
}
