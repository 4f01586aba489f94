"""`make bench`: runs the benchmark on the node, and brings its figures back."""

import shlex
import subprocess

from cluster import lifecycle, node_choice, programs, registry
from cluster.commands import ClusterError, run
from cluster.paths import LOCAL, SCRIPTS, TOOLS


def main(arguments: list[str]) -> None:
    """Leaves the cluster up if it was, and nothing running otherwise."""
    was_up = node_choice.existing()
    lifecycle.create_state()
    try:
        _measure(arguments)
    finally:
        if not was_up:
            lifecycle.down()


def _measure(arguments: list[str]) -> None:
    node = node_choice.start()
    lifecycle.start_registry()
    programs.install_bench(node)
    folder = node.root / "bench"
    command = [
        *(programs.BENCH, "run", "--vmm", programs.VMM, "--guest-dir", node.guest_dir),
        *("--state-dir", folder, "--registry", registry.address(), "--json", folder / "bench.json"),
        *(["--emulated"] if node.emulated else []),
        *arguments,
    ]
    prepare = f"mkdir -p {folder}"
    if not node.emulated:
        # The benchmark compares with QEMU's microvm, which the emulated host has on its disk.
        run([SCRIPTS / "install-tools", "qemu"])
        prepare += f"; PATH={shlex.quote(str(TOOLS))}:$PATH; modprobe vhost_vsock"
    script = f"{prepare}; {node.in_cgroup('bench', list(map(str, command)))}"
    try:
        if subprocess.run(node.argv(script), stdin=subprocess.DEVNULL).returncode != 0:
            raise ClusterError("the benchmark failed")
        (LOCAL / "bench.json").write_text(node.shell(f"cat {folder}/bench.json").stdout)
    finally:
        node.remove_cgroup("bench")
        node.shell(f"rm -rf {folder}")
    print("The figures are in .local/bench.json")
