"""Programs that misbehave as root in their guest, while a neighbour goes about its work."""

import json
import shlex
import subprocess
import uuid
from collections import Counter

import pytest

from harness import python, shell

MIB = 1 << 20
MACHINE = {"memory": "256Mi", "disk": "48Mi"}
PLANTED = f"planted-{uuid.uuid4().hex}"
# Prints its port, and then what each caller says.
SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
server.settimeout(600)
while True:
    client, _ = server.accept()
    said = client.recv(100)
    print(said.decode(), flush=True)
    if said == b"stop":
        break
"""

FORK_FLOOD = """
import os, time
children = 0
try:
    while True:
        if os.fork() == 0:
            time.sleep(600)
        children += 1
except BlockingIOError:
    print(children)
"""

PRYING = """
import errno, json, os, socket

def refusal(family, address):
    with socket.socket(family) as client:
        return errno.errorcode.get(client.connect_ex(address), "CONNECTED")

path, port = os.environ["PLANTED"], int(os.environ["PORT"])
print(json.dumps({
    "uid": os.getuid(),
    "files": [p for p in (path, "/proc/1/root" + path, "/../.." + path) if os.path.exists(p)],
    "disks": sorted(os.listdir("/sys/block")),
    "cards": sorted(os.listdir("/sys/class/net")),
    "loopback": refusal(socket.AF_INET, ("127.0.0.1", port)),
    "vsock": refusal(socket.AF_VSOCK, (socket.VMADDR_CID_HOST, port)),
}))
"""

STALL_INIT = """
echo stalling; sleep 1
cd /proc/1/root/sys/fs/cgroup && mkdir ice && echo 1 > ice/cgroup.procs || exit 9
echo 1 > ice/cgroup.freeze; sleep 1
echo init still relays; sleep 600
"""

# The guest's own limit is gone, so what binds is the VM's size.
ESCAPE_CGROUP = """
echo $$ > /proc/1/root/sys/fs/cgroup/cgroup.procs || exit 9
exec dd if=/dev/zero of=/dev/null bs=512M count=1
"""


@pytest.fixture(scope="module")
def planted(node):
    path = f"{node.state_dir}/{PLANTED}"
    node.shell(f"echo secret > {path} && chmod 644 {path}")
    yield path
    node.shell(f"rm {path}")


def say(node, port, word):
    client = f"import socket; socket.create_connection(('127.0.0.1', {port})).send(b'{word}')"
    node.shell(f"python3 -c {shlex.quote(client)}")


@pytest.fixture(scope="module", params=["image", pytest.param("pool", marks=pytest.mark.long)])
def results(request, module_namespace, node, planted):
    """Each program's status; under "neighbour" a harmless run's, and under "heard" the server's."""
    run_all = run_on_pools if request.param == "pool" else run_beside_a_neighbour
    command = node.argv(f"python3 -c {shlex.quote(SERVER)}")
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as server:
        port = int(server.stdout.readline())
        try:
            statuses = run_all(module_namespace, programs(planted, port))
        finally:
            say(node, port, "stop")
        return {**statuses, "heard": server.stdout.read().split()}


def programs(planted, port):
    def limits(**own):
        return {**MACHINE, "timeout": "4m", **own}

    spin = "echo spinning; while :; do :; done"
    targets = [{"name": "PLANTED", "value": planted}, {"name": "PORT", "value": str(port)}]
    fill = "dd if=/dev/zero of=/fill bs=64k; stat -c %s /fill; echo x > /tmp/more"
    panic = "echo before; sleep 2; echo c > /proc/sysrq-trigger; sleep 600"
    return {
        "loop": shell(spin, limits=limits(timeout="8s", cpu="250m")),
        "cpu": shell(spin, limits=limits(cpuTime="3s")),
        "memory": python("b'x' * (512 << 20)", limits=limits()),
        "escape": shell(ESCAPE_CGROUP, limits=limits()),
        "forks": python(FORK_FLOOD, limits=limits(processes=12)),
        "disk": shell(fill, limits=limits()),
        "prying": python(PRYING, env=targets, limits=limits()),
        "output": shell("cat /dev/zero", limits=limits(timeout="12s", output="1Ki")),
        "panic": shell(panic, limits=limits()),
    }


def run_beside_a_neighbour(namespace, specs):
    """The neighbour is running before the first of them starts."""
    neighbour = namespace.apply(shell("sleep 20; echo fine", limits={"timeout": "5m"}))
    namespace.wait(neighbour, phase="Running")
    return {**namespace.run_all(specs), "neighbour": namespace.wait(neighbour)}


def run_on_pools(namespace, specs):
    """The same, each on a warm VM."""
    templates = {}
    for (image, command), size in Counter(
        (s["image"], *s["command"]) for s in specs.values()
    ).items():
        template = {"image": image, "command": [command], "limits": MACHINE, "pool": {"size": size}}
        templates[image] = namespace.templates.create(template)
    for spec in specs.values():
        spec["template"] = templates[spec.pop("image")]
    statuses = run_beside_a_neighbour(namespace, specs)
    for template in templates.values():
        namespace.templates.delete(template)
    assert {statuses[key]["startedFrom"] for key in specs} == {"Pool"}
    return statuses


def test_an_endless_loop_times_out_at_its_cpu_rate(results):
    status = results["loop"]
    assert (status["reason"], status["fault"]) == ("Timeout", "Program")
    assert "exitCode" not in status
    usage = status["usage"]
    assert usage["wallMillis"] >= 8000
    assert usage["cpuMillis"] <= 0.3 * usage["wallMillis"]


def test_an_endless_loop_runs_out_of_cpu_time(results):
    status = results["cpu"]
    assert (status["reason"], status["stdout"]) == ("CpuTimeExceeded", "spinning\n")
    assert status["usage"]["cpuMillis"] >= 3000


def test_touching_twice_the_memory_is_out_of_memory(results):
    status = results["memory"]
    assert status["reason"] == "OutOfMemory"
    assert 250 * MIB < status["usage"]["peakMemoryBytes"] <= 257 * MIB


def test_leaving_the_guests_cgroup_gains_no_memory(results):
    assert (results["escape"]["reason"], results["escape"]["exitCode"]) == ("NonZeroExit", 137)


def test_fork_fails_at_the_limit(results):
    assert (results["forks"]["reason"], results["forks"]["stdout"]) == ("Completed", "11\n")


def test_the_disk_is_full_at_the_limit(results):
    status = results["disk"]
    assert status["reason"] == "NonZeroExit"
    assert "No space left on device" in status["stderr"]
    assert 48 * MIB <= int(status["stdout"]) <= 49 * MIB


def test_a_file_on_the_host_is_out_of_reach(results):
    seen = json.loads(results["prying"]["stdout"])
    assert (seen["uid"], seen["files"], seen["disks"]) == (0, [], ["vda", "vdb", "vdc"])


def test_a_server_on_the_hosts_loopback_is_out_of_reach(results):
    seen = json.loads(results["prying"]["stdout"])
    assert seen["cards"] == ["dummy0", "lo"]
    assert (seen["loopback"], seen["vsock"]) == ("ECONNREFUSED", "ECONNRESET")
    assert results["heard"] == [b"stop"]


def test_endless_output_is_counted_and_cut(results):
    status = results["output"]
    assert (status["reason"], status["truncated"]) == ("Timeout", True)
    assert len(status["stdout"]) <= 1024 < status["stdoutBytes"]


@pytest.mark.long
def test_a_stalled_init_times_out_from_the_host(namespace):
    status = namespace.run(shell(STALL_INIT, limits={"timeout": "40s"}))
    assert (status["reason"], status["stdout"]) == ("Timeout", "stalling\n")
    assert "peakMemoryBytes" not in status["usage"]


def test_a_kernel_panic_is_a_crashed_guest(results):
    status = results["panic"]
    assert (status["reason"], status["fault"]) == ("GuestCrashed", "Program")
    assert "Kernel panic" in status["message"]
    assert status["stdout"] == "before\n"


def test_the_neighbour_succeeds_and_nothing_is_left(results, node):
    assert (results["neighbour"]["reason"], results["neighbour"]["stdout"]) == (
        "Completed",
        "fine\n",
    )
    node.assert_nothing_left()


def test_the_vmm_is_in_its_jail(namespace, node, agent):
    namespace.wait(namespace.apply(shell("sleep 600", limits={"cpu": 2})), phase="Running")
    (pid,) = node.vmm_pids()

    threads = node.shell(f"cat /proc/{pid}/task/*/status").stdout.split("Name:\t")[1:]
    ours = [thread for thread in threads if not thread.startswith("kvm-")]
    assert sorted(thread.split()[0] for thread in ours) == ["sandboxrun-vmm", "vcpu0", "vcpu1"]
    for thread in ours:
        fields = dict(line.split(":", 1) for line in thread.splitlines()[1:])
        assert [int(fields[name]) for name in ("Seccomp", "NoNewPrivs", "CapPrm")] == [2, 1, 0]
        assert min(map(int, (fields["Uid"] + fields["Gid"]).split())) >= 1 << 30

    assert node.shell(f"ls -A /proc/{pid}/root/").stdout == ""
    for kind in ("pid", "mnt", "net", "ipc", "uts", "cgroup"):
        links = node.shell(f"readlink /proc/{pid}/ns/{kind}; readlink /proc/{agent.pid}/ns/{kind}")
        assert len(set(links.stdout.split())) == 2, kind
