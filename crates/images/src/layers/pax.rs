//! The extended headers that override or add to the fields of the next tar entry.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::sparse::SparseMap;
use super::tree::Xattr;
use crate::error::Cause;
use crate::limits::{MAX_NAME_BYTES, MAX_XATTR_BYTES, Size};

#[derive(Default)]
pub(super) struct Extensions {
    pub path: Option<Vec<u8>>,
    pub link: Option<Vec<u8>>,
    pub size: Option<u64>,
    pub uid: Option<u64>,
    pub gid: Option<u64>,
    /// Seconds and nanoseconds.
    pub mtime: Option<(i64, u32)>,
    pub xattrs: BTreeMap<Box<[u8]>, Box<[u8]>>,
    xattr_bytes: u64,
    pub sparse: SparseMap,
}

impl Extensions {
    /// Reads records of the form `LENGTH KEY=VALUE\n`, where the length covers the whole record.
    pub fn read_pax(&mut self, mut records: &[u8]) -> Result<(), Cause> {
        while !records.is_empty() {
            let (digits, _) = split_once(records, b' ').ok_or_else(invalid)?;
            let (record, rest) = records.split_at_checked(decimal(digits)?).ok_or_else(invalid)?;
            let pair = record.get(digits.len() + 1..).and_then(|pair| pair.strip_suffix(b"\n"));
            let (key, value) = pair.and_then(|pair| split_once(pair, b'=')).ok_or_else(invalid)?;
            self.set(key, value)?;
            records = rest;
        }
        Ok(())
    }

    fn set(&mut self, key: &[u8], value: &[u8]) -> Result<(), Cause> {
        if let Some(name) = key.strip_prefix(b"SCHILY.xattr.") {
            return self.set_xattr((name.into(), value.into()));
        }
        match key {
            _ if value.is_empty() => {}
            b"path" => self.path = Some(value.into()),
            b"linkpath" => self.link = Some(value.into()),
            b"size" => self.size = Some(decimal(value)?),
            b"uid" => self.uid = Some(decimal(value)?),
            b"gid" => self.gid = Some(decimal(value)?),
            b"mtime" => self.mtime = Some(timestamp(value)?),
            b"GNU.sparse.name" => self.sparse.name = Some(value.into()),
            b"GNU.sparse.size" | b"GNU.sparse.realsize" => self.sparse.size = Some(decimal(value)?),
            b"GNU.sparse.major" => self.sparse.precedes_data = value == b"1",
            b"GNU.sparse.map" | b"GNU.sparse.offset" | b"GNU.sparse.numbytes" => {
                for number in value.split(|&byte| byte == b',') {
                    self.sparse.push(decimal(number)?)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn set_xattr(&mut self, (name, value): Xattr) -> Result<(), Cause> {
        if !is_kept(&name) {
            return Ok(());
        }
        // Each also costs a header and padding on disk.
        self.xattr_bytes += (name.len() + value.len() + 8) as u64;
        if self.xattr_bytes > MAX_XATTR_BYTES {
            let limit = Size(MAX_XATTR_BYTES);
            return Err(Cause::Layer(format!(
                "a file's extended attributes are over the limit of {limit}"
            )));
        }
        self.xattrs.insert(name, value);
        Ok(())
    }
}

/// The image is a lower layer of an overlay, which would obey `trusted.overlay.*` and
/// `user.overlay.*`. Other names, such as SELinux labels, mean nothing in the guest.
fn is_kept(name: &[u8]) -> bool {
    let is_user = name.strip_prefix(b"user.").is_some_and(|rest| {
        !rest.is_empty() && !rest.starts_with(b"overlay.") && !rest.contains(&0)
    });
    name == b"security.capability" || (is_user && name.len() <= MAX_NAME_BYTES)
}

fn timestamp(text: &[u8]) -> Result<(i64, u32), Cause> {
    let (whole, fraction) = split_once(text, b'.').unwrap_or((text, b""));
    let nine_digits: Vec<u8> = fraction.iter().chain(&[b'0'; 9]).take(9).copied().collect();
    let (seconds, nanos): (i64, u32) = (decimal(whole)?, decimal(&nine_digits)?);
    if text.starts_with(b"-") && nanos > 0 {
        return Ok((seconds.saturating_sub(1), 1_000_000_000 - nanos));
    }
    Ok((seconds, nanos))
}

pub(super) fn decimal<T: FromStr>(text: &[u8]) -> Result<T, Cause> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(invalid)
}

fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}

fn invalid() -> Cause {
    Cause::layer("an extended header is malformed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_their_fraction_and_sign() {
        assert_eq!(timestamp(b"12").unwrap(), (12, 0));
        assert_eq!(timestamp(b"12.5").unwrap(), (12, 500_000_000));
        assert_eq!(timestamp(b"1.1234567891").unwrap(), (1, 123_456_789));
        assert_eq!(timestamp(b"-0.25").unwrap(), (-1, 750_000_000));
    }

    #[test]
    fn a_value_may_hold_newlines_and_equals_signs() {
        let mut extensions = Extensions::default();
        extensions.read_pax(b"14 path=a\nb=c\n8 uid=7\n").unwrap();
        assert_eq!((extensions.path.unwrap(), extensions.uid), (b"a\nb=c".to_vec(), Some(7)));
    }

    #[test]
    fn a_record_with_a_wrong_length_is_refused() {
        for records in ["0 a=b\n", "1 a=b\n", "5 a=b\n", "99 a=b\n", "a=b\n", "6 abc\n"] {
            assert!(Extensions::default().read_pax(records.as_bytes()).is_err(), "{records}");
        }
    }

    #[test]
    fn only_capabilities_and_user_attributes_are_kept() {
        for (name, kept) in [
            ("security.capability", true),
            ("user.note", true),
            ("user.", false),
            ("user.overlay.opaque", false),
            ("trusted.overlay.redirect", false),
            ("security.selinux", false),
            ("system.posix_acl_access", false),
        ] {
            assert_eq!(is_kept(name.as_bytes()), kept, "{name}");
        }
    }
}
