"""The audit log: what it says of runs, builds and traffic, and what happens when it is full."""

import json
import subprocess

import pytest

from audit_log import events, lines_of
from cluster import object_store
from executions import executions, start_sleeper
from harness import BUSYBOX, eventually, shell
from peers.world import bearer, host, started

SMALL = {"memory": "32Mi", "disk": "16Mi"}


def uid_of(namespace, name):
    return namespace.get(name)["metadata"]["uid"]


def sha256sum(script):
    """By the shell, as the manual has it."""
    argv = ["sh", "-c", f"{script} | sha256sum"]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout[:64]


def having(line, **fields):
    return {key: line.get(key) for key in fields} == fields


def test_a_prepare_and_a_run_each_have_a_start_and_an_end(namespace, node):
    spec = {"image": BUSYBOX, "command": ["sh", "-e"], "prepare": "echo built > /built"}
    template = namespace.templates.create(spec | {"limits": SMALL, "prepareLimits": SMALL})
    run = {"script": "\ufeffcat\r\nexit 3\r\n", "scriptArgs": ["a b"], "stdin": "private\n"}
    name = namespace.apply({"template": template, **run})
    status = namespace.wait(name)

    start, end = lines_of(node, uid_of(namespace, name))
    for line in (start, end):
        assert having(line, version=1, node=node.name, kind="SandboxRun", template=template)
        assert having(line, namespace=namespace.name, name=name, limits=status["limits"])
        assert line["imageDigest"] == status["imageDigest"]
        assert line["commandSha256"] == sha256sum(r"printf '%s\0' sh -e 'a b'")
        assert line["scriptSha256"] == sha256sum(r"printf 'cat\nexit 3\n'")
        assert line["stdinSha256"] == sha256sum("echo private")
    assert having(start, event="start", rules=[])
    assert having(end, event="end", reason="NonZeroExit", exitCode=3, usage=status["usage"])
    assert start["time"] <= status["startedAt"] <= end["time"]
    assert "private" not in json.dumps([start, end])

    start, end = lines_of(node, namespace.templates.get(template)["metadata"]["uid"])
    assert having(start, event="start", kind="SandboxTemplate", name=template)
    assert start["scriptSha256"] == sha256sum("printf 'echo built > /built'")
    assert having(end, event="end", reason="Completed", imageDigest=status["imageDigest"])


def test_a_run_that_is_deleted_or_never_starts_has_an_end(namespace, node):
    deleted = start_sleeper(namespace)
    uid = uid_of(namespace, deleted)
    namespace.delete(deleted)
    unpulled = namespace.apply(shell("true", image="no-such-image"))

    _, end = lines_of(node, uid)
    assert having(end, reason="Cancelled", neverStarted=False)
    assert "deleted" in end["message"]
    assert end["usage"]["wallMillis"] > 0
    [end] = lines_of(node, uid_of(namespace, unpulled))
    assert having(end, reason="ImagePullFailed", neverStarted=True)


def test_nothing_starts_while_the_log_cannot_be_written(namespace, node, agent):
    folder = f"{node.state_dir}/audit"
    node.shell(f"mv {folder} {folder}.kept && touch {folder}")
    try:
        refused = namespace.apply(shell("true", limits=SMALL))
        status = namespace.wait(refused)
        assert having(status, reason="InternalError", neverStarted=True)
        assert "cannot write the audit log" in status["message"]
        eventually(lambda: "audit log" in namespace.cli("nodes").stdout, "the node's report")
        waiting = namespace.apply(shell("true", limits=SMALL))
        namespace.wait(waiting, phase="Pending")
    finally:
        node.shell(f"rm {folder}; mv -T {folder}.kept {folder} || rm -r {folder}.kept")

    assert namespace.wait(waiting)["reason"] == "Completed"
    assert executions(agent, namespace.get(refused)) == 0
    assert lines_of(node, uid_of(namespace, refused))[-1]["neverStarted"]


@pytest.fixture(scope="module")
def world(api, module_agent, tmp_path_factory):
    with started(api, module_agent, tmp_path_factory.mktemp("peers")) as world:
        yield world


@pytest.mark.long
def test_each_lookup_connection_request_and_input_has_its_line(world, node):
    namespace, port = world.namespace, world.http.port
    token = world.new_secret("api")
    rule = world.rule("api", pathPrefixes=["/v1"], headers=bearer("api"), allowPlainHttp=True)
    url = object_store.put(object_store.PUBLIC_BUCKET, f"{namespace.name}/in", b"12345")
    script = rf"""
        wget -qO- 'http://{host("api")}:{port}/v1/a?query=private'
        wget -qO- http://{host("api")}:{port}/other
        nc {host("api")} 9 </dev/null
        wget -qO- http://{host("denied")}:{port}/
        true
        """
    inputs = [{"path": "in", "s3": {"url": url}}]
    name = namespace.apply(shell(script, network={"egress": [rule]}, inputs=inputs))
    status = namespace.wait(name)
    lines = lines_of(node, uid_of(namespace, name))

    assert events(lines)[:2] == ["input", "start"]
    assert having(lines[0], path="in", bytes=5, error=None)
    assert lines[0]["url"] == url.replace("s3:/", object_store.endpoint())
    source = {"name": "authorization", "secretKeyRef": {"name": "api", "key": "token"}}
    assert having(lines[1]["rules"][0], host=host("api"), headers=[source])
    for fields in [
        {"event": "lookup", "host": host("api"), "allowed": True},
        {"event": "lookup", "host": host("denied"), "allowed": False},
        {"event": "connection", "host": host("api"), "port": port, "allowed": True},
        {"event": "connection", "host": host("api"), "port": 9, "allowed": False},
        {"event": "request", "method": "GET", "path": "/v1/a", "status": 200, "allowed": True},
        {"event": "request", "path": "/other", "allowed": False},
    ]:
        assert any(having(line, **fields) for line in lines), (fields, lines)
    assert having(lines[-1], event="end", egress=status["egress"], linesOmitted=0)
    assert token not in json.dumps(lines)
    assert "query=" not in json.dumps(lines)


@pytest.mark.long
def test_a_flood_loses_its_network_and_costs_others_nothing_on_stdout(world):
    namespace, agent = world.namespace, world.agent
    agent.restart(world.agent_flags() | {"--audit-log": "-", "--audit-log-size": "1Mi"})
    network = {"egress": [world.rule("api", pathPrefixes=["/"])]}
    fetch = f"wget -qO /dev/null http://{host('api')}:{world.http.port}"
    loop = f"while {fetch}/{'x' * 1000}; do :; done; {fetch}/after"
    flood = namespace.apply(shell(loop, network=network, limits={"timeout": "10m"}))
    quiet = namespace.apply(shell(f"{fetch}/quiet", network=network))

    assert namespace.wait(quiet)["reason"] == "Completed"
    assert "network was cut: it had used its 64Ki" in namespace.wait(flood, timeout=600)["message"]
    assert not world.http.seen("/after")

    def logged(name):
        lines = [json.loads(line) for line in agent.log().splitlines() if line.startswith("{")]
        lines = [line for line in lines if having(line, namespace=namespace.name, name=name)]
        return lines if "end" in events(lines) else None

    assert {"start", "request"} < set(events(eventually(lambda: logged(quiet), "its lines")))
    lines = eventually(lambda: logged(flood), "its lines")
    assert events(lines).count("networkCut") == 1
    requests = sum(having(line, event="request", allowed=True) for line in lines)
    assert requests >= len(world.http.seen("/xxx")) > 10
    assert lines[-1]["linesOmitted"] > 0
