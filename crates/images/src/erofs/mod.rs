//! Writes an uncompressed EROFS image in one forward pass.
//!
//! ```text
//! superblock | file contents, as they streamed in | large folders and link targets | inodes
//! ```
//!
//! The contents of files that a later layer replaced or removed become holes.

mod blocks;
mod format;

pub(crate) use self::blocks::{Blocks, Storage};
pub(crate) use self::format::BLOCK_BYTES;
use self::format::{DirectoryEntry, INODE_BYTES, Inode, Placement, SLOT_BYTES};
use crate::error::Cause;
use crate::layers::tree::{Kind, NodeId, Tree};

/// An inode's number is its slot, and programs take 0 for a deleted entry.
const FIRST_SLOT: u64 = 2;

/// A node that is in the finished image.
struct Planned {
    id: NodeId,
    parent: NodeId,
    /// The size of a folder's listing or a link's target.
    body_bytes: u64,
    placement: Placement,
}

struct Plan<'a> {
    tree: &'a Tree,
    /// Breadth first, so that a folder's entries have their inodes side by side.
    order: Vec<Planned>,
    /// By node.
    link_counts: Vec<u32>,
    /// By node.
    slots: Vec<u64>,
}

/// Completes an image whose file contents are already in `blocks`.
pub(crate) fn write_metadata(tree: &Tree, mut blocks: Blocks<'_>) -> Result<(), Cause> {
    let mut plan = Plan::gather(tree);
    plan.assign_slots();
    plan.discard_dead_contents(&mut blocks)?;
    plan.write_large_bodies(&mut blocks)?;
    let inode_block = blocks.next_block();
    plan.write_inodes(&mut blocks)?;
    let inodes = plan.order.len() as u64;
    // The root comes first, so its slot fits the superblock's 16 bits.
    let root_slot = plan.slots[NodeId::ROOT.index()] as u16;
    let superblock = format::superblock(root_slot, inodes, blocks.next_block(), inode_block);
    blocks.finish(&superblock)
}

impl<'a> Plan<'a> {
    fn gather(tree: &'a Tree) -> Self {
        let planned =
            |id, parent| Planned { id, parent, body_bytes: 0, placement: Placement::None };
        let mut order = vec![planned(NodeId::ROOT, NodeId::ROOT)];
        let mut link_counts = vec![0; tree.node_count()];
        link_counts[NodeId::ROOT.index()] = 2;
        let mut next = 0;
        while let Some(&Planned { id: folder, .. }) = order.get(next) {
            next += 1;
            for (_, child) in tree.children(folder) {
                if link_counts[child.index()] == 0 {
                    order.push(planned(child, folder));
                }
                link_counts[child.index()] += 1;
                if tree.node(child).kind == Kind::Directory {
                    // Its `.` and its `..`.
                    link_counts[child.index()] += 1;
                    link_counts[folder.index()] += 1;
                }
            }
        }
        Self { tree, order, link_counts, slots: vec![0; tree.node_count()] }
    }

    fn assign_slots(&mut self) {
        let mut offset = FIRST_SLOT * SLOT_BYTES;
        for position in 0..self.order.len() {
            let body_bytes = self.body(&self.order[position]).len() as u64;
            let planned = &mut self.order[position];
            let xattrs = format::xattrs(&self.tree.node(planned.id).metadata.xattrs);
            let mut bytes = INODE_BYTES + xattrs.len() as u64;
            planned.body_bytes = body_bytes;
            if body_bytes > 0 && bytes + body_bytes <= BLOCK_BYTES {
                planned.placement = Placement::Inline;
                bytes += body_bytes;
            }
            // An inline body may not cross a block's end.
            if offset % BLOCK_BYTES + bytes > BLOCK_BYTES {
                offset = offset.next_multiple_of(BLOCK_BYTES);
            }
            self.slots[planned.id.index()] = offset / SLOT_BYTES;
            offset = (offset + bytes).next_multiple_of(SLOT_BYTES);
        }
    }

    fn discard_dead_contents(&self, blocks: &mut Blocks<'_>) -> Result<(), Cause> {
        let mut live: Vec<(u64, u64)> = (self.order.iter())
            .filter_map(|planned| match self.tree.node(planned.id).kind {
                Kind::File { block, size } if size > 0 => {
                    Some((u64::from(block) * BLOCK_BYTES, size.next_multiple_of(BLOCK_BYTES)))
                }
                _ => None,
            })
            .collect();
        live.push((blocks.position(), 0));
        live.sort_unstable();
        let mut end = BLOCK_BYTES;
        for (start, bytes) in live {
            if end < start {
                blocks.discard(end..start)?;
            }
            end = start + bytes;
        }
        Ok(())
    }

    fn write_large_bodies(&mut self, blocks: &mut Blocks<'_>) -> Result<(), Cause> {
        for position in 0..self.order.len() {
            let planned = &self.order[position];
            if planned.body_bytes > 0 && planned.placement == Placement::None {
                let body = self.body(planned);
                self.order[position].placement = Placement::Blocks(blocks.next_block());
                blocks.append(&body)?;
                blocks.pad()?;
            }
        }
        Ok(())
    }

    fn write_inodes(&self, blocks: &mut Blocks<'_>) -> Result<(), Cause> {
        let start = blocks.position();
        for (planned, serial) in self.order.iter().zip(1..) {
            blocks.skip_to(start + self.slots[planned.id.index()] * SLOT_BYTES)?;
            let inode = Inode {
                node: self.tree.node(planned.id),
                serial,
                link_count: self.link_counts[planned.id.index()],
                body_bytes: planned.body_bytes,
                placement: planned.placement,
            };
            blocks.append(&inode.encode())?;
            if planned.placement == Placement::Inline {
                blocks.append(&self.body(planned))?;
            }
        }
        blocks.pad()
    }

    /// A folder's listing or a link's target. Its size does not depend on the slots.
    fn body(&self, planned: &Planned) -> Vec<u8> {
        match &self.tree.node(planned.id).kind {
            Kind::Symlink(target) => target.to_vec(),
            Kind::Directory => {
                let dots = [(&b"."[..], planned.id), (&b".."[..], planned.parent)];
                let entries = self.tree.children(planned.id).chain(dots).map(|(name, id)| {
                    let (slot, kind) = (self.slots[id.index()], &self.tree.node(id).kind);
                    DirectoryEntry { name, slot, kind }
                });
                format::directory(entries.collect())
            }
            _ => Vec::new(),
        }
    }
}
