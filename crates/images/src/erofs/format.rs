//! The on-disk structures, as Linux defines them in `fs/erofs/erofs_fs.h`. All little-endian.

use bytes::BufMut;

use crate::layers::tree::{Kind, Node, Xattr};

pub(crate) const BLOCK_BYTES: u64 = 4096;
/// Inodes are addressed in these units.
pub(super) const SLOT_BYTES: u64 = 32;
/// The extended form, which alone has a time of its own and 32-bit owners.
pub(super) const INODE_BYTES: u64 = 64;

const SUPERBLOCK_OFFSET: usize = 1024;
const MAGIC: u32 = 0xe0f5_e1e2;
const INODE_EXTENDED: u16 = 1;
const LAYOUT_FLAT_PLAIN: u16 = 0;
const LAYOUT_FLAT_INLINE: u16 = 2;
const DIRENT_BYTES: usize = 12;
const XATTR_HEADER_BYTES: usize = 12;
const XATTR_PREFIXES: [(u8, &[u8]); 2] = [(1, b"user."), (6, b"security.")];

/// The image's first block.
pub(super) fn superblock(root_slot: u16, inodes: u64, blocks: u32, inode_block: u32) -> Vec<u8> {
    let mut out = vec![0; SUPERBLOCK_OFFSET];
    out.put_u32_le(MAGIC);
    out.put_bytes(0, 8); // checksum, feature_compat
    out.put_u8(BLOCK_BYTES.ilog2() as u8);
    out.put_u8(0); // sb_extslots
    out.put_u16_le(root_slot);
    out.put_u64_le(inodes);
    out.put_bytes(0, 12); // build_time, build_time_nsec
    out.put_u32_le(blocks);
    out.put_u32_le(inode_block);
    out.resize(BLOCK_BYTES as usize, 0);
    out
}

/// Where a folder's listing or a link's target is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placement {
    None,
    /// Right after the inode.
    Inline,
    Blocks(u32),
}

pub(super) struct Inode<'a> {
    pub node: &'a Node,
    pub serial: u32,
    pub link_count: u32,
    pub body_bytes: u64,
    pub placement: Placement,
}

impl Inode<'_> {
    /// The inode and its extended attributes.
    pub fn encode(&self) -> Vec<u8> {
        let Node { kind, metadata, .. } = self.node;
        let (layout, size, address) = match (kind, self.placement) {
            (&Kind::File { block, size }, _) => (LAYOUT_FLAT_PLAIN, size, block),
            (&Kind::CharDevice(device) | &Kind::BlockDevice(device), _) => {
                (LAYOUT_FLAT_PLAIN, 0, device)
            }
            (_, Placement::Inline) => (LAYOUT_FLAT_INLINE, self.body_bytes, 0),
            (_, Placement::Blocks(block)) => (LAYOUT_FLAT_PLAIN, self.body_bytes, block),
            (_, Placement::None) => (LAYOUT_FLAT_PLAIN, 0, 0),
        };
        let xattrs = xattrs(&metadata.xattrs);
        // The header counts as one, and so does each four bytes after it.
        let xattr_count = xattrs.len().checked_sub(XATTR_HEADER_BYTES).map_or(0, |n| n / 4 + 1);
        let mut out = Vec::with_capacity(INODE_BYTES as usize + xattrs.len());
        out.put_u16_le(INODE_EXTENDED | layout << 1);
        out.put_u16_le(xattr_count as u16);
        out.put_u16_le(file_type(kind).mode | metadata.permissions);
        out.put_u16_le(0);
        out.put_u64_le(size);
        out.put_u32_le(address);
        out.put_u32_le(self.serial);
        out.put_u32_le(metadata.uid);
        out.put_u32_le(metadata.gid);
        out.put_i64_le(metadata.mtime);
        out.put_u32_le(metadata.mtime_nanos);
        out.put_u32_le(self.link_count);
        out.resize(INODE_BYTES as usize, 0);
        out.extend(xattrs);
        out
    }
}

/// The lengths fit their fields because the archive reader bounds them.
pub(super) fn xattrs(xattrs: &[Xattr]) -> Vec<u8> {
    let mut out = Vec::new();
    for (name, value) in xattrs {
        for (index, prefix) in XATTR_PREFIXES {
            let Some(suffix) = name.strip_prefix(prefix) else { continue };
            out.resize(out.len().max(XATTR_HEADER_BYTES), 0);
            out.put_u8(suffix.len() as u8);
            out.put_u8(index);
            out.put_u16_le(value.len() as u16);
            out.put_slice(suffix);
            out.put_slice(value);
            out.resize(out.len().next_multiple_of(4), 0);
        }
    }
    out
}

pub(super) struct DirectoryEntry<'a> {
    pub name: &'a [u8],
    pub slot: u64,
    pub kind: &'a Kind,
}

/// Each block holds fixed-size records and then their names. The kernel searches by bisection,
/// so the order covers `.` and `..` too.
pub(super) fn directory(mut entries: Vec<DirectoryEntry<'_>>) -> Vec<u8> {
    entries.sort_by_key(|entry| entry.name);
    let mut out = Vec::new();
    let mut rest = &entries[..];
    while !rest.is_empty() {
        out.resize(out.len().next_multiple_of(BLOCK_BYTES as usize), 0);
        let mut used = 0;
        let fitting = rest.iter().take_while(|entry| {
            used += DIRENT_BYTES + entry.name.len();
            used <= BLOCK_BYTES as usize
        });
        let block;
        (block, rest) = rest.split_at(fitting.count());
        let mut name_offset = block.len() * DIRENT_BYTES;
        for entry in block {
            out.put_u64_le(entry.slot);
            out.put_u16_le(name_offset as u16);
            out.put_u8(file_type(entry.kind).dirent);
            out.put_u8(0);
            name_offset += entry.name.len();
        }
        block.iter().for_each(|entry| out.put_slice(entry.name));
    }
    out
}

struct FileType {
    mode: u16,
    dirent: u8,
}

fn file_type(kind: &Kind) -> FileType {
    let (mode, dirent) = match kind {
        Kind::File { .. } => (0o100_000, 1),
        Kind::Directory => (0o040_000, 2),
        Kind::CharDevice(_) => (0o020_000, 3),
        Kind::BlockDevice(_) => (0o060_000, 4),
        Kind::Fifo => (0o010_000, 5),
        Kind::Symlink(_) => (0o120_000, 7),
    };
    FileType { mode, dirent }
}
