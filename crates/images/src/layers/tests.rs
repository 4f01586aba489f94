//! Layers go in, and `fsck.erofs` (Debian's erofs-utils) judges and unpacks what comes out.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tar::{Builder, EntryType, Header};
use tempfile::TempDir;

use super::*;
use crate::limits::MIB;

#[derive(Default)]
struct FakeStorage {
    bytes: Vec<u8>,
    discarded: u64,
}

impl Storage for FakeStorage {
    fn write_at(&mut self, offset: u64, data: &[u8]) -> Result<(), Cause> {
        let range = offset as usize..offset as usize + data.len();
        self.bytes.resize(self.bytes.len().max(range.end), 0);
        self.bytes[range].copy_from_slice(data);
        Ok(())
    }

    fn discard(&mut self, range: Range<u64>) -> Result<(), Cause> {
        self.discarded += range.end - range.start;
        let all = self.bytes.iter_mut().take(range.end as usize);
        all.skip(range.start as usize).for_each(|byte| *byte = 0);
        Ok(())
    }
}

fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o750);
    header.set_mtime(1_234_567_890);
    header.set_cksum();
    header
}

fn layer(fill: impl FnOnce(&mut Builder<Vec<u8>>)) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    fill(&mut builder);
    builder.into_inner().unwrap()
}

fn file(layer: &mut Builder<Vec<u8>>, path: impl AsRef<std::path::Path>, data: &[u8]) {
    layer.append_data(&mut header(EntryType::Regular, data.len() as u64), path, data).unwrap();
}

fn pattern(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|position| (position % 251) as u8 + 1).collect()
}

fn flatten(layers: &[&[u8]]) -> Result<FakeStorage, Cause> {
    let limits = Limits { image_bytes: 32 * MIB, image_entries: 5000, ..Limits::default() };
    let mut storage = FakeStorage::default();
    let heavy_turn = Semaphore::new(1);
    let mut flattener = Flattener::new(&mut storage, limits, &heavy_turn, CancellationToken::new());
    layers.iter().try_for_each(|layer| flattener.apply(*layer))?;
    flattener.finish()?;
    Ok(storage)
}

/// The image's files are under `root` in the folder that this returns.
fn unpack(image: &FakeStorage) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("image"), &image.bytes).unwrap();
    let fsck = Command::new("fsck.erofs")
        .args(["--extract=root", "--no-preserve-owner", "--preserve-perms", "image"])
        .current_dir(&folder)
        .output()
        .expect("fsck.erofs, of the package erofs-utils, must be on the PATH");
    assert!(fsck.status.success() && fsck.stderr.is_empty(), "{fsck:?}");
    folder
}

#[test]
fn files_folders_and_links_of_every_size_come_back() {
    let sizes = [0, 1, 4095, 4096, 4097, 3 * MIB as usize + 5];
    let odd_name = OsStr::from_bytes(b"!caf\xe9\n");
    let name = |number: usize| format!("wide/{number}{}", "n".repeat(number % 250));
    let target = |length| "t".repeat(length);
    let tar = layer(|tar| {
        sizes.iter().for_each(|&size| file(tar, format!("a/b/{size}"), &pattern(size)));
        (0..1000).for_each(|number| file(tar, name(number), number.to_string().as_bytes()));
        for length in [1, 4032, 4033, 4095] {
            let mut link = header(EntryType::Symlink, 0);
            tar.append_link(&mut link, format!("link{length}"), target(length)).unwrap();
        }
        tar.append_pax_extensions([("SCHILY.xattr.user.big", &pattern(5000)[..])]).unwrap();
        file(tar, odd_name, b"odd");
    });
    let folder = unpack(&flatten(&[&tar]).unwrap());
    let root = folder.path().join("root");
    for size in sizes {
        assert!(fs::read(root.join(format!("a/b/{size}"))).unwrap() == pattern(size), "{size}");
    }
    assert_eq!(fs::read_dir(root.join("wide")).unwrap().count(), 1000);
    for number in 0..1000 {
        assert_eq!(fs::read_to_string(root.join(name(number))).unwrap(), number.to_string());
    }
    for length in [1, 4032, 4033, 4095] {
        let found = fs::read_link(root.join(format!("link{length}"))).unwrap();
        assert_eq!(found.as_os_str(), &*target(length));
    }
    assert_eq!(fs::read(root.join(odd_name)).unwrap(), b"odd");
    let metadata = fs::metadata(root.join(odd_name)).unwrap();
    assert_eq!((metadata.mode(), metadata.mtime()), (0o100_750, 1_234_567_890));
}

#[test]
fn a_root_folder_of_any_size_near_one_block_is_found() {
    for last_name in (1..=255).step_by(15) {
        let tar = layer(|tar| {
            (0..15).for_each(|number| file(tar, format!("{number:0245}"), b""));
            file(tar, "z".repeat(last_name), b"");
        });
        let folder = unpack(&flatten(&[&tar]).unwrap());
        assert_eq!(fs::read_dir(folder.path().join("root")).unwrap().count(), 16);
    }
}

#[test]
fn every_compression_and_a_missing_end_give_the_same_image() {
    let tar = layer(|tar| file(tar, "x", &pattern(10_000)));
    let gzip = |data: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(data).unwrap();
        encoder.finish().unwrap()
    };
    let zstd = |data: &[u8]| zstd::encode_all(data, 1).unwrap();
    let (head, tail) = tar.split_at(3000);
    let skippable_frame = b"\x50\x2a\x4d\x18\x01\0\0\0x".to_vec();
    let expected = flatten(&[&tar]).unwrap().bytes;
    for blob in [
        gzip(&tar),
        [gzip(head), gzip(tail)].concat(),
        [skippable_frame, zstd(head), zstd(tail)].concat(),
        tar[..512 + 10_000].to_vec(),
    ] {
        assert!(flatten(&[&[], &blob]).unwrap().bytes == expected);
    }
}

#[test]
fn replaced_contents_give_their_space_back_unless_a_hard_link_keeps_them() {
    let lower = layer(|tar| {
        ["replaced", "linked", "d/removed"].iter().for_each(|path| file(tar, path, &pattern(8192)));
        tar.append_link(&mut header(EntryType::Link, 0), "link", "linked").unwrap();
    });
    let upper =
        layer(|tar| ["replaced", ".wh.linked", ".wh.d"].iter().for_each(|p| file(tar, p, b"")));
    let image = flatten(&[&lower, &upper]).unwrap();
    assert_eq!(image.discarded, 2 * 8192);
    assert!(fs::read(unpack(&image).path().join("root/link")).unwrap() == pattern(8192));
}

#[test]
fn sparse_files_from_gnu_tar_come_back_in_every_format() {
    let source = TempDir::new().unwrap();
    let sparse = File::create(source.path().join("sparse")).unwrap();
    (1..60).for_each(|part| sparse.write_all_at(&pattern(100), part * 70_000).unwrap());
    sparse.set_len(5 * MIB).unwrap();
    fs::write(source.path().join("next"), "next").unwrap();
    for format in
        ["--format=gnu", "--sparse-version=0.0", "--sparse-version=0.1", "--sparse-version=1.0"]
    {
        let arguments = ["--format=pax", format, "--sparse", "-cf-", "sparse", "next"];
        let tar = Command::new("tar").args(arguments).current_dir(&source).output().unwrap().stdout;
        assert!((1..MIB as usize).contains(&tar.len()), "{format}");
        let folder = unpack(&flatten(&[&tar]).unwrap());
        for name in ["sparse", "next"] {
            let found = fs::read(folder.path().join("root").join(name)).unwrap();
            assert!(found == fs::read(source.path().join(name)).unwrap(), "{format} {name}");
        }
    }
}

#[test]
fn a_layer_past_a_limit_is_refused_from_its_headers() {
    let alone = |kind, size| header(kind, size).as_bytes().to_vec();
    let with_pax = |key: &str, value: &[u8]| {
        layer(|tar| {
            tar.append_pax_extensions([(key, value)]).unwrap();
            file(tar, "x", b"");
        })
    };
    let implied_folders = layer(|tar| (0..2000).for_each(|n| file(tar, format!("{n}/a/b"), b"")));
    for (tar, hint) in [
        (alone(EntryType::Regular, 32 * MIB + 1), "larger than the limit of 32Mi"),
        (alone(EntryType::Regular, u64::MAX), "larger than the limit of 32Mi"),
        (alone(EntryType::Regular, 1), "ends early"),
        (alone(EntryType::GNULongName, MIB + 1), "limit of 1Mi"),
        (alone(EntryType::XGlobalHeader, 0).repeat(9), "too many extended headers"),
        (alone(EntryType::Directory, 0).repeat(5001), "limit of 5000 entries"),
        (alone(EntryType::new(b'Z'), 0), "unknown entry type 'Z'"),
        (implied_folders, "limit of 5000 entries"),
        (with_pax("GNU.sparse.size", b"99999999999"), "larger than the limit"),
        (with_pax("path", &[b'/'; 4096]), "4095 bytes"),
        (with_pax("path", b"a\0b"), "NUL"),
        (with_pax("uid", b"4294967296"), "\"x\": owner 4294967296 is out of range"),
        (with_pax("SCHILY.xattr.user.a", &[0; 65_536]), "limit of 64Ki"),
        (b"\x28\xb5\x2f\xfd\x00\x80\x01\0\0".to_vec(), "too much memory"),
        (b"BZh91AY&SY".repeat(100), "not a tar archive"),
    ] {
        let message = flatten(&[&tar]).err().unwrap().to_string();
        assert!(message.contains(hint), "{hint}: {message}");
    }
}

#[test]
fn only_one_large_tree_is_held_at_a_time() {
    let heavy_turn = Semaphore::new(1);
    let large = header(EntryType::Directory, 0).as_bytes().repeat(100_001);
    let (mut one, mut other) = (FakeStorage::default(), FakeStorage::default());
    let mut first = Flattener::new(&mut one, Limits::default(), &heavy_turn, Default::default());
    first.apply(&large[..]).unwrap();
    let mut second = Flattener::new(&mut other, Limits::default(), &heavy_turn, Default::default());
    second.apply(&large[512..]).unwrap();
    second.budget.spend_entry().unwrap();
    second.cancelled.cancel();
    assert!(matches!(second.wait_if_heavy(), Err(Cause::Interrupted)));
    first.finish().unwrap();
    second.wait_if_heavy().unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Checksums are mended after the damage, so that it reaches the code behind them.
    #[test]
    fn a_damaged_archive_gives_whole_blocks_or_one_plain_line(
        damage in prop::collection::vec((0..8usize, 0..512usize, any::<u8>()), 1..30),
    ) {
        let mut tar = layer(|tar| {
            let records = [("GNU.sparse.size", &b"9000"[..]), ("GNU.sparse.map", b"5000,3")];
            tar.append_pax_extensions(records).unwrap();
            file(tar, "d/sparse", b"abc");
            tar.append_link(&mut header(EntryType::Symlink, 0), "s", "d").unwrap();
            tar.append_link(&mut header(EntryType::Link, 0), "s/l", "s/sparse").unwrap();
            file(tar, "s/.wh..wh..opq", b"");
            file(tar, "last", b"");
        });
        for (record, offset, byte) in damage {
            let bytes = &mut tar[record * 512..][..512];
            bytes[offset] = byte;
            if ![1, 3].contains(&record) {
                let mut header = Header::from_byte_slice(bytes).clone();
                header.set_cksum();
                bytes.copy_from_slice(header.as_bytes());
            }
        }
        match flatten(&[&tar]) {
            Ok(image) => prop_assert_eq!(image.bytes.len() as u64 % BLOCK_BYTES, 0),
            Err(cause) => prop_assert!(!cause.to_string().contains(char::is_control)),
        }
    }
}
