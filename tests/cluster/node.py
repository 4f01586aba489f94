"""The machine that runs VMs, behind one interface: a root shell."""

import os
import shlex
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path, PurePosixPath

from cluster.commands import ClusterError, run
from cluster.paths import CHECKOUT_ID, STATE, TOOLS

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Node(ABC):
    emulated: bool
    name = "local"
    # All that we put on the node is under `root`.
    root = PurePosixPath(f"/var/lib/sandboxrun-{CHECKOUT_ID}")
    bin_dir = root / "bin"
    guest_dir = root / "guest"
    state_dir = root / "state"

    @abstractmethod
    def argv(self, script: str) -> list[str]:
        """A command for this machine that runs a POSIX shell script on the node, as root."""

    @abstractmethod
    def start(self) -> None:
        """Does nothing if it is running already."""

    @abstractmethod
    def remove(self) -> None:
        """Ends all that we started on the node, and deletes all that we put there."""

    def shell(
        self, script: str, *, stdin: str = "", check: bool = True, timeout: float = 120
    ) -> subprocess.CompletedProcess[str]:
        return run(self.argv(script), stdin=stdin, check=check, timeout=timeout)

    def write(self, path: PurePosixPath | str, text: str, mode: int = 0o600) -> None:
        self.shell(_receive(PurePosixPath(path), mode), stdin=text)

    def copy(self, source: Path, path: PurePosixPath | str) -> None:
        """Replaces the file in one step, so a program that is running can be replaced too."""
        script = _receive(PurePosixPath(path), 0o755 if os.access(source, os.X_OK) else 0o644)
        with source.open("rb") as file:
            if subprocess.run(self.argv(script), stdin=file).returncode != 0:
                raise ClusterError(f"cannot copy {source} to {path} on the node")

    def in_cgroup(self, name: str, argv: list[str]) -> str:
        """A script that becomes `argv`, alone in a new cgroup, as in a container."""
        return "exec " + shlex.join([f"{self.bin_dir}/cgroup", "run", self._cgroup(name), *argv])

    def cgroup_dirs(self, name: str) -> list[str]:
        """The folders of a cgroup that `in_cgroup` made: one, or one for each v1 hierarchy."""
        return self.shell(f"{self.bin_dir}/cgroup list {self._cgroup(name)}").stdout.split()

    def remove_cgroup(self, name: str) -> None:
        self.shell(f"{self.bin_dir}/cgroup remove {self._cgroup(name)}")

    def _cgroup(self, name: str) -> str:
        return f"sandboxrun-{CHECKOUT_ID}-{name}"


class NativeNode(Node):
    """This machine."""

    emulated = False
    marker = STATE / "native-node"

    def argv(self, script: str) -> list[str]:
        sudo = [] if os.geteuid() == 0 else ["sudo"]
        return [*sudo, "env", "-i", f"PATH={SYSTEM_PATH}:{TOOLS}", "sh", "-c", script]

    def start(self) -> None:
        self.marker.touch()

    def remove(self) -> None:
        if Path(self.bin_dir / "cgroup").exists():
            self.remove_cgroup("agent")
            self.remove_cgroup("bench")
        self.shell(f"rm -rf {self.root}")
        self.marker.unlink(missing_ok=True)


def _receive(path: PurePosixPath, mode: int) -> str:
    folder, partial, final = (shlex.quote(str(p)) for p in (path.parent, f"{path}.partial", path))
    return (
        f"mkdir -p -m 755 {folder} && umask 77 && cat >{partial}"
        f" && chmod {mode:o} {partial} && mv {partial} {final}"
    )
