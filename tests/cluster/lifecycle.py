"""Bringing the cluster up, and taking it down."""

import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

from cluster import chart, control_plane, kubelet, node_choice, programs, registry, samples
from cluster.node import Node
from cluster.paths import COMMANDS, ENV_FILE, KUBECONFIG, LOCAL, STATE
from cluster.workloads import Agent, Controller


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
    controller.reset(restart=programs.install_controller())
    agent.reset(restart=programs.install_agent(node))
    kubelet.start()
    controller.wait_until_usable()
    agent.wait_until_usable()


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
