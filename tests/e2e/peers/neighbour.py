"""A private network of a test's own: a network namespace on the node, behind a veth pair.

A guest keeps 127.0.0.0/8 to itself, so this is what it dials by address. It has two addresses, one
for a policy to name and one that must stay out of reach, and also listens on the node's 127.0.0.2.
Each serves HTTP on ports 80, 443 and `port`: `/bytes?count=N` is N zeros, at the kernel's speed,
and any other path is `neighbour`.
"""

import json
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from cluster.commands import ClusterError
from cluster.node import Node


class Neighbour:
    def __init__(self, questions: IO[str], answers: IO[str]) -> None:
        self._questions, self._answers = questions, answers
        if not (line := answers.readline()):
            raise ClusterError("cannot make a network namespace on the node")
        about = json.loads(line)
        self.permitted: str = about["permitted"]
        self.forbidden: str = about["forbidden"]
        self.loopback: str = about["loopback"]
        self.port: int = about["port"]

    def arrivals(self) -> list[tuple[str, str, int]]:
        """Each connection, datagram and ping so far: tcp, udp or icmp, the address and the port."""
        print(file=self._questions, flush=True)
        return [(kind, to, port) for kind, to, port in json.loads(self._answers.readline())]

    def trespasses(self) -> list[tuple[str, str, int]]:
        return [arrival for arrival in self.arrivals() if arrival[:2] != ("tcp", self.permitted)]


@contextmanager
def neighbour(node: Node, port: int = 0) -> Iterator[Neighbour]:
    """The namespace and its link go with the process, which ends with its input."""
    source = Path(__file__).with_name("neighbour_on_node.py").read_text()
    argv = node.argv(f"exec python3 -I -c {shlex.quote(source)} {port}")
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdin and process.stdout
        yield Neighbour(process.stdin, process.stdout)
