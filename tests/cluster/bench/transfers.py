"""The agent's memory while a run downloads a large file, and while it hands one over."""

from collections.abc import Callable
from functools import partial

from cluster.api import Api, Json
from cluster.bench.report import Report
from cluster.commands import ClusterError
from cluster.workloads import Agent
from harness import Namespace, shell
from peers.neighbour import neighbour

# The small transfer is large enough to fill every buffer on the way.
SMALL_MIB, LARGE_MIB = 128, 1024
FLAT_MIB = 8
LIMITS = {"timeout": "30m", "disk": "2Gi"}
PATIENCE = 3600


def measure(report: Report, agent: Agent) -> None:
    namespace = Namespace(Api())
    try:
        with neighbour(agent.node) as server:
            namespace.policy({"allowedPrivateCidrs": [f"{server.permitted}/32"]})
            _compare(report, agent, "download", partial(_download, namespace, server.permitted))
        _compare(report, agent, "output", partial(_output, namespace))
    finally:
        namespace.remove()


def _compare(report: Report, agent: Agent, name: str, transfer: Callable[[int], None]) -> None:
    print(f"Watching the agent's memory during a large {name}")
    process, peaks = f"/proc/{agent.pid()}", []
    for mib in (SMALL_MIB, LARGE_MIB):
        # Resets the peak to the present size.
        agent.node.shell(f"echo 5 > {process}/clear_refs")
        transfer(mib)
        peaks.append(int(agent.node.shell(f"grep VmHWM {process}/status").stdout.split()[1]) / 1024)
        report.record(f"cluster {name} of {mib} MiB: the agent's peak memory, MiB", peaks[-1])
    growth = f"cluster {name}: the agent's growth from {SMALL_MIB} to {LARGE_MIB} MiB, MiB"
    report.target(growth, peaks[1] - peaks[0], FLAT_MIB)


def _download(namespace: Namespace, address: str, mib: int) -> None:
    script = f"wget -q -O /dev/null 'http://{address}/bytes?count={mib << 20}'"
    network = {"egress": [{"cidr": f"{address}/32"}]}
    status = namespace.run(shell(script, network=network, limits=LIMITS), PATIENCE)
    _check(status, sum(e["bytesReceived"] for e in status.get("egress", [])) > mib << 20)


def _output(namespace: Namespace, mib: int) -> None:
    script = f"dd if=/dev/zero of=/out/large bs=1M count={mib}"
    status = namespace.run(shell(script, limits=LIMITS), PATIENCE)
    stored = [output["size"] for output in status.get("outputs", []) if "url" in output]
    _check(status, stored == [mib << 20])


def _check(status: Json, whole: bool) -> None:
    if status["phase"] != "Succeeded" or not whole:
        raise ClusterError(f"a run did not move its file: {status}")
