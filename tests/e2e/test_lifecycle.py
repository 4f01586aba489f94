"""A run from apply to delete, on a healthy node."""

import random
import time

import pytest
import yaml

from executions import SLEEPER, executions, start_sleeper
from harness import eventually, python, shell
from valve import Valve


@pytest.fixture
def stalled(registry):
    """A registry that never answers."""
    with Valve(registry.address) as valve:
        valve.shut()
        yield valve


def history(namespace, created):
    """Each later version of a run, up to its deletion."""
    name, version = created["metadata"]["name"], created["metadata"]["resourceVersion"]
    namespace.delete(name)
    versions = []
    for event in namespace.watch(name, resourceVersion=version):
        if event["type"] == "DELETED":
            return versions
        versions.append(event["object"])
    raise AssertionError(f"the deletion of {name} was not seen")


def freeze_a_boot(namespace, node):
    """Applies a run, and pauses its VMM before the program starts."""

    def pause_vmm():
        pause = "grep -q vmm /proc/{0}/comm && kill -STOP {0}"
        results = [node.shell(pause.format(pid), check=False) for pid in node.vmm_pids()]
        return any(result.returncode == 0 for result in results)

    # On fast hardware a boot can slip through.
    for _ in range(20):
        # No snapshot is likely to have this size, and a boot lasts longer than a restore.
        name = namespace.apply(SLEEPER | {"limits": {"memory": f"{random.randrange(65, 250)}Mi"}})
        eventually(pause_vmm, "a VMM", interval=0.01)
        time.sleep(1)
        if namespace.status(name)["phase"] == "Scheduled":
            return name
        namespace.delete(name)
        node.assert_nothing_left()
    raise AssertionError("no boot was caught")


def test_a_run_applied_five_times_executes_once(namespace, agent):
    spec = shell("cat /proc/sys/kernel/random/uuid; sleep 1")
    manifest = yaml.safe_dump(namespace.manifest(spec, "once"))

    def apply():
        namespace.kubectl("apply", "-f", "-", stdin=manifest)

    apply(), apply(), apply()
    namespace.wait("once", until=lambda status: status["phase"] in ("Running", "Succeeded"))
    apply()
    status = namespace.wait("once")
    apply()

    assert status["phase"] == "Succeeded"
    assert status["imageDigest"].startswith("sha256:")
    assert status["usage"]["wallMillis"] >= 1000
    assert status["scheduledAt"] < status["startedAt"] < status["finishedAt"]
    assert namespace.status("once") == status
    assert executions(agent, namespace.get("once")) == 1


@pytest.mark.long
def test_one_name_thirty_times_beside_a_run_that_keeps_printing(namespace, api, node):
    spec = python(
        """
        import time
        end = time.monotonic() + 20
        while time.monotonic() < end:
            print("a line", flush=True)
            time.sleep(0.01)
        """,
        limits={"timeout": "5m"},
    )
    # Counted from a warm cache: a slow pull reports its progress too.
    assert namespace.run(python(""))["phase"] == "Succeeded"
    chatty = api.create(namespace.runs_path, namespace.manifest(spec))

    uids = set()
    for number in range(30):
        namespace.apply(shell(f"echo {number}", limits={"memory": "32Mi"}), "again")
        uids.add(namespace.get("again")["metadata"]["uid"])
        assert namespace.wait("again")["stdout"] == f"{number}\n"
        namespace.delete("again")
    assert len(uids) == 30

    assert namespace.wait(chatty["metadata"]["name"])["phase"] == "Succeeded"
    node.assert_nothing_left()
    phases = [version["status"]["phase"] for version in history(namespace, chatty)]
    assert 1 + len(phases) < 10
    assert (phases.count("Running"), phases.count("Succeeded")) == (1, 1)
    assert phases[-1] == "Succeeded"


def test_a_name_reused_in_haste_gets_only_the_last_result(namespace, node):
    for number in range(30):
        namespace.apply(shell(f"echo {number}"), "again")
        time.sleep(number % 10 * 0.01)
        namespace.delete("again")
    assert namespace.wait(namespace.apply(shell("echo last"), "again"))["stdout"] == "last\n"
    node.assert_nothing_left()
    assert node.shell(f"ls {node.state_dir}/results").stdout == ""


@pytest.mark.long
def test_deleting_a_run_at_any_stage_leaves_nothing(namespace, node, agent, stalled):
    booting = freeze_a_boot(namespace, node)
    never_run = [namespace.get(booting)]
    # It holds one of the node's turns to boot, which may be the only one.
    namespace.delete(booting)
    node.assert_nothing_left()

    pending = namespace.apply(SLEEPER | {"nodeSelector": {"no-such": "label"}})
    pulling = namespace.apply(SLEEPER | {"image": f"{stalled.address}/busybox"})
    running = start_sleeper(namespace)
    namespace.wait(pending, phase="Pending")
    assert stalled.address in namespace.wait(pulling, reason="PullingImage")["message"]
    never_run += [namespace.get(pending), namespace.get(pulling)]
    assert len(node.vmm_pids()) == 1
    assert stalled.connections() > 0

    for name in (pending, pulling, running):
        namespace.delete(name)
        assert namespace.find(name) is None
    node.assert_nothing_left()
    eventually(lambda: stalled.connections() == 0, "the pull to be dropped", 10)
    assert [executions(agent, run) for run in never_run] == [0, 0, 0]


def test_cancel_and_start_timeout_say_whether_the_program_started(namespace, node, stalled):
    unpullable = SLEEPER | {"image": f"{stalled.address}/busybox"}
    late = namespace.apply(unpullable | {"startTimeout": "3s"})
    pulling = namespace.apply(unpullable)
    running = start_sleeper(namespace)
    # The guest cannot say that it has printed.
    time.sleep(3)
    namespace.wait(pulling, reason="PullingImage")
    namespace.patch(pulling, {"cancel": True})
    namespace.patch(running, {"cancel": True})

    def ending(name):
        status = namespace.wait(name)
        assert (status["phase"], status["fault"]) == ("Failed", "Spec")
        assert "exitCode" not in status
        return status["reason"], status["neverStarted"], status.get("stdout")

    assert ending(running) == ("Cancelled", False, "before\n")
    assert ending(pulling) == ("Cancelled", True, None)
    assert ending(late) == ("StartTimeout", True, None)
    assert f"pulling {stalled.address}" in namespace.status(late)["message"]
    namespace.kubectl("wait", "--for=condition=Finished", f"sbr/{running}")
    node.assert_nothing_left()


def test_a_killed_vmm_ends_its_run_for_good(namespace, node, agent):
    name = start_sleeper(namespace)
    [pid] = node.vmm_pids()
    node.shell(f"kill -KILL {pid}")

    status = namespace.wait(name)
    assert (status["reason"], status["fault"]) == ("InternalError", "Platform")
    assert not status["neverStarted"]
    node.assert_nothing_left()
    assert executions(agent, namespace.get(name)) == 1


def test_a_final_status_written_by_another_stops_the_vm_and_stays(namespace, api, node):
    name = start_sleeper(namespace)
    verdict = {"phase": "Failed", "reason": "NodeLost", "message": "by hand"}
    written = api.patch(f"{namespace.runs_path}/{name}/status", {"status": verdict})
    node.assert_nothing_left()
    assert namespace.status(name) == written["status"]
