//! File transfers. Each has a process of its own, which may block without holding up init.

mod inputs;
mod outputs;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{self, ForkResult};
pub use outputs::has_outputs;
use sandboxrun_protocol::files::{OUTPUT_DIR, Transfer};
use serde::de::DeserializeOwned;

/// The size of one read or write.
const PIECE: usize = 128 * 1024;

/// `input_folder` is /in, through a mount that can be written.
pub fn serve(host: File, input_folder: &OwnedFd) {
    // SAFETY: init has one thread, so no lock is held.
    if let Ok(ForkResult::Child) = unsafe { unistd::fork() } {
        let served = transfer(host, input_folder);
        // SAFETY: it ends the process at once, and runs none of init's destructors.
        unsafe { libc::_exit(served.is_err().into()) }
    }
}

fn transfer(host: File, input_folder: &OwnedFd) -> io::Result<()> {
    unistd::fchdir(input_folder)?;
    fcntl(&host, FcntlArg::F_SETFL(OFlag::empty()))?;
    unistd::dup2_stdin(host)?;
    // Copies of init's pipes and sockets would keep them open.
    // SAFETY: this process never returns to the code that owns them.
    unsafe { libc::close_range(3, u32::MAX, 0) };
    let host = File::from(io::stdin().as_fd().try_clone_to_owned()?);

    let mut reader = BufReader::with_capacity(PIECE, &host);
    match read_message(&mut reader)? {
        Transfer::Inputs => inputs::receive(reader, &host),
        Transfer::Outputs { max_bytes } => outputs::send(OUTPUT_DIR.as_ref(), max_bytes, &host),
    }
}

fn read_message<M: DeserializeOwned>(host: &mut impl BufRead) -> io::Result<M> {
    let mut line = String::new();
    host.read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
