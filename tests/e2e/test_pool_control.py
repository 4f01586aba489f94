"""The controller's side of templates: readiness, scaling, rolls, failures and room."""

import pytest

from harness import BUSYBOX, eventually, holds


def template(prepare, size):
    return {
        "image": BUSYBOX,
        "command": ["sh"],
        "prepare": prepare,
        "prepareLimits": {"memory": "256Mi", "disk": "512Mi"},
        "pool": {"size": size},
    }


def reads_version(name, **fields):
    return {"template": name, "script": "cat /version", **fields}


def test_a_template_becomes_ready_scales_rolls_and_goes(namespace, node):
    templates = namespace.templates
    early = namespace.apply(reads_version("tool"))
    assert "does not exist" in namespace.wait(early, reason="TemplateNotReady")["message"]
    templates.create(template("echo one >/version", 1), "tool")
    first = templates.get("tool")["status"]
    status = namespace.wait(early)
    assert (status["stdout"], status["imageDigest"]) == ("one\n", first["imageDigest"])

    namespace.kubectl("scale", "sbt/tool", "--replicas=2")
    scaled = templates.wait_ready("tool")
    assert (scaled["readyVMs"], scaled["revision"]) == (2, first["revision"])

    templates.patch("tool", {"prepare": "echo two >/version"})
    versions = []
    while "two\n" not in versions:
        status = namespace.run(reads_version("tool"))
        assert status["phase"] == "Succeeded", status
        versions.append(status["stdout"])
        assert len(versions) < 500
    assert set(versions[:-1]) == {"one\n"}
    assert templates.wait_ready("tool")["revision"] != first["revision"]

    templates.patch("tool", {"prepare": "echo no such package >&2; exit 3"})
    stalled = templates.wait("tool", lambda status: holds(status, "Stalled"))
    assert not holds(stalled, "Ready")
    assert "no such package" in stalled["log"]
    assert namespace.run(reads_version("tool"))["stdout"] == "two\n"

    templates.delete("tool")
    node.assert_nothing_left()


def test_a_template_that_no_node_takes_says_why(namespace):
    nowhere = {"nodeSelector": {"example.com/pool": "none"}}
    name = namespace.templates.apply(template("true", 1) | nowhere)
    status = namespace.templates.wait(name, lambda status: "nodeSelector" in status["message"])
    assert not holds(status, "Ready")
    waiting = namespace.apply(reads_version(name))
    assert "1 not matching" in namespace.wait(waiting, reason="TemplateNotReady")["message"]


@pytest.mark.long
def test_a_pool_yields_to_a_run_and_outlives_the_controller(namespace, node, agent, controller):
    # Three default VMs fit.
    agent.restart({"--memory": "1Gi"})
    name = namespace.templates.create(template("echo one >/version", 3))

    large = namespace.apply(
        {"template": name, "script": "sleep 600", "limits": {"memory": "800Mi"}}
    )
    namespace.wait(large, phase="Running")
    namespace.templates.wait(name, lambda status: status["readyVMs"] == 0)
    namespace.delete(large)
    before = namespace.templates.wait_ready(name)

    warm = eventually(lambda: len(pids := node.vmm_pids()) == 3 and pids, "the pool's VMs")
    controller.restart()
    eventually(lambda: "an agent connected" in controller.log(), "the link")
    assert namespace.run(reads_version(name))["startedFrom"] == "Pool"
    assert namespace.templates.wait_ready(name)["revision"] == before["revision"]
    # The used VM is torn down after its result is stored.
    eventually(lambda: len(set(warm) & set(node.vmm_pids())) == 2, "only the used VM to go")
