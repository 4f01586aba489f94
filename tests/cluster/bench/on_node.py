"""Runs sandboxrun-bench on the node, as root, in a cgroup of its own."""

import json
import shlex
import subprocess
from pathlib import PurePosixPath

from cluster import pandas_image, programs, registry, samples
from cluster.bench.report import Report
from cluster.commands import ClusterError, run
from cluster.node import Node
from cluster.paths import SCRIPTS, TOOLS


def measure(node: Node, rounds: int, parts: str | None) -> Report:
    pandas_image.publish()
    programs.install_bench(node)
    programs.install_runtimes(node)
    folder = node.root / "bench"
    figures, python_root = folder / "figures.json", folder / "python"
    command = [
        *(programs.BENCH, "run", "--vmm", programs.VMM, "--guest-dir", node.guest_dir),
        *("--state-dir", folder / "state", "--registry", registry.address()),
        *("--python-root", python_root, "--rounds", rounds, "--json", figures),
        *(["--parts", parts] if parts else []),
        *(["--emulated"] if node.emulated else []),
    ]
    prepare = f"mkdir -p {folder}/state; PATH={node.bin_dir}:$PATH"
    if not node.emulated:
        # The emulated host has QEMU on its disk, and the module loaded.
        run([SCRIPTS / "install-tools", "qemu"])
        prepare += f"; PATH={shlex.quote(str(TOOLS))}:$PATH; modprobe vhost_vsock"
    script = f"{prepare}; {node.in_cgroup('bench', list(map(str, command)))}"
    try:
        _unpack_python(node, python_root)
        print("Measuring on the node")
        # Its table is left out: the whole report is printed at the end.
        null = subprocess.DEVNULL
        if subprocess.run(node.argv(script), stdin=null, stdout=null).returncode != 0:
            raise ClusterError("the benchmark failed on the node")
        return Report(json.loads(node.shell(f"cat {figures}").stdout))
    finally:
        node.remove_cgroup("bench")
        node.shell(f"rm -rf {folder}")


def _unpack_python(node: Node, root: PurePosixPath) -> None:
    """For runc and runsc. Whiteouts stay as files, which does no harm to `print(1)`."""
    archive = root.with_name("layer.tar.gz")
    for layer in samples.layers(samples.PYTHON):
        node.copy(layer, archive)
        node.shell(f"mkdir -p {root} && tar -xzf {archive} -C {root}", timeout=600)
