"""Root file systems made of unpacked Debian packages.

The packages' install scripts never run, so the few things they would do are done here.
"""

import os
import shutil
from pathlib import Path

from cluster.commands import run
from cluster.paths import SCRIPTS

_PATH = ["usr/sbin", "usr/bin", "sbin", "bin"]
_SYSTEM_FILES = {
    "etc/passwd": "root:x:0:0:root:/root:/bin/sh\n"
    "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/hosts": "127.0.0.1 localhost\n",
}


def unpack(packages: list[str], root: Path) -> None:
    """Unpacks the packages and all they depend on, without their documentation."""
    run([SCRIPTS / "fetch-debian-package", "--with-dependencies", *packages, root])
    for folder in ("doc", "info", "lintian", "locale", "man"):
        shutil.rmtree(root / "usr/share" / folder, ignore_errors=True)


def link_busybox(root: Path) -> None:
    """Gives each of busybox's commands a name in /bin, unless a package provides it."""
    for command in run([root / "bin/busybox", "--list"]).stdout.split():
        if not any(os.path.lexists(root / folder / command) for folder in _PATH):
            (root / "bin" / command).symlink_to("busybox")
    # Scripts that start with `#!/usr/bin/env` need it there.
    if not (env := root / "usr/bin/env").exists():
        env.parent.mkdir(parents=True, exist_ok=True)
        env.symlink_to("../../bin/busybox")


def add_system_files(root: Path) -> None:
    for folder in ("dev", "etc", "home", "proc", "root", "run", "sys", "tmp", "var/tmp"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for folder, mode in {"root": 0o700, "tmp": 0o1777, "var/tmp": 0o1777}.items():
        (root / folder).chmod(mode)
    for name, text in _SYSTEM_FILES.items():
        (root / name).write_text(text)


def compile_python(root: Path) -> None:
    """Compiles the standard library with the tree's own Python, which may not be the machine's."""
    libraries = root / "lib/x86_64-linux-gnu"
    run(
        [
            libraries / "ld-linux-x86-64.so.2",
            *("--library-path", f"{libraries}:{root}/usr/lib/x86_64-linux-gnu"),
            *(root / "usr/bin/python3.11", "-B", "-S", "-m", "compileall", "-q"),
            # Valid whatever becomes of the sources' modification times.
            *("--invalidation-mode", "unchecked-hash"),
            *("-s", root, "-p", "/", "-x", "sitecustomize", root / "usr/lib/python3.11"),
        ],
        env={"PYTHONHOME": str(root / "usr")},
    )
