//! One output stream of a process: read from its pipe, and kept until the host acknowledges it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::AsRawFd;

use sandboxrun_protocol::frame::{self, Chunk};
use sandboxrun_protocol::guest::{OUTPUT_WINDOW, ProcessId, Stream};

pub struct Output {
    /// Does not block. `None` once all that counts has been read.
    pipe: Option<File>,
    /// How much more to read, once the process has ended.
    last_bytes: Option<usize>,
    /// The bytes from `acknowledged` on.
    kept: VecDeque<u8>,
    acknowledged: u64,
    sent: u64,
}

impl Output {
    pub fn new(pipe: File) -> Self {
        Self { pipe: Some(pipe), last_bytes: None, kept: VecDeque::new(), acknowledged: 0, sent: 0 }
    }

    /// The pipe, while there is room for more of it.
    pub fn hungry_pipe(&self) -> Option<&File> {
        self.pipe.as_ref().filter(|_| self.kept.len() < OUTPUT_WINDOW)
    }

    pub fn read(&mut self, buffer: &mut [u8]) {
        let room = (OUTPUT_WINDOW - self.kept.len()).min(buffer.len());
        let Some(mut pipe) = self.hungry_pipe() else { return };
        let open = match pipe.read(&mut buffer[..room.min(self.last_bytes.unwrap_or(room))]) {
            Ok(length) => {
                self.kept.extend(&buffer[..length]);
                self.last_bytes = self.last_bytes.map(|left| left - length);
                length > 0 && self.last_bytes != Some(0)
            }
            Err(error) => error.kind() == ErrorKind::WouldBlock && self.last_bytes.is_none(),
        };
        if !open {
            self.pipe = None;
        }
    }

    /// The process has ended. What is in the pipe now is the last that counts, since a descendant
    /// that escaped its cgroup could hold the pipe open for ever.
    pub fn seal(&mut self) {
        let mut waiting: libc::c_int = 0;
        if let Some(pipe) = &self.pipe {
            // SAFETY: FIONREAD writes one int, which outlives the call.
            unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &mut waiting) };
        }
        self.last_bytes = Some(waiting as usize);
        self.pipe = self.pipe.take().filter(|_| waiting > 0);
    }

    /// Appends frames for all that has not been sent.
    pub fn send(&mut self, process: ProcessId, stream: Stream, outbox: &mut Vec<u8>) {
        let mut skip = (self.sent - self.acknowledged) as usize;
        let (front, back) = self.kept.as_slices();
        for part in [front, back] {
            let bytes = &part[skip.min(part.len())..];
            skip = skip.saturating_sub(part.len());
            frame::encode_chunk(&Chunk { process, stream, offset: self.sent, bytes }, outbox);
            self.sent += bytes.len() as u64;
        }
    }

    pub fn acknowledge(&mut self, offset: u64) {
        let offset = offset.clamp(self.acknowledged, self.sent);
        self.kept.drain(..(offset - self.acknowledged) as usize);
        self.acknowledged = offset;
    }

    /// The host has all before `offset`, and nothing after it.
    pub fn rewind(&mut self, offset: u64) {
        self.acknowledge(offset);
        self.sent = self.acknowledged;
    }

    pub fn is_drained(&self) -> bool {
        self.pipe.is_none()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use nix::fcntl::OFlag;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use sandboxrun_protocol::frame::{Decoder, Frame};

    use super::*;

    fn piped() -> (Output, File) {
        let (reader, writer) = nix::unistd::pipe2(OFlag::O_NONBLOCK).unwrap();
        (Output::new(reader.into()), writer.into())
    }

    fn deliver(output: &mut Output, received: &mut Vec<u8>) {
        let mut decoder = Decoder::new(frame::MAX_FROM_GUEST);
        output.send(ProcessId(1), Stream::Stdout, decoder.intake(0));
        while let Some(Frame::Chunk(chunk)) = decoder.next_frame::<()>().unwrap() {
            assert_eq!(chunk.offset, received.len() as u64);
            received.extend(chunk.bytes);
        }
    }

    #[test]
    fn a_pipe_held_open_does_not_delay_the_end() {
        let (mut output, mut writer) = piped();
        writer.write_all(b"done").unwrap();
        output.seal();
        writer.write_all(b" and more").unwrap();
        output.read(&mut [0; 100]);
        let mut received = Vec::new();
        deliver(&mut output, &mut received);
        assert!(output.is_drained());
        assert_eq!(received, b"done");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn lost_connections_lose_no_byte(steps in prop::collection::vec((0..8u8, 1..60_000usize), 0..80)) {
            let (mut output, mut writer) = piped();
            let (mut written, mut received, mut buffer) = (Vec::new(), Vec::new(), vec![0; 65_536]);
            for (step, length) in steps {
                match step {
                    0 => deliver(&mut output, &mut received),
                    1 => output.acknowledge(received.len() as u64),
                    2 => {
                        output.send(ProcessId(1), Stream::Stdout, &mut Vec::new());
                        output.rewind(received.len() as u64);
                    }
                    _ => {
                        let bytes: Vec<u8> = (0..length).map(|i| (i + written.len()) as u8).collect();
                        written.extend_from_slice(&bytes[..writer.write(&bytes).unwrap_or(0)]);
                        output.read(&mut buffer);
                    }
                }
                prop_assert!(output.kept.len() <= OUTPUT_WINDOW);
            }
            output.seal();
            while !output.is_drained() || received.len() < written.len() {
                output.acknowledge(received.len() as u64);
                output.read(&mut buffer);
                deliver(&mut output, &mut received);
            }
            prop_assert!(received == written);
        }
    }
}
