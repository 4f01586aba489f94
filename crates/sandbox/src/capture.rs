//! The head and the tail of a stream of any length, in bounded memory.

use std::collections::VecDeque;

#[derive(Clone, Debug)]
pub struct Capture {
    limit: usize,
    head: Vec<u8>,
    /// The last bytes of those that did not fit in `head`.
    tail: VecDeque<u8>,
    total: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt {
    pub text: String,
    pub truncated: bool,
}

/// Stands where the middle was cut out.
const GAP: &str = "\n[... truncated ...]\n";

impl Capture {
    pub fn new(limit: usize) -> Self {
        Self { limit, head: Vec::new(), tail: VecDeque::new(), total: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        // A few spare bytes keep a character split by either buffer's edge out of the excerpt.
        let room = self.limit + 4;
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(room - self.head.len()));
        self.head.extend_from_slice(head);
        let rest = &rest[rest.len().saturating_sub(room)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(room));
        self.tail.extend(rest);
    }

    /// All that was written.
    pub fn total_bytes(&self) -> u64 {
        self.total
    }

    /// The stream as text of at most the limit. Bytes that are not UTF-8 become U+FFFD.
    pub fn excerpt(&self) -> Excerpt {
        self.excerpt_within(self.limit)
    }

    /// The same under a tighter limit.
    pub fn excerpt_within(&self, limit: usize) -> Excerpt {
        let limit = limit.min(self.limit);
        let kept: Vec<u8> = self.head.iter().chain(&self.tail).copied().collect();
        let text = String::from_utf8_lossy(&kept);
        if text.len() <= limit {
            return Excerpt { text: text.into_owned(), truncated: false };
        }
        let gap = if limit >= 4 * GAP.len() { GAP } else { "" };
        let room = limit - gap.len();
        let head = &text[..text.floor_char_boundary(room / 2)];
        let tail = &text[text.ceil_char_boundary(text.len() - (room - room / 2))..];
        Excerpt { text: [head, gap, tail].concat(), truncated: true }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn capture(limit: usize, bytes: &[u8], piece: usize) -> Capture {
        let mut capture = Capture::new(limit);
        bytes.chunks(piece).for_each(|piece| capture.push(piece));
        capture
    }

    #[test]
    fn output_of_exactly_the_limit_is_whole() {
        let whole = Excerpt { text: "abcd".into(), truncated: false };
        assert_eq!(capture(4, b"abcd", 1).excerpt(), whole);
        let cut = Excerpt { text: "abde".into(), truncated: true };
        assert_eq!(capture(4, b"abcde", 1).excerpt(), cut);
    }

    #[test]
    fn a_limit_of_zero_only_counts() {
        let capture = capture(0, b"abc", 2);
        assert_eq!(capture.excerpt(), Excerpt { text: String::new(), truncated: true });
        assert_eq!(capture.total_bytes(), 3);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn text_is_cut_between_characters(text in "[aé€😀]{0,300}", limit in 0..300usize, piece in 1..50usize) {
            let excerpt = capture(limit, text.as_bytes(), piece).excerpt();
            prop_assert_eq!(excerpt.truncated, text.len() > limit);
            prop_assert!(excerpt.text.len() <= limit && !excerpt.text.contains('\u{fffd}'), "{:?}", excerpt);
            if let Some((head, tail)) = excerpt.text.split_once(GAP) {
                prop_assert!(text.starts_with(head) && text.ends_with(tail));
                prop_assert!(excerpt.text.len() + 6 >= limit);
            }
        }

        #[test]
        fn any_bytes_stay_within_the_limit(bytes: Vec<u8>, limit in 0..100usize, piece in 1..50usize) {
            let capture = capture(limit, &bytes, piece);
            prop_assert_eq!(capture.total_bytes(), bytes.len() as u64);
            prop_assert!(capture.excerpt().text.len() <= limit);
            prop_assert!(capture.excerpt_within(limit / 2).text.len() <= limit / 2);
            prop_assert!(capture.head.len() + capture.tail.len() <= 2 * limit + 8);
        }
    }
}
