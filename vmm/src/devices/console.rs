//! The data register of a serial port, which is all that Linux's early console needs. It carries
//! only emergencies, such as a panic, to the agent.

use std::io::Write;

const MAX_LINE: usize = 512;

#[derive(Default)]
pub struct Console {
    line: Vec<u8>,
}

impl Console {
    pub fn write(&mut self, bytes: &[u8]) {
        // Setting the baud rate writes here too, and is dropped with the other control bytes.
        for &byte in bytes.iter().filter(|&&byte| byte == b'\n' || !byte.is_ascii_control()) {
            self.line.push(byte);
            if byte == b'\n' || self.line.len() == MAX_LINE {
                // The pipe does not block: once it is full, the rest is lost.
                let _ = std::io::stderr().write(&self.line);
                self.line.clear();
            }
        }
    }
}
