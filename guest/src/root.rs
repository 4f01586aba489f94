//! The root file system: the scratch disk over the image, with what a container has mounted on it.

use std::fs::{self, DirBuilder, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, symlink};

use nix::mount::MsFlags;
use nix::sys::stat::{Mode, umask};
use sandboxrun_protocol::files::{INPUT_DIR, OUTPUT_DIR};
use sandboxrun_protocol::guest::SCRIPT_DIR;

use crate::error::{Context, Result};
use crate::machine::HOSTNAME;
use crate::network::NAME_SERVER;

const IMAGE_DEVICE: &str = "/dev/vda";
const SCRATCH_DEVICE: &str = "/dev/vdb";
const PREPARED_DEVICE: &str = "/dev/vdc";
/// Beside the overlay, so that no template keeps them.
const INPUTS: &str = "/scratch/in";
/// No background work and no checks: the disk is our own, and short-lived.
const UNTENDED: &str = "noinit_itable,no_prefetch_block_bitmaps,noblock_validity";

pub const INERT: MsFlags = MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV).union(MsFlags::MS_NOEXEC);

/// Mounts a file system that has no device.
pub fn mount(kind: &str, target: &str, flags: MsFlags, options: &str) -> Result<()> {
    mount_device(kind, kind, target, flags, options)
}

fn mount_device(
    device: &str,
    kind: &str,
    target: &str,
    flags: MsFlags,
    options: &str,
) -> Result<()> {
    nix::mount::mount(Some(device), target, Some(kind), flags, Some(options))
        .to(format_args!("mount {kind} on {target}"))
}

/// Binds, moves or remounts, as the flags say.
pub fn graft(source: &str, target: &str, flags: MsFlags) -> Result<()> {
    nix::mount::mount(Some(source), target, None::<&str>, flags, None::<&str>)
        .to(format_args!("mount {source} on {target}"))
}

fn folder(path: &str, mode: u32) -> Result<()> {
    DirBuilder::new().mode(mode).create(path).to(format_args!("create {path}"))
}

/// All that needs no image, so that a snapshot can hold it. Gives the one way to write to /in.
pub fn lay_groundwork() -> Result<OwnedFd> {
    umask(Mode::empty());
    for path in ["/image", "/prepared", "/scratch", "/next", "/proc", "/sys", SCRIPT_DIR, INPUT_DIR]
    {
        folder(path, 0o755)?;
    }
    mount_device(SCRATCH_DEVICE, "ext4", "/scratch", MsFlags::MS_NOATIME, UNTENDED)?;
    folder("/scratch/upper", 0o755)?;
    folder("/scratch/work", 0o700)?;
    folder(INPUTS, 0o755)?;
    graft(INPUTS, INPUT_DIR, MsFlags::MS_BIND)?;
    graft(INPUT_DIR, INPUT_DIR, MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY)?;
    write_fixtures()?;
    mount_kernel_filesystems()?;
    File::open(INPUTS).map(OwnedFd::from).to("open the folder for inputs")
}

/// A prepared disk is the scratch disk of an earlier guest: its upper layer is now a lower one.
pub fn assemble(prepared: bool) -> Result<()> {
    mount_device(IMAGE_DEVICE, "erofs", "/image", MsFlags::MS_RDONLY, "")?;
    let mut lower = "/fixtures:/image";
    if prepared {
        mount_device(PREPARED_DEVICE, "ext4", "/prepared", MsFlags::MS_RDONLY, UNTENDED)?;
        lower = "/prepared/upper:/fixtures:/image";
    }
    let layers = format!(
        "lowerdir={lower},upperdir=/scratch/upper,workdir=/scratch/work,\
         xino=on,redirect_dir=on,uuid=null"
    );
    mount("overlay", "/next", MsFlags::MS_NOATIME, &layers)?;
    for path in ["/dev", "/proc", "/sys", SCRIPT_DIR, INPUT_DIR] {
        graft(path, &format!("/next{path}"), MsFlags::MS_MOVE)?;
    }
    nix::unistd::chdir("/next").to("enter the new root")?;
    graft(".", "/", MsFlags::MS_MOVE)?;
    nix::unistd::chroot(".").to("enter the new root")
}

/// A thin layer above the image with our mount points and files. As a layer it writes nothing to
/// the disk, and it replaces whatever the image has at those names, links included.
fn write_fixtures() -> Result<()> {
    for path in ["", "/dev", "/etc", "/proc", "/sys", SCRIPT_DIR, INPUT_DIR] {
        folder(&format!("/fixtures{path}"), 0o755)?;
    }
    folder("/fixtures/tmp", 0o1777)?;
    folder(&format!("/fixtures{OUTPUT_DIR}"), 0o1777)?;
    let hosts =
        format!("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n127.0.1.1\t{HOSTNAME}\n");
    // The stub loses no query, so a second try would only be recorded twice.
    let resolver = format!("nameserver {NAME_SERVER}\noptions timeout:30 attempts:1\n");
    let files =
        [("hosts", hosts), ("hostname", format!("{HOSTNAME}\n")), ("resolv.conf", resolver)];
    // From here on the mask is the one that programs inherit.
    umask(Mode::from_bits_truncate(0o022));
    for (name, text) in files {
        fs::write(format!("/fixtures/etc/{name}"), text).to(format_args!("write /etc/{name}"))?;
    }
    Ok(())
}

fn mount_kernel_filesystems() -> Result<()> {
    mount("proc", "/proc", INERT, "")?;
    mount("sysfs", "/sys", INERT, "")?;
    mount("cgroup2", crate::cgroup::ROOT, INERT, "")?;
    for path in ["/dev/pts", "/dev/shm", "/dev/mqueue"] {
        folder(path, 0o755)?;
    }
    let no_programs = MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC;
    mount("devpts", "/dev/pts", no_programs, "ptmxmode=0666,mode=0620,gid=5")?;
    // What it holds counts against the program's memory, so that is its bound.
    mount("tmpfs", "/dev/shm", MsFlags::MS_NOSUID | MsFlags::MS_NODEV, "mode=1777,size=100%")?;
    mount("tmpfs", SCRIPT_DIR, MsFlags::empty(), "mode=755")?;
    mount("mqueue", "/dev/mqueue", INERT, "")?;
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{name}"))
            .to(format_args!("link /dev/{name}"))?;
    }
    Ok(())
}
