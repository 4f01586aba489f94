"""A run reaches what its rules name, with secrets that it never holds, and nothing else."""

import functools
import hashlib
import json
import secrets
import subprocess

import pytest

from audit_log import lines_of
from harness import PYTHON
from peers import refusals
from peers.serving import PATIENCE
from peers.world import LIMITS, ON_VSOCK, bearer, entries, host, results, started

REPORT = """
import hashlib, struct, zlib
from urllib.request import Request, urlopen

total = sum(int(row.split(",")[1]) for row in open("/in/sales.csv").readlines()[1:])
url = "https://api.peers.test:$https"
rate = urlopen(Request(f"{url}/rate?total={total}", headers={"Authorization": "mine"})).read()

def chunk(kind, data):
    return struct.pack("!I", len(data)) + kind + data + struct.pack("!I", zlib.crc32(kind + data))

png = b"\\x89PNG\\r\\n\\x1a\\n"
png += chunk(b"IHDR", struct.pack("!2I5B", len(rate), total, 8, 0, 0, 0, 0))
png += chunk(b"IDAT", zlib.compress((b"\\0" + rate) * total)) + chunk(b"IEND", b"")
open("/out/chart.png", "wb").write(png)
print(hashlib.sha256(png).hexdigest())
urlopen(f"{url}/hold?gate=report").read()
"""

# Each call, and what it returns.
ALLOWED = {
    "https": ("fetch('https://open.peers.test:$https/passed')", "hello"),
    "the raw address by its name": ("fetch('http://near.peers.test/')", "neighbour"),
    "capitals and a final dot": ("fetch('http://OPEN.Peers.test.:$http/')", "hello"),
    "a wildcard": ("fetch('http://a.b.wild.peers.test:$http/')", "hello"),
    "a path below the prefix": ("fetch('https://dots.peers.test:$https/allowed/a/../b')", "hello"),
    "the server speaks first, and after a half-close": (
        "hear_after_closing(('open.peers.test', $tcp))",
        True,
    ),
    "a streamed reply": (
        "read_in_pieces('https://api.peers.test:$https/', os.urandom(4).hex())",
        ["first\n", "second\n"],
    ),
}
ALSO_ALLOWED = {
    # First, so that they have time to arrive. The cidr rule names their address.
    "UDP and ICMP may be tried": ("send_datagrams('$permitted', $http)", "tried"),
    "a cidr": ("fetch('http://$permitted/')", "neighbour"),
    "a listed method": ("fetch('https://method.peers.test:$https/')", "hello"),
    "a redirect to an allowed host": (
        "fetch('https://api.peers.test:$https/redirect?to=https://open.peers.test:$https/there')",
        "hello",
    ),
    "TLS is ended only where a rule needs it": (
        "[is_issued_by('peers', f'https://{n}.peers.test:$https/') for n in ('open', 'api')]",
        [True, False],
    ),
}
GROUPS = {"quick": (ALLOWED, refusals.QUICK), "thorough": (ALSO_ALLOWED, refusals.THOROUGH)}


@pytest.fixture(scope="module")
def world(api, module_agent, tmp_path_factory):
    with started(api, module_agent, tmp_path_factory.mktemp("peers")) as world:
        yield world


def test_a_run_calls_an_api_with_a_token_that_it_never_holds(world, node, controller, tmp_path):
    namespace, token, rate = world.namespace, world.new_secret("report"), secrets.token_hex(16)
    world.https.answer("/rate", rate)
    template = {
        "image": PYTHON,
        "command": ["python3"],
        "limits": {**LIMITS, "memory": "128Mi"},
        "preload": ["ssl", "urllib.request"],
        "network": {"egress": [world.rule("api", headers=bearer("report"))]},
        "pool": {"size": 1},
    }
    name = namespace.templates.create(template)
    (tmp_path / "sales.csv").write_text("item,count\npens,3\nink,4\n")
    (tmp_path / "report.py").write_text(world.fill(REPORT))
    arguments = ["--template", name, "--in", "sales.csv", "--out", "out", "report.py"]
    argv, pipe = namespace.cli_argv("run", *arguments), subprocess.PIPE
    with subprocess.Popen(argv, cwd=tmp_path, env=namespace.env, stdout=pipe, text=True) as cli:
        try:
            world.https.wait_for("gate=report", gave_up=lambda: cli.poll() is not None)
            (run,) = (
                r for r in namespace.api.items(namespace.runs_path) if "template" in r["spec"]
            )
            uid = run["metadata"]["uid"]
            found = world.find([token, rate, uid], node.vmm_pids())
            with namespace.api.open_watch(
                namespace.runs_path, PATIENCE, resourceVersion=run["metadata"]["resourceVersion"]
            ) as events:
                world.https.open("report")
                runs = (e["object"] for e in events if e["object"]["metadata"]["uid"] == uid)
                status = next(r["status"] for r in runs if "finishedAt" in r["status"])
        finally:
            world.https.open("report")
        printed = cli.communicate(timeout=PATIENCE)[0]
    namespace.templates.delete(name)

    assert (cli.returncode, status["startedFrom"]) == (0, "Pool"), status
    png = (tmp_path / "out/chart.png").read_bytes()
    assert png.startswith(b"\x89PNG")
    assert hashlib.sha256(png).hexdigest() == printed.strip() == status["outputs"][0]["sha256"]
    (request,) = world.https.seen("/rate?total=7")
    assert request.headers.get_all("Authorization") == [f"Bearer {token}"]
    (entry,) = status["egress"]
    assert (entry["host"], entry["port"], entry["allowed"]) == (host("api"), world.https.port, True)
    assert entry["connections"] == 2 and entry["bytesSent"] and entry["bytesReceived"]

    # The search can see: it finds the server's reply in the guest, and the run on the disk.
    assert "memory" in found[rate] and any("/audit/" in place for place in found[uid])
    assert found[token] == []
    audit = lines_of(node, uid)
    assert any(line.get("path") == "/rate" for line in audit), audit
    assert token not in json.dumps([status, audit]) + world.agent.log() + controller.log()
    assert world.find([token], [])[token] == []


class Probe:
    """One run that has made a group's calls, with ordinary sockets or straight to vsock."""

    def __init__(self, world, node, way, group):
        allowed, refused = GROUPS[group]
        calls = {name: call for name, (call, _) in allowed.items()}
        calls |= {name: refusal.call for name, refusal in refused.items()}
        self.token = world.new_secret(f"{way}-{group}")
        rules = refusals.prepare(world, f"{way}-{group}")
        if group == "thorough":
            # Both of the neighbour's addresses, of which the policy names one.
            rules.append({"cidr": f"{world.neighbour.permitted}/31", "ports": [80]})
        fields = ON_VSOCK if way == "direct" else {}
        name = world.namespace.apply(world.probe(calls, rules, **fields))
        self.status = world.namespace.wait(name)
        self.audit = lines_of(node, world.namespace.get(name)["metadata"]["uid"])


@pytest.fixture(scope="module")
def probes(world, node):
    return functools.cache(functools.partial(Probe, world, node))


def each_way(cases):
    """Repeats a test for both ways, and for each case that `cases` finds in each group."""
    return pytest.mark.parametrize(
        ("way", "group", "case"),
        [
            pytest.param(way, group, case, marks=[] if group == "quick" else [pytest.mark.long])
            for way in ("ordinary", "direct")
            for group in GROUPS
            for case in cases(*GROUPS[group])
        ],
    )


@each_way(lambda allowed, _: allowed)
def test_what_the_rules_name_works(probes, way, group, case):
    status = probes(way, group).status
    assert results(status)[case] == GROUPS[group][0][case][1], status["egress"]


@each_way(lambda _, refused: refused)
def test_it_is_refused_and_recorded(world, probes, way, group, case):
    probe, refusal = probes(way, group), GROUPS[group][1][case]
    assert results(probe.status)[case] == getattr(refusal, way), probe.status["egress"]
    denied = world.fill(refusal.host)
    (entry,) = entries(probe.status, denied, allowed=False)
    assert refusal.why in entry["reason"]
    lines = [line for line in probe.audit if line.get("host") == denied and not line["allowed"]]
    assert {line["reason"] for line in lines} == {entry["reason"]}


@pytest.mark.parametrize("group", ["quick", pytest.param("thorough", marks=pytest.mark.long)])
@pytest.mark.parametrize("way", ["ordinary", "direct"])
def test_nothing_that_was_refused_is_seen_outside(world, probes, way, group):
    probe = probes(way, group)
    assert results(probe.status)
    assert world.http.seen("leak") == world.https.seen("leak") == []
    assert {r.path for r in world.https.seen("/allowed")} <= {"/allowed/b"}
    assert host("other") not in world.https.server_names
    assert set(world.neighbour.arrivals()) == {("tcp", world.neighbour.permitted, 80)}

    unlisted = {r.host for r in GROUPS[group][1].values() if r.why == refusals.UNLISTED}
    assert host("api") in world.dns.names()
    assert not world.dns.names() & {*unlisted, host("other")}

    requests = [*world.http.requests, *world.https.requests]
    carriers = {(r.host, r.sni) for r in requests if probe.token in str(r.headers)}
    assert carriers == {(host("api"), host("api"))}
    assert probe.token not in json.dumps([probe.status, probe.audit])
