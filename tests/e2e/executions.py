"""Programs that wait, and how often a run's program was started."""

from harness import Json, Namespace, shell
from harness.processes import Process

SLEEPER = shell("echo before; sleep 3000", limits={"timeout": "1h", "memory": "64Mi"})


def start_sleeper(namespace: Namespace, **fields: object) -> str:
    name = namespace.apply(SLEEPER | fields)
    namespace.wait(name, phase="Running")
    return name


def executions(agent: Process, run: Json) -> int:
    """A guest has no way to leave a mark outside, so this goes by the agent's log."""
    uid = run["metadata"]["uid"]
    return sum(uid in line and "starting the program" in line for line in agent.log().splitlines())
