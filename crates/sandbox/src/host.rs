//! What all the VMs of a node share, and the boot probe.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use sandboxrun_protocol::vmm::Command;

use crate::cgroup::{Allowance, Cgroups};
use crate::disk::BlankDisks;
use crate::vmm::{Launcher, Vmm};
use crate::{Error, Sandbox, Shape};

/// Each VMM gets a uid of its own from here up, far from those that people and pods use.
const FIRST_UID: u32 = 0x7000_0000;
const UID_COUNT: u32 = 1 << 24;

/// Generous, since a busy node or an emulated one is slow, not broken.
const BOOT_TIMEOUT: Duration = Duration::from_secs(120);
/// Some hosts offer a `/dev/kvm` with no hardware behind it, on which a guest hangs in silence.
const DOUBTFUL_BOOT_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone, Debug)]
pub struct HostConfig {
    pub kvm_device: PathBuf,
    /// The `sandboxrun-vmm` program.
    pub vmm: PathBuf,
    /// Holds `vmlinux` and `initramfs.cpio`.
    pub guest_dir: PathBuf,
    /// For scratch disks. It is the host's alone, and is emptied when the host opens.
    pub scratch_dir: PathBuf,
}

/// The node's means to run VMs. Clones share them.
#[derive(Clone)]
pub struct Host(Arc<Shared>);

struct Shared {
    config: HostConfig,
    cgroups: Cgroups,
    disks: BlankDisks,
    launcher: Launcher,
    launched: AtomicU32,
}

impl Host {
    /// Takes charge of this process's cgroup, and sweeps away the VMs and disks that a crash left.
    /// It blocks. It may be tried again after an error, but a process has one host at a time.
    pub fn open(config: HostConfig) -> Result<Self, Error> {
        let cgroups = Cgroups::adopt()?;
        let disks = BlankDisks::open(&config.scratch_dir)?;
        let launcher = Launcher::new(config.vmm.clone());
        Ok(Self(Arc::new(Shared { config, cgroups, disks, launcher, launched: AtomicU32::new(0) })))
    }

    /// What this process's cgroup leaves for VMs.
    pub fn allowance(&self) -> Allowance {
        self.0.cgroups.allowance()
    }

    /// Boots a jailed guest until its init answers, and says how long that took.
    pub async fn probe(&self) -> Result<Duration, Error> {
        let shape = Shape { cpu_millis: 1000, memory_bytes: 32 << 20, disk_bytes: 1 << 20 };
        let virtualized = has_hardware_virtualization();
        let patience = if virtualized { BOOT_TIMEOUT } else { DOUBTFUL_BOOT_TIMEOUT };
        let began = Instant::now();
        // The probe mounts nothing, so it needs no image.
        let vmm = self.start(self.0.disks.empty_file()?, shape).await?;
        let sandbox = match Sandbox::greet(vmm, shape, patience).await {
            Err(Error::BootTimeout(_) | Error::Boot(_)) if !virtualized => {
                return Err(Error::NoVirtualization);
            }
            other => other?,
        };
        let took = began.elapsed();
        sandbox.destroy().await;
        Ok(took)
    }

    /// Boots a VM on an EROFS image, up to the point where it can run a program.
    pub async fn boot(&self, image: &Path, shape: Shape) -> Result<Sandbox, Error> {
        let vmm = self.start(open(image)?, shape).await?;
        Sandbox::greet(vmm, shape, BOOT_TIMEOUT).await?.mount(BOOT_TIMEOUT).await
    }

    async fn start(&self, image: File, shape: Shape) -> Result<Vmm, Error> {
        let Shared { config, cgroups, disks, launcher, launched } = &*self.0;
        let kvm = File::options().read(true).write(true).open(&config.kvm_device);
        let kvm = kvm.map_err(|source| Error::NoKvm { path: config.kvm_device.clone(), source })?;
        let kernel = open(&config.guest_dir.join("vmlinux"))?;
        let initramfs = open(&config.guest_dir.join("initramfs.cpio"))?;
        let blank = disks.blank(shape.disk_bytes).await?;
        let writes = disks.empty_file()?;

        let uid = FIRST_UID + launched.fetch_add(1, Ordering::Relaxed) % UID_COUNT;
        let vmm = launcher.launch(uid, cgroups.create(&format!("vm-{uid}"), shape)?).await?;
        let boot = Command::Boot { vcpus: shape.vcpus(), memory_bytes: shape.guest_memory() };
        let files = [&kvm, &kernel, &initramfs, &image, &writes, &blank];
        vmm.call(&boot, &files).await?.map_err(Error::Kvm)?;
        Ok(vmm)
    }
}

fn open(path: &Path) -> Result<File, Error> {
    File::open(path).map_err(|source| Error::File { path: path.into(), source })
}

fn has_hardware_virtualization() -> bool {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpus.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
}
