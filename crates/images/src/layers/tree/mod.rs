//! The image's names and attributes in memory, and the OCI rules by which a layer changes them.

mod resolve;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Bound;

use self::resolve::{Place, Symlinks, clean};
use crate::error::{Cause, printable};
use crate::limits::Budget;

const WHITEOUT_PREFIX: &[u8] = b".wh.";
const OPAQUE_MARKER: &[u8] = b".wh..wh..opq";
/// Overlayfs takes this device for a whiteout, so the finished image leaves it out.
const OVERLAY_WHITEOUT: Kind = Kind::CharDevice(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeId(u32);

impl NodeId {
    pub const ROOT: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Directory,
    File { block: u32, size: u64 },
    Symlink(Box<[u8]>),
    CharDevice(u32),
    BlockDevice(u32),
    Fifo,
}

/// A name and a value.
pub(crate) type Xattr = (Box<[u8]>, Box<[u8]>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Metadata {
    pub permissions: u16,
    pub uid: u32,
    pub gid: u32,
    pub mtime: i64,
    pub mtime_nanos: u32,
    pub xattrs: Box<[Xattr]>,
}

impl Metadata {
    /// For a folder that no entry describes.
    fn implied() -> Self {
        Self { permissions: 0o755, ..Self::default() }
    }
}

type LayerNumber = u16;

pub(crate) struct Node {
    pub kind: Kind,
    pub metadata: Metadata,
    /// For a folder, the last layer that put something beneath it.
    entered_in: LayerNumber,
    /// For a folder, the last layer in which nothing of a lower layer was left beneath it.
    cleared_in: LayerNumber,
}

#[derive(Clone, Copy)]
struct Link {
    node: NodeId,
    written_in: LayerNumber,
}

/// Nodes are never freed, only cut off; the budget counts all that were ever made.
pub(crate) struct Tree {
    nodes: Vec<Node>,
    /// Keyed by folder and then name. One map for all costs far less memory than one per folder.
    links: BTreeMap<Box<[u8]>, Link>,
    layer: LayerNumber,
}

fn link_key(folder: NodeId, name: &[u8]) -> Box<[u8]> {
    [&folder.0.to_be_bytes(), name].concat().into()
}

impl Tree {
    pub fn new() -> Self {
        let mut tree = Self { nodes: Vec::new(), links: BTreeMap::new(), layer: 0 };
        tree.new_node(Kind::Directory, Metadata::implied());
        tree
    }

    pub fn begin_layer(&mut self) {
        self.layer += 1;
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    /// An upper bound on [`NodeId::index`].
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// In byte order of their names.
    pub fn children(&self, folder: NodeId) -> impl Iterator<Item = (&[u8], NodeId)> {
        let all = self.links_in(folder).map(|(name, link)| (name, link.node));
        all.filter(|&(_, id)| self.node(id).kind != OVERLAY_WHITEOUT)
    }

    /// Applies an entry that is not a hard link.
    pub fn add(
        &mut self,
        path: &[u8],
        kind: Kind,
        mut metadata: Metadata,
        budget: &mut Budget,
    ) -> Result<(), Cause> {
        let Some((folder, name)) = self.prepare(path, budget)? else { return Ok(()) };
        if let Kind::Symlink(target) = &kind {
            budget.spend_metadata(target.len())?;
            metadata.permissions = 0o777;
        }
        for (name, value) in &metadata.xattrs {
            budget.spend_metadata(2 * size_of::<Xattr>() + name.len() + value.len())?;
        }
        let node = match self.lookup(folder, name) {
            Some(old) if kind == Kind::Directory && self.node(old.node).kind == kind => {
                self.nodes[old.node.index()].metadata = metadata;
                old.node
            }
            _ => self.new_node(kind, metadata),
        };
        self.attach(folder, name, node, budget)
    }

    /// Applies a hard link, which shares the attributes of its target.
    pub fn link(
        &mut self,
        path: &[u8],
        target: &[u8],
        metadata: Metadata,
        budget: &mut Budget,
    ) -> Result<(), Cause> {
        let components = clean(target);
        // A tool that merges equal files may link an empty one to a whiteout.
        if components.last().is_some_and(|name| name.starts_with(WHITEOUT_PREFIX)) {
            return self.add(path, Kind::File { block: 0, size: 0 }, metadata, budget);
        }
        let Some((folder, name)) = self.prepare(path, budget)? else { return Ok(()) };
        let found = match components.split_last() {
            Some((last, parents)) => {
                let place = self.resolve(parents, Symlinks::All)?;
                place.existing_folder().and_then(|folder| self.lookup(folder, last))
            }
            None => None,
        };
        match found.filter(|link| self.node(link.node).kind != Kind::Directory) {
            Some(link) => self.attach(folder, name, link.node, budget),
            None => Err(Cause::Layer(format!(
                "a hard link to \"{}\", which is not a file in the image",
                printable(target)
            ))),
        }
    }

    /// Gives the folder and name that an entry goes to, or `None` if it adds no name. The name
    /// alone makes an entry a whiteout, whatever its type.
    fn prepare<'a>(
        &mut self,
        path: &'a [u8],
        budget: &mut Budget,
    ) -> Result<Option<(NodeId, &'a [u8])>, Cause> {
        let components = clean(path);
        // The root keeps its own attributes, as under containerd.
        let Some((&name, parents)) = components.split_last() else { return Ok(None) };
        if parents.iter().any(|parent| parent.starts_with(WHITEOUT_PREFIX)) {
            return Ok(None);
        }
        if let Some(hidden) = name.strip_prefix(WHITEOUT_PREFIX) {
            if let Some(folder) = self.resolve(parents, Symlinks::Lower)?.existing_folder() {
                match name {
                    OPAQUE_MARKER => self.hide_lower_children(folder),
                    _ => self.hide_lower(folder, hidden),
                }
            }
            return Ok(None);
        }
        let place = self.resolve(parents, Symlinks::All)?;
        Ok(Some((self.make_folders(place, budget)?, name)))
    }

    fn make_folders(&mut self, place: Place, budget: &mut Budget) -> Result<NodeId, Cause> {
        for folder in &place.folders {
            self.nodes[folder.index()].entered_in = self.layer;
        }
        let mut folder = place.deepest_folder();
        for name in &place.missing {
            if self.lookup(folder, name).is_some_and(|link| link.written_in == self.layer) {
                let name = printable(name);
                return Err(Cause::Layer(format!("its parent \"{name}\" is not a folder")));
            }
            budget.spend_entry()?;
            let child = self.new_node(Kind::Directory, Metadata::implied());
            self.attach(folder, name, child, budget)?;
            folder = child;
        }
        Ok(folder)
    }

    /// Removes what lower layers have at a name. What this layer put there stays, so that a
    /// marker has the same effect wherever the archive lists it.
    fn hide_lower(&mut self, folder: NodeId, name: &[u8]) {
        let Some(link) = self.lookup(folder, name) else { return };
        let node = &mut self.nodes[link.node.index()];
        let is_folder = node.kind == Kind::Directory;
        if link.written_in < self.layer {
            if !is_folder || node.entered_in < self.layer {
                self.links.remove(&link_key(folder, name));
                return;
            }
            node.metadata = Metadata::implied();
        }
        if is_folder {
            self.hide_lower_children(link.node);
        }
    }

    fn hide_lower_children(&mut self, folder: NodeId) {
        // Once for each layer, or repeated markers would take quadratic time.
        if std::mem::replace(&mut self.nodes[folder.index()].cleared_in, self.layer) < self.layer {
            let names: Vec<Box<[u8]>> =
                self.links_in(folder).map(|(name, _)| name.into()).collect();
            for name in names {
                self.hide_lower(folder, &name);
            }
        }
    }

    fn new_node(&mut self, kind: Kind, metadata: Metadata) -> NodeId {
        self.nodes.push(Node { kind, metadata, entered_in: self.layer, cleared_in: self.layer });
        NodeId(self.nodes.len() as u32 - 1)
    }

    fn attach(
        &mut self,
        folder: NodeId,
        name: &[u8],
        node: NodeId,
        budget: &mut Budget,
    ) -> Result<(), Cause> {
        resolve::check_name(name)?;
        budget.spend_metadata(name.len())?;
        self.links.insert(link_key(folder, name), Link { node, written_in: self.layer });
        Ok(())
    }

    fn lookup(&self, folder: NodeId, name: &[u8]) -> Option<Link> {
        self.links.get(&link_key(folder, name)).copied()
    }

    fn links_in(&self, folder: NodeId) -> impl Iterator<Item = (&[u8], Link)> {
        let (first, next) = (folder.0.to_be_bytes(), (folder.0 + 1).to_be_bytes());
        let range = (Bound::Included(&first[..]), Bound::Excluded(&next[..]));
        self.links.range::<[u8], _>(range).map(|(key, link)| (&key[size_of::<NodeId>()..], *link))
    }
}
