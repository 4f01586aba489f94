"""Runs on a node whose agent dies, stops, hangs, is cut off, or cannot boot a guest."""

from signal import Signals

import pytest

from audit_log import events, lines_of
from cluster import object_store
from executions import SLEEPER, executions, start_sleeper
from harness import eventually, shell
from valve import Valve, before_the_api_server

KVM_LABEL = "sandboxrun.dev/kvm"
SHORT_LEASE = {"--lease-duration": "12s"}


@pytest.fixture
def api_valve(node):
    with before_the_api_server(node) as valve_and_env:
        yield valve_and_env


def kept_results(node):
    return node.shell(f"ls {node.state_dir}/results").stdout.split()


def is_labelled(api, node):
    return KVM_LABEL in api.get(f"/api/v1/nodes/{node.name}")["metadata"]["labels"]


def ending(status):
    return status["reason"], status.get("fault"), status["neverStarted"]


def test_a_killed_agent_reports_each_run_truly(namespace, node, registry, api_valve, agent):
    valve, env = api_valve
    agent.restart(env=env)
    namespace.secret("token", {"value": "not-for-the-disk"})
    source = {"secretKeyRef": {"name": "token", "key": "value"}}
    secret = [{"name": "TOKEN", "valueFrom": source}]
    with Valve(registry.address) as slow_registry:
        slow_registry.shut()
        pulling = namespace.apply(shell("echo pulled", image=f"{slow_registry.address}/busybox"))
        running = start_sleeper(namespace, env=secret)
        deleted = namespace.get(start_sleeper(namespace))["metadata"]
        finished = namespace.apply(shell("sleep 3; echo done; exit 7", env=secret))
        namespace.wait(finished, phase="Running")
        valve.shut()
        result = f"{node.state_dir}/results/{namespace.get(finished)['metadata']['uid']}.json"
        eventually(lambda: node.shell(f"test -s {result}", check=False).returncode == 0, result)
        agent.kill()

        eventually(lambda: not node.vmm_pids(), "the VMs to die with the agent", 20)
        assert namespace.status(finished)["phase"] == "Running"
        kept = node.shell(f"cat {node.state_dir}/journal {result} | tr -d '\\0'").stdout
        assert namespace.get(running)["metadata"]["uid"] in kept
        assert "not-for-the-disk" not in kept + agent.log()
        namespace.delete(deleted["name"])
        slow_registry.open()
        agent.start()
        assert namespace.wait(pulling)["stdout"] == "pulled\n"

    assert ending(namespace.wait(running)) == ("AgentRestarted", "Platform", False)
    status = namespace.wait(finished)
    assert (status["reason"], status["exitCode"], status["stdout"]) == ("NonZeroExit", 7, "done\n")
    for name in (pulling, running, finished):
        assert executions(agent, namespace.get(name)) == 1
    for run, reason, recovered in [
        (namespace.get(finished)["metadata"], "NonZeroExit", False),
        (namespace.get(running)["metadata"], "AgentRestarted", True),
        (deleted, "AgentRestarted", True),
    ]:
        _start, end = lines_of(node, run["uid"])
        assert (end["name"], end["reason"], end["recovered"]) == (run["name"], reason, recovered)
    node.assert_nothing_left()
    assert kept_results(node) == []


@pytest.mark.long
def test_a_transfer_that_hangs_holds_up_nothing_and_loses_no_verdict(namespace, node, agent):
    def start_upload(code):
        script = f"echo done; head -c 300000 /dev/zero > /out/large; exit {code}"
        name = namespace.apply(shell(script, limits={"memory": "32Mi"}))
        uid = namespace.get(name)["metadata"]["uid"]
        eventually(lambda: f"{uid}.json" in kept_results(node), "the verdict on the disk")
        return name, uid

    def verdict(name):
        status = namespace.wait(name)
        return status["reason"], status["exitCode"], status["stdout"]

    url = object_store.put(object_store.PUBLIC_BUCKET, f"{namespace.name}/in", b"in")
    fetching = shell("cat /in/a", inputs=[{"path": "a", "s3": {"url": url}}])
    with Valve(object_store.address()) as store:
        store.shut()
        flags = {"--store-endpoint": f"http://{store.address}", "--shutdown-grace": "1s"}
        agent.restart(flags)
        late = namespace.apply(fetching | {"startTimeout": "15s"})
        namespace.delete(start_upload(0)[0])
        status = namespace.wait(late)
        assert ending(status) == ("StartTimeout", "Spec", True)
        node.assert_nothing_left()

        stopped, _ = start_upload(7)
        agent.restart(flags)
        assert verdict(stopped) == ("NonZeroExit", 7, "done\n")
        status = namespace.status(stopped)
        assert "told to stop" in status["message"]
        assert "dropped" in status["outputs"][0]

        unstarted = namespace.apply(fetching)
        namespace.wait(unstarted, lambda status: "inputs" in status.get("message", ""))
        killed, uid = start_upload(0)
        agent.kill()
    agent.start()
    assert verdict(killed) == ("OutputUploadFailed", 0, "done\n")
    lines = lines_of(node, uid)
    assert (events(lines), lines[-1]["exitCode"]) == (["start", "end"], 0)
    assert namespace.wait(unstarted)["stdout"] == "in"
    assert kept_results(node) == []


@pytest.mark.long
def test_vms_end_before_their_node_is_called_lost(namespace, api, node, api_valve, agent):
    valve, env = api_valve
    agent.restart(SHORT_LEASE, env=env)

    def lose_a_run(fault):
        name = start_sleeper(namespace)
        fault()
        status = namespace.wait(name, timeout=90)
        assert node.vmm_pids() == []
        assert ending(status) == ("NodeLost", "Platform", False)
        return namespace.get(name)

    # Its requests hang. It stops the VM itself, and takes runs again once it is back in touch.
    pid = agent.pid
    cut_off = lose_a_run(valve.shut)
    assert agent.pid == pid
    valve.open()

    # It is paused, and stays away for good.
    paused = lose_a_run(lambda: agent.stop(Signals.SIGSTOP, wait=False))
    assert agent.pid is None

    agent.start()
    eventually(lambda: is_labelled(api, node), "the label")
    node.assert_nothing_left()
    for run in (cut_off, paused):
        assert namespace.get(run["metadata"]["name"]) == run
        assert executions(agent, run) == 1
    assert kept_results(node) == []


@pytest.mark.long
def test_a_node_that_lost_its_state_repeats_nothing(namespace, node, agent):
    name = start_sleeper(namespace)
    agent.kill()
    # The images stay, to spare other tests their pulls.
    node.shell(f"cd {node.state_dir} && rm -r journal results scratch")
    agent.start()

    lost = namespace.wait(name)
    assert ending(lost) == ("NodeLost", "Platform", False)
    later = namespace.run(shell("true"))
    assert later["phase"] == "Succeeded"
    assert later["journalId"] != lost["journalId"]
    assert executions(agent, namespace.get(name)) == 1
    node.assert_nothing_left()


@pytest.mark.long
def test_a_stopping_agent_finishes_reports_or_gives_back(namespace, api, node, registry, agent):
    agent.restart({"--shutdown-grace": "12s"})
    with Valve(registry.address) as slow_registry:
        slow_registry.shut()
        pulling = namespace.apply(SLEEPER | {"image": f"{slow_registry.address}/busybox"})
        endless = start_sleeper(namespace)
        short = namespace.apply(shell("sleep 3; echo done"))
        namespace.wait(short, phase="Running")
        agent.stop(wait=False)

        assert "nodeName" not in namespace.wait(pulling, phase="Pending")
        late = namespace.apply(shell("true"))
        agent.wait_for_exit()

    assert namespace.status(short)["stdout"] == "done\n"
    status = namespace.status(endless)
    assert ending(status) == ("AgentRestarted", "Platform", False)
    assert status["stdout"] == "before\n"
    assert namespace.status(late)["phase"] == "Pending"
    assert not is_labelled(api, node)
    assert node.leftovers() == []


def test_without_kvm_a_run_waits_and_doctor_says_what_to_fix(namespace, api, node, agent):
    device = f"{node.root}/kvm-to-come"
    node.shell(f"rm -f {device}")
    # Killed, so that it is the failed probe that removes the label.
    agent.kill()
    agent.start({"--kvm-device": device})
    pid = agent.pid
    eventually(lambda: not is_labelled(api, node), "the label to go")

    name = namespace.apply(shell("echo at last"))
    namespace.wait(name, phase="Pending", reason="NoKvmNodes")
    eventually(lambda: device in namespace.cli("nodes").stdout, "the node's report")
    doctor = namespace.cli("doctor")
    assert doctor.returncode != 0
    assert f"cannot open {device}" in doctor.stdout
    assert "nested virtualization" in doctor.stdout

    node.shell(f"ln -s /dev/kvm {device}")
    assert namespace.wait(name)["stdout"] == "at last\n"
    assert agent.pid == pid
    node.shell(f"rm {device}")
