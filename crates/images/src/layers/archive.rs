//! Walks a tar stream in bounded memory.
//!
//! The `tar` crate decodes each header's fields. Its own walk is not used: that reads long names
//! and sparse maps of any size, and cannot read a PAX value with a newline in it.

use std::io::{BufRead, Read};
use std::ops::Range;

use tar::{EntryType, GnuExtSparseHeader, Header};

use super::pax::Extensions;
use super::sparse;
use super::tree::{Kind, Metadata};
use crate::error::{Cause, printable};
use crate::limits::{Budget, MAX_PATH_BYTES, MIB};

pub(super) const RECORD_BYTES: usize = 512;
/// The same bound as Go's tar reader, which container runtimes use.
const MAX_EXTENSION_BYTES: u64 = MIB;
const MAX_EXTENSIONS_IN_A_ROW: usize = 8;

pub(super) struct Member {
    pub path: Vec<u8>,
    pub content: Content,
    pub metadata: Metadata,
}

pub(super) enum Content {
    /// The stream continues with the bytes of each segment. The rest of the file is zeros.
    File {
        size: u64,
        segments: Vec<Range<u64>>,
    },
    HardLink(Vec<u8>),
    Special(Kind),
}

pub(super) struct Archive<R> {
    input: R,
    position: u64,
}

impl<R: BufRead> Archive<R> {
    pub fn new(input: R) -> Self {
        Self { input, position: 0 }
    }

    /// The caller must have copied all segments of the previous member.
    pub fn next_member(&mut self, budget: &mut Budget) -> Result<Option<Member>, Cause> {
        let mut extensions = Extensions::default();
        for _ in 0..=MAX_EXTENSIONS_IN_A_ROW {
            let Some(header) = self.next_header()? else { return Ok(None) };
            match header.entry_type().as_byte() {
                b'x' => extensions.read_pax(&self.read_extension(&header, budget)?)?,
                b'L' => extensions.path = Some(until_nul(self.read_extension(&header, budget)?)),
                b'K' => extensions.link = Some(until_nul(self.read_extension(&header, budget)?)),
                // Container runtimes ignore global records and volume labels.
                b'g' | b'V' => drop(self.read_extension(&header, budget)?),
                _ => {
                    budget.spend_entry()?;
                    let path = extensions.sparse.name.take().or(extensions.path.take());
                    let path = path.unwrap_or_else(|| header.path_bytes().into_owned());
                    let place = || format!("\"{}\"", printable(&path));
                    let (content, metadata) = self
                        .describe(&path, &header, extensions, budget)
                        .map_err(|cause| cause.within(place))?;
                    return Ok(Some(Member { path, content, metadata }));
                }
            }
        }
        Err(Cause::layer("too many extended headers describe one entry"))
    }

    /// Passes the next `bytes` of the stream to `sink`.
    pub fn copy(
        &mut self,
        mut bytes: u64,
        mut sink: impl FnMut(&[u8]) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        self.position += bytes;
        while bytes > 0 {
            let available = self.input.fill_buf().map_err(Cause::unreadable)?;
            let length = bytes.min(available.len() as u64) as usize;
            if length == 0 {
                return Err(Cause::layer("the archive ends early"));
            }
            sink(&available[..length])?;
            self.input.consume(length);
            bytes -= length as u64;
        }
        Ok(())
    }

    fn next_header(&mut self) -> Result<Option<Header>, Cause> {
        let padding = (self.position.wrapping_neg() % RECORD_BYTES as u64) as usize;
        let mut bytes = Vec::with_capacity(padding + RECORD_BYTES);
        let mut wanted = self.input.by_ref().take((padding + RECORD_BYTES) as u64);
        self.position += wanted.read_to_end(&mut bytes).map_err(Cause::unreadable)? as u64;
        // Some tools leave out the closing zeros, and even the last file's padding.
        let record = bytes.get(padding..).unwrap_or_default();
        if record.iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        let header = (record.len() == RECORD_BYTES).then(|| Header::from_byte_slice(record));
        match header.filter(|header| has_valid_checksum(header)) {
            Some(header) => Ok(Some(header.clone())),
            None => Err(Cause::layer("not a tar archive in plain, gzip or zstd form")),
        }
    }

    fn read_extension(&mut self, header: &Header, budget: &mut Budget) -> Result<Vec<u8>, Cause> {
        let size = header.entry_size().map_err(Cause::unreadable)?;
        if size > MAX_EXTENSION_BYTES {
            return Err(Cause::layer("an extended header is over the limit of 1Mi"));
        }
        self.read(size, budget)
    }

    fn read(&mut self, size: u64, budget: &mut Budget) -> Result<Vec<u8>, Cause> {
        budget.spend_bytes(size)?;
        let mut bytes = vec![0; size as usize];
        self.input.read_exact(&mut bytes).map_err(Cause::unreadable)?;
        self.position += size;
        Ok(bytes)
    }

    fn describe(
        &mut self,
        path: &[u8],
        header: &Header,
        mut extensions: Extensions,
        budget: &mut Budget,
    ) -> Result<(Content, Metadata), Cause> {
        let link = extensions.link.take();
        let link = link.unwrap_or_else(|| header.link_name_bytes().unwrap_or_default().into());
        if path.len().max(link.len()) > MAX_PATH_BYTES {
            return Err(Cause::Layer(format!(
                "a path is over the limit of {MAX_PATH_BYTES} bytes"
            )));
        }
        if path.contains(&0) || link.contains(&0) {
            return Err(Cause::layer("a path holds a NUL byte"));
        }
        // Only files have data in the stream, whatever size another header claims.
        let content = match header.entry_type() {
            EntryType::Regular
                if path.ends_with(b"/") && stored_size(header, &extensions)? == 0 =>
            {
                Content::Special(Kind::Directory)
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.describe_file(header, &mut extensions, budget)?
            }
            EntryType::Link => Content::HardLink(link),
            EntryType::Symlink if link.is_empty() => {
                return Err(Cause::layer("a symbolic link has no target"));
            }
            EntryType::Symlink => Content::Special(Kind::Symlink(link.into())),
            EntryType::Directory => Content::Special(Kind::Directory),
            EntryType::Fifo => Content::Special(Kind::Fifo),
            EntryType::Char => Content::Special(Kind::CharDevice(device_number(header)?)),
            EntryType::Block => Content::Special(Kind::BlockDevice(device_number(header)?)),
            other => {
                let flag = printable([other.as_byte()]);
                return Err(Cause::Layer(format!("unknown entry type '{flag}'")));
            }
        };
        Ok((content, metadata(header, extensions)?))
    }

    fn describe_file(
        &mut self,
        header: &Header,
        extensions: &mut Extensions,
        budget: &mut Budget,
    ) -> Result<Content, Cause> {
        let mut stored = stored_size(header, extensions)?;
        let mut map = std::mem::take(&mut extensions.sparse);
        if let Some(gnu) = header.as_gnu().filter(|_| header.entry_type().is_gnu_sparse()) {
            map.size = Some(gnu.real_size().map_err(Cause::unreadable)?);
            map.extend_from_gnu(&gnu.sparse)?;
            let mut continues = gnu.is_extended();
            while continues {
                let mut more = GnuExtSparseHeader::new();
                more.as_mut_bytes().copy_from_slice(&self.read(RECORD_BYTES as u64, budget)?);
                map.extend_from_gnu(more.sparse())?;
                continues = more.is_extended();
            }
        } else if map.precedes_data {
            map.extend_from_records(|| {
                stored = stored.checked_sub(RECORD_BYTES as u64).ok_or_else(sparse::invalid)?;
                self.read(RECORD_BYTES as u64, budget)
            })?;
        }
        Ok(Content::File { size: map.size.unwrap_or(stored), segments: map.segments(stored)? })
    }
}

fn stored_size(header: &Header, extensions: &Extensions) -> Result<u64, Cause> {
    extensions.size.map_or_else(|| number(&header.as_old().size, header.entry_size()), Ok)
}

fn metadata(header: &Header, extensions: Extensions) -> Result<Metadata, Cause> {
    let fields = header.as_old();
    let id = |extended: Option<u64>, field: &[u8], parsed| {
        let id = extended.map_or_else(|| number(field, parsed), Ok)?;
        u32::try_from(id).map_err(|_| Cause::Layer(format!("owner {id} is out of range")))
    };
    // A time before 1970 is stored in two's complement, which the cast restores.
    let plain_time = || (header.mtime().unwrap_or(0) as i64, 0);
    let (mtime, mtime_nanos) = extensions.mtime.unwrap_or_else(plain_time);
    Ok(Metadata {
        permissions: (number(&fields.mode, header.mode())? & 0o7777) as u16,
        uid: id(extensions.uid, &fields.uid, header.uid())?,
        gid: id(extensions.gid, &fields.gid, header.gid())?,
        mtime,
        mtime_nanos,
        xattrs: extensions.xattrs.into_iter().collect(),
    })
}

/// A blank field is zero.
fn number<T: Default>(field: &[u8], parsed: std::io::Result<T>) -> Result<T, Cause> {
    let blank = field.iter().all(|byte| matches!(byte, 0 | b' '));
    if blank { Ok(T::default()) } else { parsed.map_err(Cause::unreadable) }
}

/// In the kernel's 32-bit encoding.
fn device_number(header: &Header) -> Result<u32, Cause> {
    let major = header.device_major().map_err(Cause::unreadable)?.unwrap_or(0);
    let minor = header.device_minor().map_err(Cause::unreadable)?.unwrap_or(0);
    if major >= 1 << 12 || minor >= 1 << 20 {
        return Err(Cause::Layer(format!("device {major}:{minor} is out of range")));
    }
    Ok((minor & 0xff) | (major << 8) | ((minor & !0xff) << 12))
}

fn has_valid_checksum(header: &Header) -> bool {
    let bytes = header.as_bytes();
    let summed = || bytes[..148].iter().chain(b"        ").chain(&bytes[156..]);
    // Old tools summed signed bytes.
    header.cksum().is_ok_and(|stored| {
        stored == summed().map(|&byte| u32::from(byte)).sum::<u32>()
            || i64::from(stored) == summed().map(|&byte| i64::from(byte as i8)).sum::<i64>()
    })
}

fn until_nul(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
    bytes
}
