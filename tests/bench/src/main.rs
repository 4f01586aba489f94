//! Benchmarks that run on a node, as root, in a cgroup of their own; and the boot probe by itself.
//!
//! - `cold`: from nothing to a result, beside `qemu` with the same kernel, init and image.
//! - `memory`: what a VM holds of the node's memory. `figures`: percentiles and the report.

mod cold;
mod figures;
mod memory;
mod qemu;
mod rig;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Parser};
use rig::Rig;
use sandboxrun_sandbox::{Host, HostConfig};

#[derive(Parser)]
enum Cli {
    /// Succeeds if a guest boots on this machine's KVM.
    Probe(Programs),
    /// Measures, prints a table, and writes the figures as JSON.
    Run {
        #[command(flatten)]
        node: Node,
        #[arg(long)]
        json: PathBuf,
        /// Says in the report that the host is emulated.
        #[arg(long)]
        emulated: bool,
        #[arg(long, default_value_t = 10)]
        rounds: usize,
    },
    /// Runs one command in a new VM and prints its output: `dmesg` gives the boot's profile.
    Once {
        #[command(flatten)]
        node: Node,
        #[arg(long, default_value = "busybox")]
        image: String,
        #[arg(long, default_value_t = 1000)]
        cpu_millis: u64,
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
}

#[derive(Args)]
struct Programs {
    #[arg(long)]
    vmm: PathBuf,
    #[arg(long)]
    guest_dir: PathBuf,
}

#[derive(Args)]
struct Node {
    #[command(flatten)]
    programs: Programs,
    #[arg(long)]
    state_dir: PathBuf,
    /// A plain-HTTP registry that holds `busybox` and `python`.
    #[arg(long)]
    registry: String,
}

impl Programs {
    fn open_host(&self, scratch_dir: PathBuf) -> Result<Host> {
        let (vmm, guest_dir) = (self.vmm.clone(), self.guest_dir.clone());
        Ok(Host::open(HostConfig { kvm_device: "/dev/kvm".into(), vmm, guest_dir, scratch_dir })?)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    match Cli::parse() {
        Cli::Probe(programs) => {
            let scratch = tempfile::tempdir()?;
            let probed = programs.open_host(scratch.path().into())?.probe().await;
            // A VM that failed to boot is removed in the background.
            tokio::time::sleep(Duration::from_millis(200)).await;
            println!("A guest booted in {:.2?}.", probed?);
        }
        Cli::Run { node, json, emulated, rounds } => {
            let mut report = figures::Report::new(emulated, rounds)?;
            cold::measure(&Rig::open(&node)?, &mut report).await?;
            print!("{report}");
            std::fs::write(json, serde_json::to_vec_pretty(&report)?)?;
        }
        Cli::Once { node, image, cpu_millis, command } => {
            let rig = Rig::open(&node)?;
            let job = rig.job(&image, &command).await?;
            let shape = sandboxrun_sandbox::Shape { cpu_millis, ..rig::SHAPE };
            let began = std::time::Instant::now();
            let mut sandbox = rig.host.boot(job.image.path(), shape).await?;
            let booted = began.elapsed();
            let outcome = job.run_in(&mut sandbox).await;
            print!("{}", outcome.stdout.excerpt().text);
            eprint!("{}", outcome.stderr.excerpt().text);
            eprintln!("booted in {booted:.2?}; {:?}; {:?}", outcome.verdict, outcome.usage);
            eprintln!("{:?}", memory::Held::by(sandbox.pid(), shape.guest_memory())?);
            sandbox.destroy().await;
        }
    }
    Ok(())
}
