"""How connections behave: under load, at their bounds, over time, and behind another proxy."""

import hashlib
import json
import secrets

import pytest

from harness import BUSYBOX, python
from peers.authority import Authority
from peers.probe import MIB, UNBOUNDED
from peers.refusals import SPELLINGS
from peers.serving import ADDRESS, running
from peers.upstream import Upstream
from peers.web import Reply, Web
from peers.world import LIMITS, ON_VSOCK, bearer, host, results, started

pytestmark = pytest.mark.long

TCP = "('open.peers.test', $tcp)"


@pytest.fixture(scope="module")
def world(api, module_agent, tmp_path_factory):
    with started(api, module_agent, tmp_path_factory.mktemp("peers")) as world:
        yield world


def run(world, calls, rules=None, **fields):
    return world.namespace.run(world.probe(calls, rules or [world.rule("open")], **fields))


def test_a_hundred_connections_are_open_at_once(world):
    status = run(world, {"met": f"meet({TCP}, 100)"})
    assert results(status) == {"met": 100}
    assert [entry["connections"] for entry in status["egress"]] == [100]


def test_a_slow_reader_holds_back_the_writer_and_loses_nothing(world):
    calls = {
        "down": f"read_late({TCP}, 'down')",
        "up": f"write_early({TCP}, 'up')",
        "closed": f"speak_after_the_server_closed({TCP}, 'closed', 100_000)",
    }
    held = results(run(world, calls))
    assert held["closed"] is None, held
    assert all(isinstance(held[way], int) and held[way] < UNBOUNDED for way in ("down", "up")), held
    (upload,) = world.tcp.uploads.wait(lambda upload: upload.name == "closed")
    assert upload.size == 100_000


def test_what_is_sent_just_before_the_program_exits_arrives(world):
    script = f"""
        import os, socket
        stream = socket.create_connection({TCP})
        stream.recv(100)
        stream.sendall(b"digest last\\n" + bytes({2 * MIB}))
        os._exit(0)
    """
    network = {"egress": [world.rule("open")]}
    status = world.namespace.run(python(world.fill(script), limits=LIMITS, network=network))
    (upload,) = world.tcp.uploads.wait(lambda upload: upload.name == "last")
    assert (upload.size, upload.sha256) == (2 * MIB, hashlib.sha256(bytes(2 * MIB)).hexdigest())
    assert status["egress"][0]["bytesSent"] == 2 * MIB + len("digest last\n")


def test_connections_and_bytes_are_bounded(world):
    def bounded(call, **limit):
        calls = {"got": call, "then": "fetch('http://open.peers.test:$http/past-the-bound')"}
        return world.probe(calls, [world.rule("open")], limits={**LIMITS, **limit})

    specs = {
        "connections": bounded(f"count_connections({TCP}, 50)", connections=10),
        "networkBytes": bounded(f"drain({TCP}, 'bounded')", networkBytes="1Mi"),
    }
    statuses = world.namespace.run_all(specs)
    # Lookups count too.
    assert 3 <= results(statuses["connections"])["got"] < 10
    assert MIB // 2 < results(statuses["networkBytes"])["got"] <= MIB
    assert world.http.seen("past-the-bound") == []
    for limit, status in statuses.items():
        assert any(limit in entry.get("reason", "") for entry in status["egress"]), status["egress"]


def test_a_rotated_secret_is_used_by_a_run_that_is_under_way(world):
    old, new = world.new_secret("rotated"), secrets.token_hex(16)
    calls = {"calls": "repeat('https://api.peers.test:$https/rotated')"}
    world.https.answer("/rotated", "again")
    name = world.namespace.apply(world.probe(calls, [world.rule("api", headers=bearer("rotated"))]))
    assert world.https.wait_for("/rotated").headers["Authorization"] == f"Bearer {old}"
    # As `kubectl create secret --from-file` would store it.
    world.namespace.api.patch(
        f"{world.namespace.path}/secrets/rotated", {"stringData": {"token": f"{new}\n"}}
    )
    world.https.requests.wait(lambda request: request.headers["Authorization"] == f"Bearer {new}")
    world.https.answer("/rotated", "enough")
    assert results(world.namespace.wait(name)) == {"calls": "enough"}


def test_a_secret_goes_only_to_a_server_that_proves_its_name(world, tmp_path):
    token = world.new_secret("guarded")
    stranger = Authority(tmp_path, "stranger").server_context(host("*"))
    misnamed = world.authority.server_context(host("someone-else"))
    with running(Web(stranger)) as untrusted, running(Web(misnamed)) as wrong:
        servers = {"untrusted": untrusted, "misnamed": wrong}
        calls = {name: f"fetch({web.url(host(name))!r})" for name, web in servers.items()}
        rules = [
            world.rule(name, ports=[web.port], headers=bearer("guarded"))
            for name, web in servers.items()
        ]
        calls["plain"] = "fetch('http://plain.peers.test:$http/plain')"
        rules.append(world.rule("plain", headers=bearer("guarded"), allowPlainHttp=True))
        world.https.mount("/echo", echo)
        calls["echo"] = "fetch('https://api.peers.test:$https/echo')"
        rules.append(world.rule("api", headers=bearer("guarded")))
        status = run(world, calls, rules)
    seen = results(status)
    for name, web in servers.items():
        assert seen[name] in (502, "cut") and list(web.requests) == []
        (entry,) = (e for e in status["egress"] if e["host"] == host(name) and "reason" in e)
        assert "certificate" in entry["reason"]
    assert [r.headers["Authorization"] for r in world.http.seen("/plain")] == [f"Bearer {token}"]
    assert seen["echo"].startswith("Bearer *") and token not in json.dumps(status)


def echo(request):
    return Reply(request.headers["Authorization"].encode())


def test_no_spelling_of_a_private_address_is_dialled_under_the_widest_rules(world):
    calls = {address: f"dial({address!r}, $http)" for address in SPELLINGS}
    calls["named by the policy"] = "fetch('http://$permitted:$http/')"
    destinations = [{"host": "*"}, {"cidr": "127.0.0.0/8"}, {"cidr": world.fill("$permitted/31")}]
    rules = [{**destination, "ports": [world.http.port]} for destination in destinations]
    seen = results(run(world, calls, rules, **ON_VSOCK))
    assert seen.pop("named by the policy") == "neighbour"
    assert seen == {world.fill(address): "Denied" for address in SPELLINGS}
    assert world.neighbour.trespasses() == []


def test_the_cli_allows_a_host_on_the_default_ports(world):
    world.dns.point(host("near"), world.neighbour.permitted)
    script = "for port in 80 $http; do wget -qO- http://near.peers.test:$port/ || echo ' no'; done"
    arguments = ["--image", BUSYBOX, "--allow", "Near.peers.test", "--", "sh", "-c"]
    done = world.namespace.cli("run", *arguments, world.fill(script))
    assert done.stdout == "neighbour no\n", done.stderr
    assert f"pass --allow near.peers.test:{world.http.port}" in done.stderr


def test_a_name_that_is_allowed_but_leads_nowhere_says_so(world):
    world.dns.point(host("missing"))
    calls = {"missing": "look_up('missing.peers.test')", "closed": "dial('$permitted', 81)"}
    rules = [world.rule("missing"), {"cidr": world.neighbour.permitted, "ports": [81]}]
    status = run(world, calls, rules)
    assert results(status) == {"missing": "no such name", "closed": "refused"}
    assert [(e["allowed"], "reason" in e) for e in status["egress"]] == [(True, True)] * 2


def test_connections_go_through_the_operators_proxy(world):
    """Last in the file, since it leaves the agent behind a proxy that has gone."""
    password, token = secrets.token_hex(8), world.new_secret("behind")
    ports = [world.http.port, world.https.port, world.tcp.port]
    calls = {
        "http": "fetch('http://open.peers.test:$http/')",
        "ended": "fetch('https://api.peers.test:$https/behind')",
        "tcp": f"hear_after_closing({TCP})",
        "exempt": "fetch('http://exempt.peers.test:$http/')",
        "unlisted": "fetch('http://unlisted.peers.test:$http/')",
    }
    rules = [world.rule("open"), world.rule("exempt"), world.rule("api", headers=bearer("behind"))]
    with running(Upstream(password, ports)) as upstream:
        flags = {**world.agent_flags(), "--upstream-no-proxy": host("exempt")}
        world.agent.restart(flags, env={"SANDBOXRUN_UPSTREAM_PROXY": upstream.url})
        status = run(world, calls, rules)
    wanted = {"http": "hello", "ended": "hello", "tcp": True, "exempt": "hello"}
    assert results(status) == {**wanted, "unlisted": "no such name"}
    # It is given the address that was checked, so it has no name to resolve again.
    assert list(upstream.tunnels) == [(ADDRESS, port) for port in ports]
    assert [r.headers["Authorization"] for r in world.https.seen("/behind")] == [f"Bearer {token}"]
    assert password not in json.dumps(status) + world.agent.log()
