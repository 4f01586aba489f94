"""The floor: what a run would cost if the controller, the agent and the VM took no time.

The two are stopped, and a `floor_leg` takes the place of each: where it runs, with its credentials,
writing the status that it wrote for a real run. The legs' own time is taken off.
"""

import json
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

from cluster import pki, ports
from cluster.api import Json
from cluster.bench.client import Client, Trace
from cluster.commands import ClusterError
from cluster.workloads import EXIT_SECONDS, Agent, Controller, Workload

_LEG = Path(__file__).with_name("floor_leg.py").read_text()
# Not for a warm cache alone: the first requests also pay for checking the tokens.
_WARM_UP_ROUNDS = 3


def measure(client: Client, agent: Agent, spec: Json, real: Trace, rounds: int) -> list[float]:
    """Milliseconds from create to final status, for each round."""
    controller = Controller()
    on_node = agent.node.argv(shlex.join(["exec", "python3", "-c", _LEG]))
    own_runs = {"fieldSelector": f"status.nodeName={agent.node.name}"}
    with (
        _replace(agent, on_node, client, own_runs, "Scheduled", real.final[1]) as finishing,
        _replace(
            controller, [sys.executable, "-c", _LEG], client, {}, None, real.bind[1]
        ) as binding,
    ):
        times = []
        for _ in range(_WARM_UP_ROUNDS + rounds):
            (trace,) = client.run(spec, patience=60)
            times.append(trace.final[0] - trace.sent - float(binding()) - float(finishing()))
        return times[_WARM_UP_ROUNDS:]


@contextmanager
def _replace(
    workload: Workload,
    argv: list[str],
    client: Client,
    query: dict[str, str],
    phase: str | None,
    status: Json,
) -> Iterator[Callable[[], str]]:
    """Gives a function that reads the leg's next line."""
    settings = {
        "port": ports.port("kube-apiserver"),
        "authority": pki.AUTHORITY.certificate.read_text(),
        "token": workload.api.pod_token(workload.pods()[-1]),
        "runs": client.path,
        "watch": f"{client.path}?{urlencode({'watch': 'true', 'resourceVersion': 0, **query})}",
        "phase": phase,
        "status": status,
    }
    workload.stop()
    try:
        workload.daemon.wait_for_exit(EXIT_SECONDS)
        pipe = subprocess.PIPE
        with subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True) as leg:
            assert leg.stdin
            print(json.dumps(settings), file=leg.stdin, flush=True)

            def next_line() -> str:
                if line := leg.stdout and leg.stdout.readline():
                    return line
                raise ClusterError(f"the stand-in for the {workload.name} has ended")

            next_line()
            yield next_line
    finally:
        # Else the real one would find runs that it never started.
        client.delete_runs()
        workload.reset()
