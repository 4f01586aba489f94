"""Decides which machine is the node: this one if a guest boots on its KVM."""

import os
from pathlib import Path

from cluster import emulated, programs
from cluster.commands import ClusterError
from cluster.emulated import EmulatedNode
from cluster.native import NativeNode
from cluster.node import Node


def existing() -> Node | None:
    return next((node for node in (EmulatedNode(), NativeNode()) if node.folder.exists()), None)


def current() -> Node:
    if node := existing():
        return node
    raise ClusterError("the local cluster is not up: run `make up`")


def fetch() -> None:
    """Makes an emulated host ready early, unless a guest is likely to boot here."""
    wanted = os.environ.get("SANDBOXRUN_DEV_NODE")
    has_virtualization = {"vmx", "svm"}.intersection(Path("/proc/cpuinfo").read_text().split())
    if wanted == "emulated" or not (wanted or has_virtualization):
        emulated.fetch()


def start() -> Node:
    """Starts the node. The first choice holds until `make down`."""
    node, reason = existing(), "as before"
    if not node:
        reason = _reason_to_emulate()
        node = EmulatedNode() if reason else NativeNode()
    if node.emulated:
        print(f"The node is an emulated host, with real but slow KVM ({reason}).")
    node.start()
    return node


def _reason_to_emulate() -> str:
    wanted = os.environ.get("SANDBOXRUN_DEV_NODE")
    if wanted not in (None, "", "emulated", "native"):
        raise ClusterError(f"SANDBOXRUN_DEV_NODE is '{wanted}': use 'emulated' or 'native'")
    if wanted == "emulated":
        return "as SANDBOXRUN_DEV_NODE asks"
    problem = _native_problem()
    if problem and wanted == "native":
        raise ClusterError(f"this machine cannot be the node: {problem}")
    return problem and f"on this machine, {problem}"


def _native_problem() -> str:
    if not Path("/dev/kvm").exists():
        return "there is no /dev/kvm"
    node = NativeNode()
    node.start()
    try:
        programs.install_bench(node)
        argv = [programs.BENCH, "probe", "--vmm", programs.VMM, "--guest-dir", node.guest_dir]
        probe = node.shell(node.in_cgroup("bench", list(map(str, argv))), check=False)
    finally:
        node.remove()
    if probe.returncode == 0:
        return ""
    message = " ".join(f"{probe.stdout} {probe.stderr}".split()).removeprefix("Error: ")
    return message or f"the probe exited with {probe.returncode}"
