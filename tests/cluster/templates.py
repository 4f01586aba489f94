"""The SandboxTemplates of one namespace, for tests and benchmarks."""

import itertools
from collections.abc import Callable

from cluster.api import Api, Json, holds
from cluster.commands import ClusterError

# It covers a pull, a `prepare` and a snapshot on a busy emulated host.
PATIENCE = 600.0


class Templates:
    def __init__(self, api: Api, namespace: str) -> None:
        self.path = f"/apis/sandboxrun.dev/v1alpha1/namespaces/{namespace}/sandboxtemplates"
        self._api = api
        self._numbers = itertools.count(1)

    def create(self, spec: Json, name: str | None = None) -> str:
        """Applies a template, waits until it is Ready with a full pool, and returns its name."""
        name = self.apply(spec, name)
        self.wait_ready(name)
        return name

    def apply(self, spec: Json, name: str | None = None) -> str:
        """Creates a template, or changes it, and returns its name. A refusal is an ApiError."""
        name = name or f"template-{next(self._numbers)}"
        manifest = {
            "apiVersion": "sandboxrun.dev/v1alpha1",
            "kind": "SandboxTemplate",
            "metadata": {"name": name},
            "spec": spec,
        }
        self._api.apply(f"{self.path}/{name}", manifest)
        return name

    def wait_ready(self, name: str, timeout: float = PATIENCE) -> Json:
        """Returns the status once the present spec is Ready and its pool is full.

        It fails at once if the template stalls.
        """

        def ready(template: Json) -> bool:
            status = template["status"]
            if holds(status, "Stalled"):
                raise ClusterError(f"the template {name} has stalled: {status}")
            size = template["spec"].get("pool", {}).get("size", 0)
            return holds(status, "Ready") and status.get("readyVMs", 0) >= size

        return self._wait(name, ready, timeout)

    def wait(self, name: str, until: Callable[[Json], object], timeout: float = PATIENCE) -> Json:
        """Returns the first status of the present spec that satisfies `until`."""
        return self._wait(name, lambda template: until(template["status"]), timeout)

    def get(self, name: str) -> Json:
        return self._api.get(f"{self.path}/{name}")

    def patch(self, name: str, spec: Json) -> Json:
        return self._api.patch(f"{self.path}/{name}", {"spec": spec})

    def delete(self, name: str) -> None:
        self._api.delete(f"{self.path}/{name}")

    def _wait(self, name: str, until: Callable[[Json], object], timeout: float) -> Json:
        status: Json = {}
        for event in self._api.watch(self.path, timeout, fieldSelector=f"metadata.name={name}"):
            template = event["object"]
            status = dict(template.get("status", {}))
            current = status.get("observedGeneration") == template["metadata"]["generation"]
            if current and until(template):
                return status
        raise ClusterError(f"gave up on the template {name} after {timeout:g} s: {status}")
