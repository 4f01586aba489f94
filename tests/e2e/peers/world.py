"""The servers, an agent that resolves and trusts them, and a namespace that may reach them."""

import json
import secrets
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from string import Template

from cluster import node_choice
from cluster.api import Api, Json
from harness import Namespace, python
from harness.processes import Process
from peers.authority import Authority
from peers.dns import ZONE, Dns
from peers.neighbour import neighbour
from peers.serving import ADDRESS, running
from peers.tcp import Tcp
from peers.web import Web

LIMITS = {"timeout": "5m"}
# A run's fields, for a probe that talks to the host's proxy itself.
ON_VSOCK = {"env": [{"name": "PROBE_VSOCK", "value": "1"}]}
_HERE = Path(__file__).parent


def host(label: str) -> str:
    return f"{label}.{ZONE}"


class World:
    def __init__(self, stack: ExitStack, api: Api, agent: Process, folder: Path) -> None:
        self.agent = agent
        self.node = node = node_choice.current()
        self.authority = Authority(folder, "peers")
        self.dns = stack.enter_context(running(Dns()))
        self.tcp = stack.enter_context(running(Tcp()))
        self.http = stack.enter_context(running(Web()))
        self.https = stack.enter_context(running(Web(self.authority.server_context(host("*")))))
        # With the same port, a name can move from the one to the other under one URL.
        self.neighbour = stack.enter_context(neighbour(node, self.http.port))
        self.namespace = Namespace(api)
        self._started = float(node.shell("date +%s").stdout)
        # Last in, so that no run outlasts the servers.
        stack.callback(self.namespace.remove)
        private = [f"{ADDRESS}/32", f"{self.neighbour.permitted}/32"]
        self.namespace.policy({"allowedPrivateCidrs": private})

    def rule(self, label: str, **fields: object) -> Json:
        """Allows the name, on the ports of the servers."""
        ports = [self.http.port, self.https.port, self.tcp.port]
        return {"host": host(label), "ports": ports, **fields}

    def new_secret(self, name: str) -> str:
        """Creates a Secret with the key `token`, and returns its value."""
        value = secrets.token_hex(16)
        self.namespace.secret(name, {"token": value})
        return value

    def fill(self, text: str) -> str:
        """Puts the servers' ports and the neighbour's addresses in place of $http and the like."""
        return Template(text).safe_substitute(
            http=self.http.port,
            https=self.https.port,
            tcp=self.tcp.port,
            permitted=self.neighbour.permitted,
            forbidden=self.neighbour.forbidden,
            loopback=self.neighbour.loopback,
        )

    def probe(self, calls: Mapping[str, str], rules: list[Json] | None, **fields: object) -> Json:
        """The spec of a run that makes these calls to peers/probe.py, and prints the results."""
        script = (_HERE / "probe.py").read_text() + self.fill(f"report({dict(calls)!r})\n")
        network = {} if rules is None else {"network": {"egress": rules}}
        return python(script, **{"limits": LIMITS, **network, **fields})

    def find(self, words: list[str], pids: list[int]) -> dict[str, list[str]]:
        """Where each word is: in these processes' memory and files, or in the agent's state.

        Files from before this world began are left out.
        """
        job = {"words": words, "pids": pids, "folder": str(self.node.state_dir)}
        program = shlex.quote((_HERE / "search_on_node.py").read_text())
        stdin = json.dumps({**job, "since": self._started})
        search = self.node.shell(f"python3 -I -c {program}", stdin=stdin, timeout=600)
        return dict(json.loads(search.stdout))

    def agent_flags(self) -> dict[str, str]:
        roots = self.node.root / "peers-roots.pem"
        self.node.copy(self.authority.certificate, roots)
        return {"--dns-server": f"{ADDRESS}:{self.dns.port}", "--trusted-roots-file": str(roots)}


@contextmanager
def started(api: Api, agent: Process, folder: Path) -> Iterator[World]:
    """Putting the agent back is left to the fixture that gave it."""
    with ExitStack() as stack:
        world = World(stack, api, agent, folder)
        agent.restart(world.agent_flags())
        yield world


def bearer(secret: str) -> list[Json]:
    """A rule's `headers`, for a Secret from `new_secret`."""
    source = {"name": secret, "key": "token"}
    return [{"name": "Authorization", "prefix": "Bearer ", "secretKeyRef": source}]


def results(status: Json) -> Json:
    """What a probe printed."""
    assert status["reason"] == "Completed", status
    return dict(json.loads(status["stdout"]))


def entries(status: Json, name: str, *, allowed: bool) -> list[Json]:
    """A host's entries in `status.egress`."""
    return [e for e in status.get("egress", []) if (e["host"], e["allowed"]) == (name, allowed)]
