"""Where and when runs start, and how the controller ends those that cannot."""

import json
import socket
from datetime import datetime, timedelta, timezone
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

import pytest

from harness import SYSTEM_NAMESPACE, eventually, shell

LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{SYSTEM_NAMESPACE}/leases"
NOWHERE = {"nodeSelector": {"example.com/pool": "none"}}


@pytest.fixture
def edit_node(api, node):
    """Patches the node, and puts it back after the test."""

    def edit(labels=None, **spec):
        api.patch(
            f"/api/v1/nodes/{node.name}", {"metadata": {"labels": labels or {}}, "spec": spec}
        )

    yield edit
    edit({"example.com/pool": None}, taints=None, unschedulable=None)


@pytest.fixture
def occupant():
    """Specs of runs that take room but start no VM: their registry never answers."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        image = f"127.0.0.1:{silent.getsockname()[1]}/never"
        yield lambda cpu, **fields: {"image": image, "limits": {"cpu": cpu}, **fields}


@pytest.fixture
def cores(api, node):
    annotations = api.get(f"{LEASES}/sandboxrun-node-{node.name}")["metadata"]["annotations"]
    return int(json.loads(annotations["sandboxrun.dev/report"])["capacity"]["cpu"])


def waits_for(namespace, name, words):
    return namespace.wait(name, lambda status: words in status.get("message", ""), phase="Pending")


def moment(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def events(namespace, name):
    return {event["reason"]: event for event in namespace.events(name)}


def test_a_run_waits_out_a_selector_a_cordon_and_a_taint(namespace, node, edit_node, occupant):
    taint = {"key": "example.com/team", "value": "a", "effect": "NoSchedule"}
    edit_node(taints=[taint], unschedulable=True)
    name = namespace.apply(shell("echo placed", nodeSelector={"example.com/pool": "blue"}))
    status = waits_for(namespace, name, "0/1 nodes can take the run: 1 not matching nodeSelector")
    assert status["reason"] == "NoKvmNodes"

    edit_node({"example.com/pool": "blue"})
    waits_for(namespace, name, "1 cordoned")
    edit_node(unschedulable=None)
    waits_for(namespace, name, "1 with the untolerated taint example.com/team=a:NoSchedule")
    tolerant = namespace.apply(occupant(1, tolerations=[taint]))
    namespace.wait(tolerant, phase="Scheduled")
    assert namespace.status(name)["phase"] == "Pending"

    edit_node(taints=None)
    status = namespace.wait(name)
    assert (status["stdout"], status["nodeName"]) == ("placed\n", node.name)
    eventually(lambda: {"NoKvmNodes", "Scheduled"} <= set(events(namespace, name)), "the events")


def test_room_goes_by_priority_then_age(namespace, occupant, cores):
    current = namespace.apply(occupant(cores))
    namespace.wait(current, phase="Scheduled")
    for name, priority in [("low", -1), ("old", 0), ("young", 0), ("high", 1)]:
        namespace.apply(occupant(cores, priority=priority), name)
    waiting = ["high", "old", "young", "low"]
    for name in waiting:
        assert waits_for(namespace, name, "1 full")["reason"] == "InsufficientCapacity"

    while waiting:
        namespace.delete(current)
        current = waiting.pop(0)
        namespace.wait(current, phase="Scheduled")
        assert [namespace.status(name)["phase"] for name in waiting] == ["Pending"] * len(waiting)


def test_a_large_run_holds_its_place_and_an_impossible_one_does_not(namespace, occupant, cores):
    impossible = namespace.apply(shell("true", limits={"memory": "200Gi"}, priority=9))
    assert waits_for(namespace, impossible, "1 too small")["reason"] == "InsufficientCapacity"
    first = namespace.apply(occupant(1))
    namespace.wait(first, phase="Scheduled")

    large = namespace.apply(occupant(cores, priority=1))
    small = namespace.apply(occupant(1))
    waits_for(namespace, small, "held for runs ahead of it")
    namespace.delete(first)
    namespace.wait(large, phase="Scheduled")
    assert namespace.status(small)["phase"] == "Pending"


def test_the_first_status_of_a_run_with_room_is_its_bind(namespace, node, occupant):
    created = namespace.api.create(namespace.runs_path, namespace.manifest(occupant(1), "direct"))
    changes = namespace.watch("direct", resourceVersion=created["metadata"]["resourceVersion"])
    status = next(changes)["object"]["status"]
    assert (status["phase"], status["nodeName"]) == ("Scheduled", node.name)
    assert status["limits"]["memory"] == "256Mi"


def test_a_waiting_run_times_out_or_is_cancelled(namespace):
    late = namespace.apply(shell("true", queueTimeout="2s", **NOWHERE))
    unwanted = namespace.apply(shell("true", **NOWHERE))
    namespace.wait(unwanted, reason="NoKvmNodes")
    namespace.patch(unwanted, {"cancel": True})

    for name, reason in [(late, "QueueTimeout"), (unwanted, "Cancelled")]:
        status = namespace.wait(name)
        assert (status["reason"], status["fault"], status["neverStarted"]) == (reason, "Spec", True)
    run = namespace.get(late)
    assert "1 not matching nodeSelector" in run["status"]["message"]
    created = moment(run["metadata"]["creationTimestamp"])
    assert moment(run["status"]["finishedAt"]) - created >= timedelta(seconds=2)


def test_a_ttl_can_be_changed_after_the_end_and_deletes_the_run(namespace):
    name, kept = (namespace.apply(shell("true", cancel=True)) for _ in range(2))
    before = namespace.wait(name)

    namespace.patch(name, {"ttlAfterFinished": "1h"})
    namespace.kubectl("wait", f"sbr/{name}", "--for=condition=Finished", "--timeout=60s")
    assert namespace.status(name) == {**before, "observedGeneration": 2}

    namespace.patch(name, {"ttlAfterFinished": "1s"})
    eventually(lambda: namespace.find(name) is None, "the run to be deleted")
    assert namespace.status(kept)["reason"] == "Cancelled"


def test_a_ttl_on_a_run_that_gitops_tracks_gets_a_warning(namespace):
    spec = shell("true", ttlAfterFinished="1h", **NOWHERE)
    manual = namespace.apply(spec)
    tracked = {
        "Argo CD": namespace.apply(spec, annotations={"argocd.argoproj.io/tracking-id": "app"}),
        "Flux": namespace.apply(spec, labels={"kustomize.toolkit.fluxcd.io/name": "apps"}),
    }
    for tool, name in tracked.items():
        event = eventually(lambda n=name: events(namespace, n).get("TtlWithGitOps"), "the warning")
        assert event["type"] == "Warning"
        assert f"{tool} will create it again" in event["message"]
    assert "TtlWithGitOps" not in events(namespace, manual)


def test_a_node_whose_agent_is_gone_loses_its_runs_label_and_lease(namespace, api):
    node, lease = "/api/v1/nodes/departed", f"{LEASES}/sandboxrun-node-departed"
    name = namespace.apply(shell("true", **NOWHERE))
    namespace.wait(name, reason="NoKvmNodes")
    renewed = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    try:
        labels = {"sandboxrun.dev/kvm": "true"}
        api.create("/api/v1/nodes", {"metadata": {"name": "departed", "labels": labels}})
        bound = {"phase": "Scheduled", "nodeName": "departed", "journalId": "gone"}
        api.patch(f"{namespace.runs_path}/{name}/status", {"status": bound})
        spec = {"holderIdentity": "departed", "leaseDurationSeconds": 1, "renewTime": renewed}
        api.create(LEASES, {"metadata": {"name": "sandboxrun-node-departed"}, "spec": spec})

        status = namespace.wait(name)
        assert (status["reason"], status["fault"]) == ("NodeLost", "Platform")
        assert not status["neverStarted"]
        eventually(lambda: not api.get(node)["metadata"].get("labels"), "the label to go")
        assert api.find(lease)
        api.delete(node)
        eventually(lambda: api.find(lease) is None, "the Lease to go")
    finally:
        api.delete(node)
        api.delete(lease)


def test_runs_outlive_the_controller(namespace, api, controller, occupant):
    live = namespace.apply(shell("echo once; sleep 600", limits={"timeout": "10m"}))
    before = namespace.wait(live, phase="Running")

    for signal in (SIGTERM, SIGKILL):
        controller.stop(signal)
        holder = api.get(f"{LEASES}/sandboxrun-controller")["spec"].get("holderIdentity")
        assert bool(holder) == (signal == SIGKILL)
        meanwhile = namespace.apply(occupant(1))
        controller.start()
        namespace.wait(meanwhile, phase="Scheduled")
        assert namespace.status(live) == before

    namespace.patch(live, {"cancel": True})
    assert namespace.wait(live)["stdout"] == "once\n"


@pytest.mark.long
def test_a_leader_that_was_paused_yields_to_the_one_that_took_over(namespace, api, controller):
    lease = f"{LEASES}/sandboxrun-controller"
    controller.signal(SIGSTOP)
    api.patch(lease, {"spec": {"holderIdentity": "rival"}})
    taken = datetime.now(timezone.utc)
    eventually(lambda: datetime.now(timezone.utc) - taken > timedelta(seconds=11), "the mandate")
    name = namespace.apply(shell("echo again"))
    controller.signal(SIGCONT)

    status = namespace.wait(name)
    assert status["stdout"] == "again\n"
    acquired = moment(api.get(lease)["spec"]["acquireTime"])
    assert taken + timedelta(seconds=15) < acquired < moment(status["scheduledAt"])
