//! The guest's limits on one process and its descendants.

use std::fs::{self, File};

use sandboxrun_protocol::guest::{ProcessId, ProcessLimits};

use crate::error::{Context, Result};

pub const ROOT: &str = "/sys/fs/cgroup";

/// `io` lets the kernel slow a fast writer down, where it would otherwise kill it for memory.
pub fn enable_controllers() -> Result<()> {
    fs::write(format!("{ROOT}/cgroup.subtree_control"), "+memory +pids +io")
        .to("enable cgroup controllers")
}

pub struct Cgroup {
    path: String,
}

impl Cgroup {
    pub fn create(process: ProcessId, limits: ProcessLimits) -> Result<Self> {
        let cgroup = Self { path: format!("{ROOT}/process-{}", process.0) };
        fs::create_dir(&cgroup.path).to("create a cgroup")?;
        // As in a Pod: when one process is killed for memory, all are.
        cgroup.set("memory.oom.group", 1)?;
        cgroup.limit(limits)?;
        Ok(cgroup)
    }

    pub fn limit(&self, limits: ProcessLimits) -> Result<()> {
        self.set("memory.max", limits.memory_bytes)?;
        self.set("pids.max", limits.processes.into())
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn open(&self) -> Result<File> {
        File::open(&self.path).to("open a cgroup")
    }

    pub fn kill(&self) {
        let _ = self.set("cgroup.kill", 1);
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.get("memory.events")
            .lines()
            .any(|line| line.starts_with("oom_kill ") && line != "oom_kill 0")
    }

    pub fn peak_memory_bytes(&self) -> u64 {
        self.get("memory.peak").trim().parse().unwrap_or(0)
    }

    /// False while a process is still dying in it.
    pub fn try_remove(&self) -> bool {
        !matches!(fs::remove_dir(&self.path), Err(e) if e.kind() == std::io::ErrorKind::ResourceBusy)
    }

    fn set(&self, file: &str, value: u64) -> Result<()> {
        fs::write(format!("{}/{file}", self.path), value.to_string()).to(format_args!("set {file}"))
    }

    fn get(&self, file: &str) -> String {
        fs::read_to_string(format!("{}/{file}", self.path)).unwrap_or_default()
    }
}
