//! PID 1 of every guest. It mounts the image, and starts and watches processes for the agent.
//!
//! - `server`: one thread that polls the agent's connections, the processes' pipes and `SIGCHLD`.
//! - `table`: what each request does.
//! - `root`, `machine`: the file system and the settings that a container would have.
//! - `process`, `output`, `cgroup`, `script`: one process, its streams, its limits and its file.
//! - `launch`, `user`: what a new process does before it becomes the program.
//! - `network`, `trust`: the way to the host's proxy. `files`: /in and /out. `vsock`: their sockets.
//!
//! May depend on `protocol` alone.

// Rust's own entry point aborts when there is no /dev/null, and nothing is mounted yet.
#![cfg_attr(not(test), no_main)]
#![allow(unsafe_code)]

mod cgroup;
mod error;
mod files;
mod launch;
mod machine;
mod network;
mod output;
mod process;
mod root;
mod script;
mod server;
mod table;
mod trust;
mod user;
mod vsock;

#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
extern "C" fn main() -> libc::c_int {
    // Anywhere else it would mount over the machine's own folders.
    if std::process::id() != 1 {
        eprintln!("sandboxrun-init runs only as the first process of a guest");
        return 2;
    }
    let Err(error) = boot();
    // The prefix is the log level. The kernel then panics, which tells the host.
    let _ =
        std::io::Write::write_all(&mut std::io::stderr(), format!("<0>init: {error}\n").as_bytes());
    1
}

fn boot() -> error::Result<std::convert::Infallible> {
    machine::open_console()?;
    let input_folder = root::lay_groundwork()?;
    machine::configure()?;
    cgroup::enable_controllers()?;
    server::Server::listen(network::Network::open()?, input_folder)?.serve()
}
