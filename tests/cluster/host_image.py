"""The emulated host's kernel and disk, made from Debian packages without root."""

import shutil
from pathlib import Path

from cluster import debian
from cluster.commands import run
from cluster.files import cached
from cluster.node import SYSTEM_PATH

INIT = Path(__file__).with_name("host") / "init"
DISK_SIZE = "64G"
PACKAGES = [
    "busybox-static",
    "dash",
    "e2fsprogs",
    "kmod",
    "libseccomp2",
    "linux-perf",
    "nftables",
    "openssh-server",
    "python3",
    "qemu-system-x86/bookworm-backports",
    "strace",
]
KERNEL = "linux-image-6.12-cloud-amd64"


def build() -> Path:
    """Returns a folder that holds `vmlinuz` and `disk`."""
    return cached("emulated-host", Path(__file__).read_text() + INIT.read_text(), _fill)


def _fill(folder: Path) -> None:
    print("Building the emulated host's disk")
    root, kernel = folder / "root", folder / "kernel"
    debian.unpack(PACKAGES, root)
    debian.unpack([KERNEL], kernel)
    next(kernel.glob("boot/vmlinuz-*")).rename(folder / "vmlinuz")
    modules = next(kernel.glob("lib/modules/*"))
    (root / "lib/modules").mkdir(exist_ok=True)
    modules.rename(root / "lib/modules" / modules.name)
    run(["depmod", "-b", root, modules.name], env={"PATH": SYSTEM_PATH})

    debian.link_busybox(root)
    debian.add_system_files(root)
    debian.compile_python(root)
    shutil.copy(INIT, root / "init")
    run(
        [
            *("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-i", "65536"),
            *("-d", root, folder / "disk", DISK_SIZE),
        ],
        env={"PATH": SYSTEM_PATH},
    )
    shutil.rmtree(root)
    shutil.rmtree(kernel)
