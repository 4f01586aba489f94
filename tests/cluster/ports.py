"""Loopback ports, chosen once for each cluster so that checkouts do not collide."""

import json
import random
import socket

from cluster.files import locked, write_atomically
from cluster.paths import STATE

# An emulated host forwards 127.0.0.1 to this machine from here up, and keeps lower ports.
FIRST_FORWARDED = 20000
# Below Linux's ephemeral ports, so no outgoing connection takes one while its server restarts.
_SHARED = range(FIRST_FORWARDED, 32768)
_ON_NODE = range(9000, 10000)


def port(name: str, *, on_node: bool = False) -> int:
    """The port of the named server."""
    path = STATE / "ports.json"
    with locked(path):
        ports: dict[str, int] = json.loads(path.read_text()) if path.exists() else {}
        while name not in ports:
            candidate = random.choice(_ON_NODE if on_node else _SHARED)
            if candidate not in ports.values() and _is_free(candidate):
                ports[name] = candidate
                write_atomically(path, json.dumps(ports))
        return ports[name]


def address(name: str, *, on_node: bool = False) -> str:
    return f"127.0.0.1:{port(name, on_node=on_node)}"


def _is_free(candidate: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", candidate))
        except OSError:
            return False
    return True
