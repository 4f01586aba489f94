use tempfile::TempDir;

use super::*;
use crate::erofs::Storage;
use crate::error::{Fault, PullError};
use crate::limits::{Budget, MIB};

fn open(folder: &TempDir, mebibytes: u64) -> Arc<Cache> {
    let limits = Limits { cache_bytes: mebibytes * MIB, ..Limits::default() };
    Cache::open(folder.path().into(), &limits).unwrap()
}

/// Adds an image of 1 MiB.
fn add(cache: &Arc<Cache>, key: &str) -> Result<Arc<Entry>, Cause> {
    let mut partial = cache.begin()?;
    partial.write_at(0, &vec![1; MIB as usize])?;
    partial.publish(key, ImageConfig::default(), &Budget::new(Limits::default()))
}

fn files(folder: &TempDir) -> String {
    let names = fs::read_dir(folder).unwrap().map(|item| item.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    names.sort();
    names.join(" ")
}

#[test]
fn the_least_recently_used_image_that_nobody_holds_makes_way() {
    let folder = TempDir::new().unwrap();
    let cache = open(&folder, 3);
    let _held = add(&cache, "a").unwrap();
    add(&cache, "b").unwrap();
    add(&cache, "c").unwrap();
    cache.get("b").unwrap();
    add(&cache, "d").unwrap();
    assert_eq!(files(&folder), "a.erofs a.json b.erofs b.json d.erofs d.json");
}

#[test]
fn a_pull_in_progress_takes_room_until_it_is_dropped() {
    let folder = TempDir::new().unwrap();
    let cache = open(&folder, 2);
    let _held = add(&cache, "a").unwrap();
    let mut partial = cache.begin().unwrap();
    partial.write_at(0, b"x").unwrap();
    let error = PullError::new("b", add(&cache, "b").unwrap_err());
    assert!(error.to_string().contains("cache of 2Mi is full") && error.fault() == Fault::Platform);
    drop(partial);
    assert_eq!(files(&folder), "a.erofs a.json");
    add(&cache, "b").unwrap();
}

#[test]
fn discarded_bytes_leave_the_disk() {
    let folder = TempDir::new().unwrap();
    let mut partial = open(&folder, 8).begin().unwrap();
    partial.write_at(0, &vec![1; 4 * MIB as usize]).unwrap();
    partial.discard(MIB..4 * MIB).unwrap();
    let entry = partial.publish("a", ImageConfig::default(), &Budget::new(Limits::default()));
    assert!(entry.unwrap().disk_bytes < 2 * MIB);
}

#[test]
fn a_restart_keeps_whole_images_in_their_order_and_sweeps_the_rest() {
    let folder = TempDir::new().unwrap();
    let cache = open(&folder, 9);
    let used = add(&cache, "used").unwrap();
    for key in ["idle", "cut", "unrecorded", "garbled"] {
        let record = add(&cache, key).unwrap().record_path();
        File::open(record).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    used.touch().unwrap();
    fs::write(folder.path().join("cut.erofs"), "short").unwrap();
    fs::remove_file(folder.path().join("unrecorded.json")).unwrap();
    fs::write(folder.path().join("garbled.json"), "{").unwrap();
    std::mem::forget(cache.begin().unwrap());
    open(&folder, 9);
    assert_eq!(files(&folder), "idle.erofs idle.json used.erofs used.json");
    assert!(open(&folder, 1).get("used").is_some());
    assert_eq!(files(&folder), "used.erofs used.json");
}

#[test]
fn a_full_disk_evicts_idle_images_and_then_says_so() {
    let folder = TempDir::new().unwrap();
    let cache = open(&folder, 9);
    let _held = add(&cache, "held").unwrap();
    add(&cache, "idle").unwrap();
    let fake_write = || Err::<(), _>(io::Error::from(nix::errno::Errno::ENOSPC));
    let error = PullError::new("x", cache.making_space(fake_write).unwrap_err());
    assert!(error.to_string().contains("disk is full") && error.fault() == Fault::Platform);
    assert_eq!(files(&folder), "held.erofs held.json");
}

#[test]
fn other_layouts_are_removed_and_nothing_else() {
    let root = TempDir::new().unwrap();
    ["v0", "various"].iter().for_each(|name| fs::create_dir(root.path().join(name)).unwrap());
    prepare_layout(root.path()).unwrap();
    assert_eq!(files(&root), "v1 various");
}
