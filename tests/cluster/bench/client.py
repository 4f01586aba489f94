"""A user who creates runs and times them, on connections that are open beforehand."""

import itertools
import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from cluster.api import Api, Json
from cluster.commands import ClusterError

GROUP = "sandboxrun.dev/v1alpha1"


@dataclass
class Trace:
    """When a run was sent, and when each of its statuses was seen, in milliseconds."""

    sent: float
    created: float
    statuses: list[tuple[float, Json]] = field(default_factory=list)

    @property
    def bind(self) -> tuple[float, Json]:
        return next(seen for seen in self.statuses if "nodeName" in seen[1])

    @property
    def final(self) -> tuple[float, Json]:
        return self.statuses[-1]


class Client:
    def __init__(self, api: Api, namespace: str) -> None:
        self.path = f"/apis/{GROUP}/namespaces/{namespace}/sandboxruns"
        self._api = api
        self._numbers = itertools.count(1)

    def run(self, spec: Json, count: int = 1, patience: int = 1800) -> list[Trace]:
        """Creates `count` runs back to back, and follows them all to their final status."""
        traces: dict[str, Trace] = {}
        with closing(self._api.connection()) as writer, self._watch(patience) as events:
            writer.connect()
            for _ in range(count):
                name = f"run-{next(self._numbers)}"
                run = {"apiVersion": GROUP, "kind": "SandboxRun", "metadata": {"name": name}}
                body = json.dumps({**run, "spec": spec}).encode()
                sent = _now()
                writer.request("POST", self.path, body, {"Content-Type": "application/json"})
                response = writer.getresponse()
                answer = response.read()
                if response.status != 201:
                    raise ClusterError(f"a run was refused: {answer.decode()}")
                traces[name] = Trace(sent, created=_now())
            unfinished = set(traces)
            for event in events:
                seen, name = _now(), event["object"]["metadata"]["name"]
                if name in unfinished and (status := event["object"].get("status")):
                    traces[name].statuses.append((seen, status))
                    if status["phase"] in ("Succeeded", "Failed"):
                        unfinished.remove(name)
                if not unfinished:
                    return list(traces.values())
        raise ClusterError(f"{len(unfinished)} of {count} runs did not finish in {patience} s")

    def delete_runs(self) -> None:
        self._api.delete(self.path)

    @contextmanager
    def _watch(self, patience: int) -> Iterator[Iterator[Json]]:
        version = self._api.get(self.path, limit="1")["metadata"]["resourceVersion"]
        with self._api.open_watch(self.path, patience, resourceVersion=version) as events:
            yield events


def _now() -> float:
    return time.perf_counter() * 1000
