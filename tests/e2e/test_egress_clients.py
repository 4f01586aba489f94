"""Real clients, with no proxy or certificate setting, in each kind of VM."""

import secrets
from datetime import datetime

import pytest

from audit_log import lines_of
from cluster import clients_image
from harness import PYTHON, shell
from peers import packages
from peers.world import bearer, entries, host, results, started

pytestmark = pytest.mark.long

LIMITS = {"timeout": "15m", "memory": "512Mi"}
TEXT = secrets.token_hex(8)
PIP = "pip install -q --no-cache-dir --disable-pip-version-check --no-compile --retries 0"
PIP += " --index-url https://pypi.peers.test:$https/simple --target /tmp/site greeting"
INSTALLS = {
    "pypi": f"{PIP} && PYTHONPATH=/tmp/site python3 -c 'import greeting; print(greeting.TEXT)'",
    "npm": "cd /tmp && npm install --no-audit --no-fund --no-update-notifier"
    " --registry https://npm.peers.test:$https/npm greeting >&2 && node -p 'require(\"greeting\")'",
    "git": "git clone -q https://git.peers.test:$https/git/greeting /tmp/g && cat /tmp/g/README",
}
# Each is given the URLs of a plain server, of one whose TLS is passed on, and of one where it ends.
FETCHES = """
set -- http://open.peers.test:$http/ https://open.peers.test:$https/ \\
    https://api.peers.test:$https/$mark
curl -sS -w '\\n' "$@"
python3 -c 'import sys, urllib.request as client
for url in sys.argv[1:]: print(client.urlopen(url).read().decode())' "$@"
node --input-type=module -e 'for (const url of process.argv.slice(1))
    console.log(await (await fetch(url)).text())' "$@"
"""


@pytest.fixture(scope="module")
def world(api, module_agent, tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers")
    with started(api, module_agent, folder) as world:
        world.token = world.new_secret("token")
        world.https.mount("/simple/", packages.pip_index(TEXT))
        world.https.mount("/npm/", packages.npm_registry(TEXT))
        world.https.mount("/git/", packages.git_server(TEXT, folder, "builder", world.token))
        yield world


@pytest.fixture(scope="module")
def image(api):
    return clients_image.publish()


def network(world):
    login = {"username": "builder", "passwordSecretKeyRef": {"name": "token", "key": "token"}}
    rules = [world.rule(label, headers=bearer("token")) for label in ("api", "pypi", "npm")]
    return {"egress": [*rules, world.rule("git", basicAuth=login), world.rule("open")]}


def carried_the_token(world, mark):
    return [r.headers["Authorization"] == f"Bearer {world.token}" for r in world.https.seen(mark)]


def test_installs_work_when_allowed_and_fail_at_once_when_not(world, image, node):
    script = "\n".join(f"({command}) || echo {name} failed" for name, command in INSTALLS.items())
    spec = shell(world.fill(script), image=image, limits=LIMITS)

    run = world.namespace.apply({**spec, "network": {"egress": [world.rule("open")]}})
    denied = world.namespace.wait(run, timeout=900)
    assert denied["stdout"].splitlines() == [f"{name} failed" for name in INSTALLS], denied
    # Each was told that there is no such name. None waited for a timeout.
    for complaint in ("No matching distribution", "ENOTFOUND", "Could not resolve host"):
        assert complaint in denied["stderr"]
    for name in INSTALLS:
        assert entries(denied, host(name), allowed=False), denied["egress"]
        assert host(name) not in world.dns.names()
    # By its own defaults, npm would pause for 70 s among its tries.
    lines = lines_of(node, world.namespace.get(run)["metadata"]["uid"])
    tries = [datetime.fromisoformat(e["time"][:19]) for e in lines if e.get("host") == host("npm")]
    assert (tries[-1] - tries[0]).total_seconds() < 60

    allowed = world.namespace.run({**spec, "network": network(world)}, 900)
    assert allowed["stdout"].splitlines() == [TEXT] * 3, allowed
    assert {(e["host"], e["allowed"]) for e in allowed["egress"]} == {
        (host(name), True) for name in INSTALLS
    }
    assert set(carried_the_token(world, "/simple/") + carried_the_token(world, "/npm/")) == {True}


def test_clients_work_cold_and_pooled_and_with_no_privilege(world, image):
    namespace = world.namespace
    base = {"image": image, "command": ["sh"], "limits": LIMITS}
    template = namespace.templates.create({**base, "pool": {"size": 1}})
    starts = {
        "pooled": {"template": template},
        "locked": {**base, "unprivileged": True, "readOnlyRoot": True},
    }
    statuses = namespace.run_all(
        {
            mark: {
                **start,
                "script": world.fill(FETCHES).replace("$mark", mark),
                "network": network(world),
            }
            for mark, start in starts.items()
        },
        900,
    )
    namespace.templates.delete(template)
    for mark, status in statuses.items():
        assert status["stdout"].split() == ["hello"] * 9, status
        assert carried_the_token(world, f"/{mark}") == [True] * 3
    assert statuses["pooled"]["startedFrom"] == "Pool"


def test_prepare_has_a_network_of_its_own(world, node):
    fetch = "import urllib.request as u; print(u.urlopen('https://api.peers.test:$https/prepare').read())"
    token = world.new_secret("prepare")
    template = world.namespace.templates.create(
        {
            "image": PYTHON,
            "prepare": world.fill(f'python3 -c "{fetch}" >/prepared'),
            "prepareNetwork": {"egress": [world.rule("api", headers=bearer("prepare"))]},
        }
    )
    (request,) = world.https.seen("/prepare")
    assert request.headers["Authorization"] == f"Bearer {token}"

    calls = {"file": "open('/prepared').read()", "api": "fetch('https://api.peers.test:$https/')"}
    spec = world.probe(calls, None, template=template)
    del spec["image"]
    rules = {"egress": [world.rule("api", methods=["GET"])]}
    closed, opened = world.namespace.run_all({1: spec, 2: {**spec, "network": rules}}).values()
    assert results(closed) == {"file": "b'hello'\n", "api": "no such name"}
    assert entries(closed, host("api"), allowed=False)
    # Its guest trusts this run's authority, whatever `prepare` left on the disk.
    assert results(opened)["api"] == "hello"
    assert world.find([token], node.vmm_pids())[token] == []
