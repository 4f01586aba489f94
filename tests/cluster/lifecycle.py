"""Bringing the cluster up, and taking it down."""

import json
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from signal import Signals

from cluster import chart, control_plane, kubelet, node_choice, programs, registry, samples
from cluster.api import Api
from cluster.node import Node
from cluster.paths import COMMANDS, ENV_FILE, KUBECONFIG, LOCAL, STATE
from cluster.workloads import Agent, Controller, Overrides, Workload

AGENT_LEASE = (
    f"/apis/coordination.k8s.io/v1/namespaces/{chart.NAMESPACE}/leases/sandboxrun-node-{Node.name}"
)


def create_state() -> None:
    LOCAL.mkdir(exist_ok=True)
    # It holds keys that are as good as root on the node.
    STATE.mkdir(mode=0o700, exist_ok=True)


def start_registry() -> None:
    registry.start()
    samples.publish()


def up() -> None:
    """Starts whatever is not running, and rolls out whatever has changed."""
    create_state()
    with ThreadPoolExecutor() as pool:
        steps = [pool.submit(_start_control_plane), pool.submit(start_registry)]
        node = node_choice.start()
        for step in steps:
            step.result()
    roll_out(node)
    _write_env()
    print("The cluster is up. `. .local/env` points this shell at it, and `make down` ends it.")


def roll_out(node: Node) -> None:
    """Restarts the controller and the agent if their programs have changed."""
    programs.install_commands()
    controller, agent = Controller(), Agent(node)
    changed = {controller: programs.install_controller(), agent: programs.install_agent(node)}
    for workload in changed:
        with workload.overrides() as overrides:
            left_by_a_test = overrides != Overrides()
        if changed[workload] or left_by_a_test:
            workload.stop(Signals.SIGKILL if left_by_a_test else Signals.SIGTERM)
        workload.set_overrides(Overrides())
    kubelet.start()
    wait_until_usable(controller, agent)


def wait_until_usable(controller: Workload, agent: Workload) -> None:
    """Waits until a run could start."""
    api = Api()
    for workload in (controller, agent):
        workload.daemon.wait_until(workload.is_available, may_be_down=True)

    def takes_runs() -> bool:
        node, lease = api.find(kubelet.NODE), api.find(AGENT_LEASE)
        if not (node and lease):
            return False
        report = json.loads(lease["metadata"]["annotations"]["sandboxrun.dev/report"])
        taints = [taint["key"] for taint in node["spec"].get("taints", [])]
        return (
            "problem" not in report
            and node["metadata"]["labels"].get("sandboxrun.dev/kvm") == "true"
            and "node.kubernetes.io/not-ready" not in taints
        )

    agent.daemon.wait_until(takes_runs, may_be_down=True)


def down() -> None:
    if STATE.exists():
        kubelet.DAEMON.kill()
        Controller().daemon.kill()
        registry.DAEMON.kill()
        control_plane.remove()
        if node := node_choice.existing():
            node.remove()
            Agent(node).daemon.kill()
        shutil.rmtree(STATE)
    ENV_FILE.unlink(missing_ok=True)


def _start_control_plane() -> None:
    control_plane.start()
    chart.install()


def _write_env() -> None:
    ENV_FILE.write_text(
        f"export KUBECONFIG={shlex.quote(str(KUBECONFIG))}\n"
        f'export PATH={shlex.quote(str(COMMANDS))}:"$PATH"\n'
        f"export SANDBOXRUN_REGISTRY={registry.address()}\n"
    )
