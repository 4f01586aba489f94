//! Framing for the guest protocol.
//!
//! A frame is a little-endian `u32` length, a kind byte, and that many bytes. Kind 0 is a JSON
//! message. Kinds 1 to 3 are bytes of stdin, stdout and stderr, after a `u32` process and a `u64`
//! offset.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::guest::{ProcessId, Stream};

/// The most bytes that one [`Chunk`] carries.
pub const MAX_CHUNK: usize = 64 * 1024;
/// The largest frame that the host takes from a guest.
pub const MAX_FROM_GUEST: usize = MAX_CHUNK + CHUNK_HEADER;
/// The largest frame that a guest takes from the host.
pub const MAX_FROM_HOST: usize = 16 << 20;

const HEADER: usize = 5;
const CHUNK_HEADER: usize = 12;
const MESSAGE: u8 = 0;
const STREAMS: [Stream; 3] = [Stream::Stdin, Stream::Stdout, Stream::Stderr];

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {length} bytes is over the limit of {limit}")]
    TooLarge { length: usize, limit: usize },
    #[error("a frame of kind {0} is not understood")]
    Malformed(u8),
    // The parser's own text quotes the input, which a guest controls.
    #[error("a message is not understood")]
    Message(#[from] serde_json::Error),
}

#[derive(Debug, PartialEq)]
pub enum Frame<'a, M> {
    Message(M),
    Chunk(Chunk<'a>),
}

#[derive(Debug, PartialEq)]
pub struct Chunk<'a> {
    pub process: ProcessId,
    pub stream: Stream,
    pub offset: u64,
    pub bytes: &'a [u8],
}

pub fn encode_message(message: &impl Serialize, out: &mut Vec<u8>) -> Result<(), FrameError> {
    let body = serde_json::to_vec(message)?;
    if body.len() > MAX_FROM_HOST {
        return Err(FrameError::TooLarge { length: body.len(), limit: MAX_FROM_HOST });
    }
    out.extend((body.len() as u32).to_le_bytes());
    out.push(MESSAGE);
    out.extend(body);
    Ok(())
}

/// Appends as many frames as the chunk's bytes need.
pub fn encode_chunk(chunk: &Chunk<'_>, out: &mut Vec<u8>) {
    let mut offset = chunk.offset;
    for piece in chunk.bytes.chunks(MAX_CHUNK) {
        out.extend(((CHUNK_HEADER + piece.len()) as u32).to_le_bytes());
        out.push(chunk.stream as u8 + 1);
        out.extend(chunk.process.0.to_le_bytes());
        out.extend(offset.to_le_bytes());
        out.extend_from_slice(piece);
        offset += piece.len() as u64;
    }
}

/// Cuts a byte stream into frames. It holds at most one frame and what was last fed to it.
pub struct Decoder {
    buffer: Vec<u8>,
    consumed: usize,
    limit: usize,
}

impl Decoder {
    pub fn new(limit: usize) -> Self {
        Self { buffer: Vec::new(), consumed: 0, limit }
    }

    /// The buffer to append to, with room for `expected` more bytes.
    pub fn intake(&mut self, expected: usize) -> &mut Vec<u8> {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        self.buffer.reserve(expected);
        &mut self.buffer
    }

    /// Whether [`Self::next_frame`] has a frame or an error to give.
    pub fn has_frame(&self) -> bool {
        self.header().is_some_and(|(length, _)| {
            length > self.limit || self.buffer.len() - self.consumed >= HEADER + length
        })
    }

    pub fn next_frame<M: DeserializeOwned>(&mut self) -> Result<Option<Frame<'_, M>>, FrameError> {
        let Some((length, kind)) = self.header().filter(|_| self.has_frame()) else {
            return Ok(None);
        };
        if length > self.limit {
            return Err(FrameError::TooLarge { length, limit: self.limit });
        }
        let body = &self.buffer[self.consumed + HEADER..][..length];
        self.consumed += HEADER + length;
        if kind == MESSAGE {
            return Ok(Some(Frame::Message(serde_json::from_slice(body)?)));
        }
        let chunk = decode_chunk(kind, body).ok_or(FrameError::Malformed(kind))?;
        Ok(Some(Frame::Chunk(chunk)))
    }

    fn header(&self) -> Option<(usize, u8)> {
        let (length, rest) = self.buffer[self.consumed..].split_first_chunk()?;
        Some((u32::from_le_bytes(*length) as usize, *rest.first()?))
    }
}

fn decode_chunk(kind: u8, body: &[u8]) -> Option<Chunk<'_>> {
    let stream = *STREAMS.get(usize::from(kind) - 1)?;
    let (process, rest) = body.split_first_chunk()?;
    let (offset, bytes) = rest.split_first_chunk()?;
    let process = ProcessId(u32::from_le_bytes(*process));
    Some(Chunk { process, stream, offset: u64::from_le_bytes(*offset), bytes })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::guest::{Event, Exit};

    #[test]
    fn version_one_bytes_stay_readable() {
        let json = br#"{"Exited":{"process":1,"exit":{"code":7,"out_of_memory":false,"peak_memory_bytes":9}}}"#;
        let mut decoder = Decoder::new(MAX_FROM_GUEST);
        decoder.intake(0).extend([14, 0, 0, 0, 3, 1, 0, 0, 0, 5, 0, 0, 0, 0, 0, 0, 0, b'h', b'i']);
        decoder.intake(0).extend([json.len() as u8, 0, 0, 0, 0].iter().chain(json));
        let process = ProcessId(1);
        let chunk = Chunk { process, stream: Stream::Stderr, offset: 5, bytes: b"hi" };
        assert_eq!(decoder.next_frame::<Event>().unwrap(), Some(Frame::Chunk(chunk)));
        let exit =
            Exit { code: 7, out_of_memory: false, peak_memory_bytes: 9, left_outputs: false };
        let exited = Event::Exited { process, exit };
        assert_eq!(decoder.next_frame().unwrap(), Some(Frame::Message(exited)));
    }

    #[test]
    fn an_oversized_frame_is_refused_from_its_header() {
        let mut decoder = Decoder::new(MAX_FROM_GUEST);
        decoder.intake(0).extend([255, 255, 255, 255, 2]);
        assert!(matches!(decoder.next_frame::<Event>(), Err(FrameError::TooLarge { .. })));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn bytes_survive_any_split(length in 0..3 * MAX_CHUNK, piece in 1..9000usize) {
            let bytes: Vec<u8> = (0..length).map(|i| (i % 251) as u8).collect();
            let mut wire = Vec::new();
            let chunk = Chunk { process: ProcessId(2), stream: Stream::Stdout, offset: 0, bytes: &bytes };
            encode_chunk(&chunk, &mut wire);
            let (mut decoder, mut received) = (Decoder::new(MAX_FROM_GUEST), Vec::new());
            for piece in wire.chunks(piece) {
                decoder.intake(0).extend(piece);
                while let Some(Frame::Chunk(chunk)) = decoder.next_frame::<Event>().unwrap() {
                    prop_assert_eq!(chunk.offset, received.len() as u64);
                    received.extend_from_slice(chunk.bytes);
                }
            }
            prop_assert_eq!(received, bytes);
        }

        #[test]
        fn a_whole_frame_of_noise_is_decoded_or_refused(kind in 0..6u8, body: Vec<u8>) {
            let mut decoder = Decoder::new(MAX_FROM_GUEST);
            decoder.intake(0).extend((body.len() as u32).to_le_bytes().iter().chain(&[kind]).chain(&body));
            prop_assert!(!matches!(decoder.next_frame::<Event>(), Ok(None)));
            prop_assert!(!decoder.has_frame());
        }
    }
}
