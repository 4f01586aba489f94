use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::limits::Limits;

/// Applies layers in which `a/` is a folder, `a` a file, `a -> b` a symbolic link and `a => b` a
/// hard link. Each entry is owned by its serial number, which tells them apart afterwards.
fn build<S: AsRef<str>>(layers: &[Vec<S>]) -> Result<Tree, Cause> {
    let (mut tree, mut budget, mut uid) = (Tree::new(), Budget::new(Limits::default()), 0);
    for layer in layers {
        tree.begin_layer();
        for entry in layer.iter().map(AsRef::as_ref) {
            uid += 1;
            let metadata = Metadata { uid, ..Metadata::default() };
            if let Some((path, target)) = entry.split_once(" => ") {
                tree.link(path.as_bytes(), target.as_bytes(), metadata, &mut budget)?;
                continue;
            }
            let (path, kind) = match entry.split_once(" -> ") {
                Some((path, target)) => (path, Kind::Symlink(target.as_bytes().into())),
                None if entry.ends_with('/') => (entry, Kind::Directory),
                None => (entry, Kind::File { block: 0, size: 0 }),
            };
            tree.add(path.as_bytes(), kind, metadata, &mut budget)?;
        }
    }
    Ok(tree)
}

/// Each path, with a slash if it is a folder, and its owner.
type Listing = BTreeMap<String, u32>;

fn list(tree: &Tree, folder: NodeId, prefix: &str) -> Listing {
    let mut listing = Listing::new();
    for (name, id) in tree.children(folder) {
        let mut path = format!("{prefix}{}", str::from_utf8(name).unwrap());
        if tree.node(id).kind == Kind::Directory {
            path.push('/');
            listing.extend(list(tree, id, &path));
        }
        listing.insert(path, tree.node(id).metadata.uid);
    }
    listing
}

/// Layers are parted by `|` and entries by `,`.
fn flatten(layers: &str) -> Result<String, String> {
    let layers = Vec::from_iter(layers.split(" | ").map(|layer| layer.split(", ").collect()));
    let tree = build(&layers).map_err(|cause| cause.to_string())?;
    Ok(Vec::from_iter(list(&tree, NodeId::ROOT, "").into_keys()).join(" "))
}

#[test]
fn paths_stay_inside_the_image() {
    for (layers, expected) in [
        ("../../x, /y, ./a//./b, a/../c", "a/ a/b c x y"),
        ("up -> ../../.., up/x", "up x"),
        ("d/abs -> /etc | d/abs/x", "d/ d/abs etc/ etc/x"),
        ("usr/bin/, bin -> usr/bin | bin/sh, l => /bin/sh", "bin l usr/ usr/bin/ usr/bin/sh"),
        ("a/b/, s -> a/b, t -> s/.., t/x", "a/ a/b/ a/x s t"),
        ("etc/x, s -> etc | s/", "etc/ etc/x s/"),
        ("/, .., ./", ""),
    ] {
        assert_eq!(flatten(layers).unwrap(), expected, "{layers}");
    }
}

#[test]
fn markers_hide_only_what_lower_layers_have() {
    for (layers, expected) in [
        ("a, b | .wh.a, .wh.b => .wh.a, empty => .wh.a", "empty"),
        ("a | .wh.a => missing", ""),
        ("d/old, d/sub/old | d/sub/new, d/.wh..wh..opq", "d/ d/sub/ d/sub/new"),
        ("a | a, .wh.a", "a"),
        ("usr/bin/x, bin -> usr/bin | bin/.wh.x", "bin usr/ usr/bin/"),
        ("d/x, etc/x | d -> etc, d/.wh.x, d/.wh..wh..opq", "d etc/ etc/x"),
        ("d/x | d/.wh.., d/.wh..., d/.wh., .wh..wh.plnk/1", "d/ d/x"),
    ] {
        assert_eq!(flatten(layers).unwrap(), expected, "{layers}");
    }
}

#[test]
fn impossible_entries_are_refused() {
    assert!(flatten(&format!("{}{}", "d/".repeat(255), "n".repeat(255))).is_ok());
    for (layers, hint) in [
        ("a -> b, b -> a, a/x", "too many symbolic links"),
        ("l => ../../etc/passwd", "not a file in the image"),
        ("d/, l => d", "not a file in the image"),
        ("f, f/x", "not a folder"),
        (&"n".repeat(256), "255 bytes"),
        (&format!("{}x", "d/".repeat(256)), "256 levels"),
        (&format!("s -> {0}, s/{0}x", "d/".repeat(200)), "256 levels"),
    ] {
        assert!(flatten(layers).unwrap_err().contains(hint), "{layers}");
    }
}

/// The specification at its plainest: a layer's markers first, and then its other entries.
fn model(layers: &[Vec<String>]) -> Option<Listing> {
    fn remove(listing: &mut Listing, path: &str) {
        listing.retain(|other, _| other != path && !other.starts_with(&format!("{path}/")));
    }
    let (mut listing, mut serials) = (Listing::new(), 1..);
    for layer in layers {
        for (folder, name) in layer.iter().filter_map(|entry| entry.split_once(".wh.")) {
            match name {
                ".wh..opq" => listing.retain(|path, _| path == folder || !path.starts_with(folder)),
                _ => remove(&mut listing, &format!("{folder}{name}")),
            }
        }
        let first_serial = serials.start;
        for (entry, serial) in layer.iter().zip(&mut serials).filter(|(e, _)| !e.contains(".wh.")) {
            let path = entry.trim_end_matches('/');
            for (slash, _) in path.match_indices('/') {
                if listing.remove(&path[..slash]).is_some_and(|owner| owner >= first_serial) {
                    return None;
                }
                listing.entry(path[..=slash].into()).or_insert(0);
            }
            if entry.ends_with('/') {
                listing.remove(path);
            } else {
                remove(&mut listing, path);
            }
            listing.insert(entry.clone(), serial);
        }
    }
    Some(listing)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_tree_agrees_with_the_model(layers in prop::collection::vec(
        prop::collection::vec(r"([abc]/){0,2}([abc]|[abc]/|\.wh\.[abc]|\.wh\.\.wh\.\.opq)", 0..9),
        1..5,
    )) {
        let built = build(&layers).ok().map(|tree| list(&tree, NodeId::ROOT, ""));
        prop_assert_eq!(built, model(&layers));
    }
}
