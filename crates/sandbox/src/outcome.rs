//! How a program ended.

use std::time::Duration;

use crate::Capture;

#[derive(Debug)]
pub struct Outcome {
    pub verdict: Verdict,
    pub stdout: Capture,
    pub stderr: Capture,
    pub usage: Usage,
    /// /out is not empty, and the guest is still there to hand it over.
    pub left_outputs: bool,
}

/// Text in a verdict is one short line with no control characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The program ended by itself, with this code or 128 plus a signal.
    Exited(u8),
    /// It could not be started: no such command, user or folder. This is the guest's word.
    StartError(String),
    Timeout,
    CpuTimeExceeded,
    OutOfMemory,
    /// The guest's kernel or init died, or broke the protocol.
    GuestCrashed(String),
    /// The caller's `stop` fired.
    Stopped,
    /// The platform failed: the VMM died or was killed, or a limit could not be applied.
    Broken(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Measured on the host, from the program's start.
    pub wall: Duration,
    /// Measured on the host: all that the VM used over that time.
    pub cpu: Duration,
    /// The guest's figure, with the program's file cache. Absent if the guest did not answer.
    pub peak_memory_bytes: Option<u64>,
}

/// Makes text from a guest or a VMM fit for a status, a log or a terminal.
pub(crate) fn one_line(text: &str) -> String {
    text.trim().chars().take(400).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guests_text_is_short_and_inert() {
        assert_eq!(one_line("a\x1b[2J\nb\u{9b}c\n"), "a [2J b c");
        assert_eq!(one_line(&"€".repeat(9000)).chars().count(), 400);
    }
}
