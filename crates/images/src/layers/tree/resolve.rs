//! Finds the folder that a path means, as a process confined to the image would.

use super::{Kind, NodeId, Tree};
use crate::error::Cause;
use crate::limits::{MAX_DEPTH, MAX_NAME_BYTES};

/// Ends loops of symbolic links, and bounds the work for one entry.
const MAX_STEPS: usize = 4 * MAX_DEPTH;

/// Which symbolic links a path may lead through.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Symlinks {
    All,
    /// A layer that turns a folder into a link may still white out the folder's old files. Those
    /// markers must not hit the link's target.
    Lower,
}

/// A path with no symbolic links in it.
#[derive(Default)]
pub(super) struct Place {
    /// The folders below the root that exist.
    pub folders: Vec<NodeId>,
    /// The names that follow them.
    pub missing: Vec<Box<[u8]>>,
}

impl Place {
    pub fn deepest_folder(&self) -> NodeId {
        self.folders.last().copied().unwrap_or(NodeId::ROOT)
    }

    pub fn existing_folder(&self) -> Option<NodeId> {
        self.missing.is_empty().then(|| self.deepest_folder())
    }
}

/// The components of an entry's path. `..` is taken as written, and stops at the root.
pub(super) fn clean(path: &[u8]) -> Vec<&[u8]> {
    let mut components = Vec::new();
    for component in path.split(|&byte| byte == b'/') {
        match component {
            b"" | b"." => {}
            b".." => drop(components.pop()),
            name => components.push(name),
        }
    }
    components
}

pub(super) fn check_name(name: &[u8]) -> Result<(), Cause> {
    if name.len() > MAX_NAME_BYTES {
        return Err(Cause::Layer(format!("a name is over the limit of {MAX_NAME_BYTES} bytes")));
    }
    Ok(())
}

impl Tree {
    pub(super) fn resolve(&self, path: &[&[u8]], symlinks: Symlinks) -> Result<Place, Cause> {
        let mut place = Place::default();
        let mut pending: Vec<&[u8]> = path.iter().rev().copied().collect();
        let mut steps = 0;
        while let Some(name) = pending.pop() {
            steps += 1;
            match name {
                b"" | b"." => {}
                b".." if place.missing.is_empty() => drop(place.folders.pop()),
                b".." => drop(place.missing.pop()),
                _ => {
                    let link = place.existing_folder().and_then(|folder| self.lookup(folder, name));
                    match link.map(|link| (link, &self.node(link.node).kind)) {
                        Some((link, Kind::Directory)) => place.folders.push(link.node),
                        Some((link, Kind::Symlink(target)))
                            if symlinks == Symlinks::All || link.written_in < self.layer =>
                        {
                            if target.starts_with(b"/") {
                                place.folders.clear();
                            }
                            pending.extend(target.rsplit(|&byte| byte == b'/'));
                        }
                        _ => place.missing.push(name.into()),
                    }
                }
            }
            if place.folders.len() + place.missing.len() >= MAX_DEPTH {
                return Err(Cause::Layer(format!(
                    "a path is over the limit of {MAX_DEPTH} levels"
                )));
            }
            if steps > MAX_STEPS {
                return Err(Cause::layer("a path leads through too many symbolic links"));
            }
        }
        Ok(place)
    }
}
