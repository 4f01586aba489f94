"""This machine as the node."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from cluster.commands import ClusterError
from cluster.node import SYSTEM_PATH, Node
from cluster.paths import STATE

_ROOT_SHELL = [sys.executable, "-I", "-S", str(Path(__file__).with_name("root_shell.py"))]


class NativeNode(Node):
    emulated = False
    folder = STATE / "native-node"
    _socket = folder / "root-shell"

    def argv(self, script: str) -> list[str]:
        script = f"export PATH={SYSTEM_PATH}; {script}"
        if os.geteuid() == 0:
            return ["env", "-i", "sh", "-c", script]
        return [*_ROOT_SHELL, "run", str(self._socket), script]

    def start(self) -> None:
        self.folder.mkdir(exist_ok=True)
        if self.shell("true", check=False).returncode == 0:
            return
        self._socket.unlink(missing_ok=True)
        print("Using sudo: KVM and cgroups need root")
        serve = ["sudo", *_ROOT_SHELL, "serve", str(self._socket), str(os.geteuid())]
        if subprocess.run(serve).returncode != 0:
            shutil.rmtree(self.folder)
            raise ClusterError("sudo failed. SANDBOXRUN_DEV_NODE=emulated needs no root.")

    def expose(self, port: int) -> None:
        pass

    def remove(self) -> None:
        self.start()
        if self.shell(f"test -x {self.bin_dir}/cgroup", check=False).returncode == 0:
            self.remove_cgroup("agent")
            self.remove_cgroup("bench")
        self.shell(f"rm -rf {self.root}")
        shutil.rmtree(self.folder)
