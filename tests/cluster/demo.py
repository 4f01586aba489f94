"""`make demo`: applies the first example and prints its result."""

import json
import shlex

from cluster.chart import kubectl
from cluster.commands import ClusterError
from cluster.paths import CHECKOUT

EXAMPLE = "manifests/examples/hello.yaml"


def main() -> None:
    # A run executes once, so showing it again takes a new one.
    _kubectl("delete", "--ignore-not-found", show=False)
    _kubectl("apply")
    _kubectl("wait", "--for=condition=Finished", "--timeout=15m")
    _kubectl("get")
    status = json.loads(_kubectl("get", "--output=json", show=False))["status"]
    print(f"\n{status.get('stdout', '')}{status.get('stderr', '')}", end="")
    if status["phase"] != "Succeeded":
        raise ClusterError(f"the run failed with {status['reason']}: {status.get('message')}")


def _kubectl(verb: str, *options: str, show: bool = True) -> str:
    if show:
        print(f"\n$ kubectl {shlex.join([verb, '-f', EXAMPLE, *options])}")
    output = kubectl(verb, "-f", str(CHECKOUT / EXAMPLE), *options).stdout
    if show:
        print(output, end="")
    return output
