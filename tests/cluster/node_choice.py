"""Decides which machine is the node: this one if a guest boots on its KVM."""

import os
from pathlib import Path

from cluster import programs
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


def start() -> Node:
    """Starts the node. The first choice holds until `make down`."""
    node = existing() or _choose()
    if node.emulated:
        print("The node is an emulated host, with real KVM on an emulated CPU: expect slow runs.")
    node.start()
    return node


def _choose() -> Node:
    wanted = os.environ.get("SANDBOXRUN_DEV_NODE")
    if wanted not in (None, "", "emulated", "native"):
        raise ClusterError(f"SANDBOXRUN_DEV_NODE is '{wanted}': use 'emulated' or 'native'")
    if wanted == "emulated":
        return EmulatedNode()
    if problem := _native_problem():
        if wanted == "native":
            raise ClusterError(f"this machine cannot boot a guest: {problem}")
        print(f"This machine cannot boot a guest: {problem}")
        return EmulatedNode()
    return NativeNode()


def _native_problem() -> str | None:
    if not Path("/dev/kvm").exists():
        return "it has no /dev/kvm"
    node = NativeNode()
    node.start()
    try:
        programs.install_bench(node)
        argv = [programs.BENCH, "probe", "--vmm", programs.VMM, "--guest-dir", node.guest_dir]
        probe = node.shell(node.in_cgroup("bench", list(map(str, argv))), check=False)
    finally:
        node.remove()
    return None if probe.returncode == 0 else " ".join(f"{probe.stdout} {probe.stderr}".split())
