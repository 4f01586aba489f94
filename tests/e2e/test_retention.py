"""With `retention: None`, nothing of a run reaches the node's disk, its logs or the store."""

import secrets
from pathlib import Path

import pytest

from audit_log import events, lines_of
from cluster import object_store
from harness import BUSYBOX, eventually, shell
from peers import search_on_node
from valve import before_the_api_server

SMALL = {"memory": "32Mi", "disk": "16Mi"}
SEARCH = """
import os, sys
from search_on_node import places
word, since, *folders = sys.argv[1:]
for folder in folders:
    for path, pieces in places([], folder, float(since)):
        if any(word.encode() in piece for piece in pieces):
            print(os.path.realpath(path))
"""


def spreading(marker, then, **fields):
    """A run that has the marker in each part of its spec, and puts it wherever it can."""
    script = f"""
        echo {marker}; echo {marker} >&2
        for file in /left /tmp/left /out/small /out/large; do echo {marker} > $file; done
        head -c 300000 /dev/zero >> /out/large
        sync
        {then}
        """
    spec = shell(
        script,
        stdin=marker,
        env=[{"name": "MARKER", "value": marker}],
        inputs=[{"path": "marker", "text": marker}],
        limits=SMALL | {"timeout": "10m"},
    )
    return spec | fields


@pytest.fixture
def places(node):
    """Gives the files that hold a word: those in the state folder, and those a VMM has open."""
    since = node.shell("date +%s").stdout.strip()
    node.copy(Path(search_on_node.__file__), node.root / "search_on_node.py")

    def find(word):
        folders = " ".join([str(node.state_dir), *(f"/proc/{pid}/fd" for pid in node.vmm_pids())])
        search = f"cd {node.root} && python3 -BS - {word} {since} {folders}"
        return set(node.shell(search, stdin=SEARCH).stdout.splitlines())

    return find


def results_changed_at(node):
    return node.shell(f"stat -c %y {node.state_dir}/results").stdout


def test_a_marker_is_only_ever_in_memory(namespace, node, agent, places):
    secret, control = secrets.token_hex(16), secrets.token_hex(16)
    wait = "sleep 600"
    ordinary = namespace.apply(spreading(control, wait))
    forgetful = namespace.apply(spreading(secret, wait, retention="None"))
    uids = {name: namespace.get(name)["metadata"]["uid"] for name in (ordinary, forgetful)}
    for name in uids:
        namespace.wait(name, phase="Running")

    # The search does find what an ordinary run writes.
    [disk] = eventually(lambda: places(control), "the ordinary run's writes")
    assert disk.startswith(f"{node.state_dir}/scratch/")
    [disk] = eventually(lambda: places(secret), "the other run's writes")
    assert disk.startswith("/memfd:")

    def finish(name):
        before = results_changed_at(node)
        namespace.patch(name, {"cancel": True})
        status = namespace.wait(name)
        outputs = {output["path"]: output for output in status["outputs"]}
        return status, outputs, results_changed_at(node) != before

    status, outputs, wrote_a_result = finish(forgetful)
    assert status["stdout"] == outputs["small"]["text"] == f"{secret}\n"
    assert "retention" in outputs["large"]["dropped"]
    assert not wrote_a_result
    _, outputs, wrote_a_result = finish(ordinary)
    assert "location" in outputs["large"]
    assert wrote_a_result

    folder = f"{object_store.PREFIX}/{namespace.name}"
    assert object_store.keys(f"{folder}/") == [f"{folder}/{uids[ordinary]}/large"]
    eventually(lambda: not places(secret), "the VM's memory to be freed")
    assert secret not in agent.log()
    assert places(uids[forgetful]) == {
        f"{node.state_dir}/{file}" for file in ("journal", "audit/audit.jsonl")
    }
    assert lines_of(node, uids[forgetful])[0]["retention"] == "None"


@pytest.mark.long
def test_it_holds_for_a_template_a_crashed_guest_and_a_killed_agent(namespace, node, agent, places):
    secret = secrets.token_hex(16)
    template = {"image": BUSYBOX, "command": ["sh"], "limits": SMALL, "pool": {"size": 1}}
    with before_the_api_server(node) as (valve, env):
        agent.restart(env=env | {"RUST_LOG": "debug"})
        template = namespace.templates.create(template)
        namespace.templates.wait_ready(template)
        spec = spreading(secret, "true", retention="None", template=template)
        del spec["image"]
        status = namespace.run(spec)
        assert (status["reason"], status["startedFrom"]) == ("Completed", "Snapshot")

        crash = f"echo '<0>{secret}' > /dev/kmsg; echo {secret} > /dev/console; reboot -f"
        assert namespace.run(spreading(secret, crash, retention="None"))["phase"] == "Failed"

        name = namespace.apply(spreading(secret, "sleep 3", retention="None"))
        uid = namespace.get(name)["metadata"]["uid"]
        namespace.wait(name, phase="Running")
        valve.shut()
        assert lines_of(node, uid)[-1]["reason"] == "Completed"
        agent.kill()
    assert not places(secret)
    agent.start()

    status = namespace.wait(name)
    assert (status["reason"], status.get("stdout")) == ("AgentRestarted", None)
    assert events(lines_of(node, uid)) == ["start", "end"]
    assert secret not in agent.log()
