//! Flattens layers, as they stream in, into one file system image.
//!
//! File contents go straight to the image. Names and attributes gather in a [`tree::Tree`], which
//! is written last. A path from a layer is only ever a key in that tree, never a path on the host.

mod archive;
mod pax;
mod sparse;
#[cfg(test)]
mod tests;
pub(crate) mod tree;

use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use flate2::bufread::MultiGzDecoder;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use self::archive::{Archive, Content, Member};
use self::tree::{Kind, Tree};
use crate::erofs::{self, BLOCK_BYTES, Blocks, Storage};
use crate::error::{Cause, printable};
use crate::limits::{Budget, Limits, MAX_ZSTD_WINDOW_BYTES};

pub(crate) struct Flattener<'a> {
    blocks: Blocks<'a>,
    tree: Tree,
    budget: Budget,
    cancelled: CancellationToken,
    /// Lets one pull at a time hold a large tree, which bounds the memory of all together.
    heavy_turn: &'a Semaphore,
    heavy_permit: Option<SemaphorePermit<'a>>,
}

impl<'a> Flattener<'a> {
    pub fn new(
        storage: &'a mut dyn Storage,
        limits: Limits,
        heavy_turn: &'a Semaphore,
        cancelled: CancellationToken,
    ) -> Self {
        let (blocks, budget) = (Blocks::new(storage), Budget::new(limits));
        Self { blocks, tree: Tree::new(), budget, cancelled, heavy_turn, heavy_permit: None }
    }

    /// Applies the next layer. Reading stops at the archive's end, which may precede the blob's.
    pub fn apply(&mut self, blob: impl BufRead) -> Result<(), Cause> {
        self.tree.begin_layer();
        let tar = decompress(blob).map_err(Cause::unreadable)?;
        let tar = Cancellable { inner: tar, cancelled: self.cancelled.clone() };
        let mut archive = Archive::new(BufReader::with_capacity(64 << 10, tar));
        while let Some(member) = archive.next_member(&mut self.budget)? {
            let path = member.path.clone();
            self.add(member, &mut archive)
                .map_err(|cause| cause.within(|| format!("\"{}\"", printable(path))))?;
            self.wait_if_heavy()?;
        }
        Ok(())
    }

    fn wait_if_heavy(&mut self) -> Result<(), Cause> {
        while self.budget.is_heavy() && self.heavy_permit.is_none() {
            match self.heavy_turn.try_acquire() {
                Ok(permit) => self.heavy_permit = Some(permit),
                Err(_) if self.cancelled.is_cancelled() => return Err(Cause::Interrupted),
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        }
        Ok(())
    }

    fn add(&mut self, member: Member, archive: &mut Archive<impl BufRead>) -> Result<(), Cause> {
        let Member { path, content, metadata } = member;
        let kind = match content {
            Content::HardLink(target) => {
                return self.tree.link(&path, &target, metadata, &mut self.budget);
            }
            Content::Special(kind) => kind,
            Content::File { size, segments } => {
                // Charged from the header, so a bomb is refused before it is inflated.
                self.budget.spend_bytes(size.div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES))?;
                let (block, start) = (self.blocks.next_block(), self.blocks.position());
                for segment in segments {
                    self.blocks.skip_to(start + segment.start)?;
                    archive.copy(segment.end - segment.start, |data| self.blocks.append(data))?;
                }
                self.blocks.skip_to(start + size.next_multiple_of(BLOCK_BYTES))?;
                Kind::File { block, size }
            }
        };
        self.tree.add(&path, kind, metadata, &mut self.budget)
    }

    /// Completes the image, and tells what it used of its limits.
    pub fn finish(self) -> Result<Budget, Cause> {
        erofs::write_metadata(&self.tree, self.blocks)?;
        Ok(self.budget)
    }
}

/// Goes by the first bytes, as containerd does: tools often mislabel a layer's compression.
fn decompress<'a>(mut blob: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    blob.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = io::Cursor::new(magic.clone()).chain(blob);
    Ok(match magic[..] {
        [0x1f, 0x8b, 0x08, _] => Box::new(MultiGzDecoder::new(whole)),
        // A data frame, or a skippable one.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            let mut decoder = zstd::Decoder::with_buffer(whole)?;
            decoder.window_log_max(MAX_ZSTD_WINDOW_BYTES.ilog2())?;
            Box::new(decoder)
        }
        _ => Box::new(whole),
    })
}

/// Sits after the decompressor, where a few bytes of input can stand for minutes of work.
struct Cancellable<R> {
    inner: R,
    cancelled: CancellationToken,
}

impl<R: Read> Read for Cancellable<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.cancelled.is_cancelled() {
            return Err(io::Error::other("cancelled"));
        }
        self.inner.read(buffer)
    }
}
