//! What all the VMs of a node share, and the boot probe.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use sandboxrun_protocol::vmm::{Command, Disks};

use crate::cgroup::{Allowance, Cgroups};
use crate::disk::BlankDisks;
use crate::sandbox::PATIENCE;
use crate::vmm::{Launcher, Vmm};
use crate::{Error, Sandbox, Shape};

/// Each VMM gets a uid of its own from here up, far from those that people and pods use.
const FIRST_UID: u32 = 0x7000_0000;
const UID_COUNT: u32 = 1 << 24;

/// A template's guest has run a tenant's code, and could stay silent on purpose.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(30);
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

/// The files of a saved VM, open for reading. Layers go from the bottom up.
pub struct Saved {
    pub state: File,
    pub working_set: Option<File>,
    pub memory: Vec<File>,
    pub disk: Vec<File>,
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
        let shape = Shape {
            cpu_millis: 1000,
            memory_bytes: 32 << 20,
            disk_bytes: 1 << 20,
            disk_in_memory: false,
        };
        let virtualized = has_hardware_virtualization();
        let patience = if virtualized { PATIENCE } else { DOUBTFUL_BOOT_TIMEOUT };
        let began = Instant::now();
        let vmm = self.start_kernel(None, Vec::new(), shape).await?;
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

    /// Boots a VM until its init answers. `prepared` is the layers of a template's disk, if any.
    /// Nothing is read of either disk until [`Sandbox::mount`].
    pub async fn boot(
        &self,
        image: &Path,
        prepared: Vec<File>,
        shape: Shape,
    ) -> Result<Sandbox, Error> {
        let vmm = self.start_kernel(Some(image), prepared, shape).await?;
        Sandbox::greet(vmm, shape, PATIENCE).await
    }

    /// Carries on from where a VM of the same machine was saved. If that one had mounted its
    /// disks, these must be the same.
    pub async fn restore(
        &self,
        saved: Saved,
        image: &Path,
        prepared: Vec<File>,
        shape: Shape,
    ) -> Result<Sandbox, Error> {
        let Saved { state, working_set, memory, disk } = saved;
        let (disks, mut files) = self.outfit(Some(image), disk, prepared, shape)?;
        files.extend([state, working_set.map_or_else(|| self.0.disks.empty_file(), Ok)?]);
        files.extend(memory);
        let vmm = self.launch(shape).await?;
        vmm.call(&Command::Restore { disks }, &files).await?.map_err(Error::Restore)?;
        Sandbox::greet(vmm, shape, RESTORE_TIMEOUT)
            .await
            .map_err(|error| Error::Restore(error.to_string()))
    }

    /// The programs that a snapshot made here depends on: the VMM, the kernel and init.
    pub fn programs(&self) -> [PathBuf; 3] {
        let HostConfig { vmm, guest_dir, .. } = &self.0.config;
        [vmm.clone(), guest_dir.join("vmlinux"), guest_dir.join("initramfs.cpio")]
    }

    async fn start_kernel(
        &self,
        image: Option<&Path>,
        prepared: Vec<File>,
        shape: Shape,
    ) -> Result<Vmm, Error> {
        let blank = self.0.disks.blank(shape.disk_bytes).await?;
        let (disks, mut files) = self.outfit(image, vec![blank], prepared, shape)?;
        let [_, kernel, initramfs] = self.programs();
        files.extend([open(&kernel)?, open(&initramfs)?]);
        let vmm = self.launch(shape).await?;
        let boot =
            Command::Boot { vcpus: shape.vcpus(), memory_bytes: shape.guest_memory(), disks };
        vmm.call(&boot, &files).await?.map_err(Error::Kvm)?;
        Ok(vmm)
    }

    /// The descriptors that every VM starts with: KVM and the disks.
    fn outfit(
        &self,
        image: Option<&Path>,
        scratch: Vec<File>,
        prepared: Vec<File>,
        shape: Shape,
    ) -> Result<(Disks, Vec<File>), Error> {
        let Shared { config, disks, .. } = &*self.0;
        let kvm = File::options().read(true).write(true).open(&config.kvm_device);
        let kvm = kvm.map_err(|source| Error::NoKvm { path: config.kvm_device.clone(), source })?;
        let counts = Disks { scratch_layers: scratch.len(), prepared_layers: prepared.len() };
        let image = image.map_or_else(|| disks.empty_file(), open)?;
        let first = [kvm, image, disks.writes_file(shape.disk_in_memory)?];
        Ok((counts, first.into_iter().chain(scratch).chain(prepared).collect()))
    }

    async fn launch(&self, shape: Shape) -> Result<Vmm, Error> {
        let Shared { cgroups, launcher, launched, .. } = &*self.0;
        let uid = FIRST_UID + launched.fetch_add(1, Ordering::Relaxed) % UID_COUNT;
        launcher.launch(uid, cgroups.create(&format!("vm-{uid}"), shape)?).await
    }
}

fn open(path: &Path) -> Result<File, Error> {
    File::open(path).map_err(|source| Error::File { path: path.into(), source })
}

fn has_hardware_virtualization() -> bool {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpus.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
}
