"""Quotas, and fairness among namespaces."""

import socket
from signal import SIGKILL

import pytest

from harness import BUSYBOX, Namespace, holds, shell


@pytest.fixture
def other(api):
    namespace = Namespace(api)
    yield namespace
    namespace.remove()


@pytest.fixture
def occupant():
    """Specs of runs that count but start no VM: their registry never answers."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        image = f"127.0.0.1:{silent.getsockname()[1]}/never"
        yield lambda **limits: {"image": image, "limits": limits}


def history(namespace, since, count):
    """The runs' last statuses, and the most that were ever bound at once."""
    statuses, most = {}, 0
    for event in namespace.api.watch(namespace.runs_path, 900, resourceVersion=since):
        statuses[event["object"]["metadata"]["name"]] = event["object"].get("status", {})
        phases = [status.get("phase") for status in statuses.values()]
        most = max(most, phases.count("Scheduled") + phases.count("Running"))
        if phases.count("Succeeded") + phases.count("Failed") == count:
            return statuses, most
    raise AssertionError(f"not every run ended: {statuses}")


def test_twenty_runs_pass_through_a_quota_of_three_and_hold_up_no_other(namespace, other, occupant):
    policy = namespace.policy({"quota": {"concurrent": 3}})
    since = namespace.api.get(namespace.runs_path)["metadata"]["resourceVersion"]
    # They keep the quota full for as long as the other namespace needs to show that it is free.
    gates = [namespace.apply(occupant()) for _ in range(3)]
    names = [namespace.apply(shell(f"echo {n}")) for n in range(20)]
    waiting = namespace.wait(names[-1], reason="QuotaExceeded")
    assert f'SandboxPolicy "{policy}", rule quota.concurrent' in waiting["message"]
    assert other.run(shell("echo free"))["stdout"] == "free\n"
    assert namespace.status(names[0])["phase"] == "Pending"

    for gate in gates:
        namespace.patch(gate, {"cancel": True})
    statuses, most = history(namespace, since, len(gates) + len(names))
    assert [statuses[name].get("stdout") for name in names] == [f"{n}\n" for n in range(20)]
    assert most == 3


def test_cpu_and_memory_are_summed_and_a_change_of_quota_applies_at_once(namespace, occupant):
    policy = namespace.policy({"quota": {"cpu": 2, "memory": "1Gi"}})
    for limits, rule in [({"cpu": 3}, "quota.cpu"), ({"memory": "2Gi"}, "quota.memory")]:
        status = namespace.run(occupant(**limits))
        assert (status["reason"], status["neverStarted"]) == ("PolicyDenied", True)
        assert f'"{policy}", rule {rule}' in status["message"]

    namespace.wait(namespace.apply(occupant(cpu=1.5, memory="900Mi")), phase="Scheduled")
    second = namespace.apply(occupant())
    assert "quota.cpu" in namespace.wait(second, reason="QuotaExceeded")["message"]
    namespace.policy({"quota": {"memory": "1Gi"}})
    namespace.wait(second, lambda status: "quota.memory" in status["message"])
    namespace.delete_policy(policy)
    namespace.wait(second, phase="Scheduled")


def test_a_flood_that_fills_the_nodes_gives_the_next_room_to_another_namespace(
    namespace, other, occupant
):
    flood = [namespace.apply(occupant(cpu=6)) for _ in range(30)]
    namespace.wait(flood[-1], reason="InsufficientCapacity")
    late = other.apply(occupant(cpu=6))
    other.wait(late, reason="InsufficientCapacity")
    namespace.delete(flood[0])
    other.wait(late, phase="Scheduled")
    assert namespace.status(flood[2])["phase"] == "Pending"


@pytest.mark.long
def test_a_template_builds_and_pools_within_the_quota(namespace, occupant):
    namespace.policy({"quota": {"concurrent": 1, "pooledVMs": 1}})
    run = namespace.apply(occupant())
    namespace.wait(run, phase="Scheduled")
    limits = {"memory": "256Mi", "disk": "512Mi"}
    spec = {"image": BUSYBOX, "prepare": "true", "prepareLimits": limits, "pool": {"size": 3}}
    name = namespace.templates.apply(spec)
    waiting = namespace.templates.wait(name, lambda status: status["reason"] == "QuotaExceeded")
    assert "quota.concurrent" in waiting["message"]

    behind = namespace.apply(occupant())
    namespace.delete(run)
    ready = namespace.templates.wait(name, lambda status: status["readyVMs"] > 0)
    assert (holds(ready, "Ready"), ready["readyVMs"]) == (True, 1)
    assert "quota.pooledVMs" in ready["message"]
    namespace.wait(behind, phase="Scheduled")


@pytest.mark.long
def test_a_quota_holds_across_a_restart_of_the_controller(namespace, controller):
    namespace.policy({"quota": {"concurrent": 2}})
    since = namespace.api.get(namespace.runs_path)["metadata"]["resourceVersion"]
    sleepers = [namespace.apply(shell("sleep 600", limits={"timeout": "10m"})) for _ in range(2)]
    for name in sleepers:
        namespace.wait(name, phase="Running")

    controller.stop(SIGKILL)
    names = [namespace.apply(shell("true")) for _ in range(3)]
    controller.start()
    for name in names:
        namespace.wait(name, reason="QuotaExceeded")
    for name in sleepers:
        namespace.patch(name, {"cancel": True})
    statuses, most = history(namespace, since, len(sleepers) + len(names))
    assert [statuses[name]["reason"] for name in names] == ["Completed"] * 3
    assert most == 2
