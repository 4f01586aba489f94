//! The list that becomes `status.outputs`. Files take its room in the order in which they come.

use sandboxrun_crds::OutputFile;
use sandboxrun_crds::bounds::{MAX_INLINE_OUTPUT, MAX_INLINE_OUTPUTS, MAX_OUTPUTS};

/// The list closes once its paths and URLs take this much JSON. Content is counted apart.
const MAX_LIST_BYTES: usize = 256 * 1024;
/// So that a folder of links leaves room for the files after it.
const MAX_SKIPPED: usize = 32;
/// An entry's field names, size and checksum.
const ENTRY_BYTES: usize = 160;

#[derive(Debug, Default)]
pub(super) struct Listing {
    pub files: Vec<OutputFile>,
    pub omitted: u64,
    list_bytes: usize,
    inline_bytes: u64,
    skipped: usize,
}

impl Listing {
    pub fn is_open(&self) -> bool {
        self.files.len() < MAX_OUTPUTS && self.list_bytes < MAX_LIST_BYTES
    }

    /// Why the next file cannot be inline, if it cannot.
    pub fn objection(&self, size: u64) -> Option<String> {
        if !self.is_open() {
            Some("the list is full".into())
        } else if size > MAX_INLINE_OUTPUT.0 {
            Some(format!("a status holds no file over {MAX_INLINE_OUTPUT}"))
        } else if self.inline_bytes + size > MAX_INLINE_OUTPUTS.0 {
            Some(format!("a status holds {MAX_INLINE_OUTPUTS} of files in all"))
        } else {
            None
        }
    }

    /// Gives the entry's place, unless it is left out.
    pub fn add(&mut self, file: OutputFile) -> Option<usize> {
        if !self.is_open() {
            self.omitted += 1;
            return None;
        }
        if file.text.is_some() || file.base64.is_some() {
            self.inline_bytes += file.size;
        }
        let texts = [&file.url, &file.location, &file.dropped].into_iter().flatten();
        self.list_bytes +=
            ENTRY_BYTES + texts.chain([&file.path]).map(|text| json_bytes(text)).sum::<usize>();
        self.files.push(file);
        Some(self.files.len() - 1)
    }

    pub fn add_skipped(&mut self, path: String, why: String) {
        self.skipped += 1;
        if self.skipped > MAX_SKIPPED {
            self.omitted += 1;
        } else {
            self.add(OutputFile { path, dropped: Some(why), ..OutputFile::default() });
        }
    }
}

/// As the API server writes it, or a little more.
fn json_bytes(text: &str) -> usize {
    let is_escaped = |c: char| c.is_control() || "\"\\<>&\u{2028}\u{2029}".contains(c);
    text.chars().map(|c| if is_escaped(c) { 6 } else { c.len_utf8() }).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inline(size: u64) -> OutputFile {
        OutputFile::inline("a".into(), &vec![0; size as usize], String::new())
    }

    #[test]
    fn a_small_file_is_inline_even_after_a_larger_one_was_not() {
        let mut listing = Listing::default();
        let largest = MAX_INLINE_OUTPUT.0;
        for (size, objection) in [
            (largest + 1, Some("a status holds no file over 128Ki")),
            (largest, None),
            (largest - 1, None),
            (2, Some("a status holds 256Ki of files in all")),
            (1, None),
            (0, None),
        ] {
            assert_eq!(listing.objection(size).as_deref(), objection, "{size}");
            if objection.is_none() {
                listing.add(inline(size));
            }
        }
    }

    #[test]
    fn the_list_is_bounded_in_entries_and_in_bytes() {
        for (path, listed) in [("a".to_owned(), MAX_OUTPUTS), ("<".repeat(1024), 42)] {
            let mut listing = Listing::default();
            for _ in 0..1000 {
                listing.add(OutputFile { path: path.clone(), ..OutputFile::default() });
            }
            assert_eq!((listing.files.len(), listing.omitted as usize), (listed, 1000 - listed));
            assert!(listing.objection(0).is_some());
        }
    }

    #[test]
    fn links_do_not_crowd_out_files() {
        let mut listing = Listing::default();
        for _ in 0..1000 {
            listing.add_skipped("link".into(), "it is a link".into());
        }
        assert_eq!(listing.add(inline(1)), Some(MAX_SKIPPED));
        assert_eq!(listing.omitted as usize, 1000 - MAX_SKIPPED);
    }
}
