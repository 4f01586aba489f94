"""A program finds in its guest what it would find in a container."""

import json
from datetime import datetime

import pytest

from harness import BUSYBOX, python, shell

PATIENT = {"timeout": "4m"}

AS_A_USER = """
import json, multiprocessing, os, pty, signal, socket, stat

def echoes(family, host):
    with socket.create_server((host, 80), family=family):
        socket.create_connection((host, 80)).close()
    return True

with multiprocessing.Pool(2) as pool:
    squares = pool.map(abs, [-1, -2, -3])
with open("/dev/stdout", "w") as reopened:
    json.dump({
        "uid": os.getuid(),
        "pool": squares,
        "modes": [oct(stat.S_IMODE(os.stat(path).st_mode)) for path in ("/tmp", "/dev/shm")],
        "loopback": [echoes(socket.AF_INET, "localhost"), echoes(socket.AF_INET6, "::1")],
        "own name": socket.gethostbyname(socket.gethostname()),
        "terminal": os.isatty(pty.openpty()[1]),
        "blocked signals": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "cpus": os.cpu_count(),
    }, reopened)
"""

# Prints one line for each fact: a name, and what was found.
AS_ROOT = """
echo id $(id -u) $HOME $(pwd) $(umask)
echo ignored $(grep SigIgn /proc/self/status | cut -f2)
echo descriptors $(ls /proc/self/fd)
echo limits $(cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/pids.max)
orphan=$(sh -c 'sleep 0.1 >/dev/null & echo $!')
while [ -e /proc/$orphan ]; do sleep 0.1; done
echo reaped yes
echo x > /etc/new && mv /bin /moved && echo writable $(/moved/cat /etc/new)
"""

ATTEMPTS = """
try() { name=$1; shift; if ("$@") 2>/dev/null; then echo $name yes; else echo $name no; fi; }
for folder in /etc /tmp /out /dev/shm; do try write:$folder touch $folder/file; done
for folder in /tmp /out /dev/shm; do
    printf '#!/bin/sh\\n' > $folder/program; chmod +x $folder/program
    try run:$folder $folder/program
done
try dots test -d /tmp/../../etc
try userns unshare -U true
echo uid $(id -u)
echo privileges $(grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status | cut -f2)
"""


def facts(status):
    assert status["reason"] == "Completed", status
    return dict(line.split(" ", 1) for line in status["stdout"].splitlines())


@pytest.fixture(scope="module")
def results(module_namespace):
    most = "dd if=/dev/zero of=/dev/null bs=60M count=1"
    return module_namespace.run_all(
        {
            "user": python(AS_A_USER, runAsUser=1000, limits={"cpu": 2, **PATIENT}),
            "root": shell(AS_ROOT, limits={"memory": "100Mi", "processes": 77, **PATIENT}),
            "read-only": shell(ATTEMPTS, readOnlyRoot=True, limits=PATIENT),
            "unprivileged": shell(ATTEMPTS, unprivileged=True, limits=PATIENT),
            "clock": {"image": BUSYBOX, "command": ["date", "+%s"]},
            "most memory": shell(most, limits={"memory": "64Mi", **PATIENT}),
            "large file": shell(
                "dd if=/dev/zero of=/large bs=64k count=1024", limits={"memory": "16Mi", **PATIENT}
            ),
        }
    )


def test_multiprocessing_works_for_an_ordinary_user(results):
    seen = json.loads(results["user"]["stdout"])
    assert (seen["uid"], seen["pool"], seen["modes"]) == (1000, [1, 2, 3], ["0o1777"] * 2)


def test_loopback_terminals_and_several_cpus_are_there(results):
    seen = json.loads(results["user"]["stdout"])
    assert (seen["loopback"], seen["own name"]) == ([True, True], "127.0.1.1")
    assert (seen["terminal"], seen["blocked signals"], seen["cpus"]) == (True, [], 2)


def test_root_starts_clean_and_orphans_are_reaped(results):
    seen = facts(results["root"])
    # A shell ignores SIGQUIT by itself.
    assert int(seen.pop("ignored"), 16) & ~0b100 == 0
    assert seen == {
        "id": "0 /root / 0022",
        "descriptors": "0 1 2 3",
        "limits": f"{100 << 20} 77",
        "reaped": "yes",
        "writable": "x",
    }


def test_a_read_only_root_leaves_scratch_writable(results):
    seen = facts(results["read-only"])
    assert (seen["uid"], seen["write:/etc"], seen["userns"]) == ("0", "no", "yes")
    for folder in ("/tmp", "/out", "/dev/shm"):
        assert (seen[f"write:{folder}"], seen[f"run:{folder}"]) == ("yes", "yes")


def test_unprivileged_has_no_way_up(results):
    seen = facts(results["unprivileged"])
    assert (seen["uid"], seen["userns"], seen["dots"]) == ("65534", "no", "yes")
    assert seen["privileges"] == f"{0:016} {0:016} 1"
    for folder in ("/tmp", "/out", "/dev/shm"):
        assert (seen[f"write:{folder}"], seen[f"run:{folder}"]) == ("yes", "no")


def test_the_memory_limit_is_the_programs_own(results):
    assert results["most memory"]["reason"] == "Completed"
    assert results["most memory"]["usage"]["peakMemoryBytes"] >= 60 << 20


@pytest.mark.long
def test_memory_goes_on_above_the_device_hole(namespace):
    status = namespace.run(shell("grep MemTotal /proc/meminfo", limits={"memory": "3200Mi"}))
    assert int(status["stdout"].split()[1]) >= 3200 * 1024


def test_a_file_larger_than_memory_can_be_written(results):
    assert results["large file"]["reason"] == "Completed"


def test_the_clock_is_the_hosts(results):
    status = results["clock"]
    started, finished = (
        datetime.fromisoformat(status[field].replace("Z", "+00:00")).timestamp()
        for field in ("startedAt", "finishedAt")
    )
    assert started - 1 <= int(status["stdout"]) <= finished + 1
