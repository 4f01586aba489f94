"""What `make up` promises to the developer whose machine it runs on."""

import http.client
import json
import os
import ssl
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from cluster import object_store, pki, ports
from cluster.daemon import Daemon
from cluster.paths import ENV_FILE, STATE
from harness import Api, shell

LISTENING = "0A"
LOOPBACK = "0100007F"


def listening_addresses(pid):
    descriptors = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            descriptors.add(str(descriptor.readlink()))
    tables = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
    rows = [row.split() for t in tables if t.exists() for row in t.read_text().splitlines()[1:]]
    ours = (row for row in rows if row[3] == LISTENING and f"socket:[{row[9]}]" in descriptors)
    return {row[1].split(":")[0] for row in ours}


def get_without_credentials(server, path):
    context = ssl.create_default_context(cafile=pki.AUTHORITY.certificate)
    with closing(http.client.HTTPSConnection(ports.address(server), context=context)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


def test_servers_listen_on_loopback_only(node):
    names = ["etcd", "kube-apiserver", "registry", "object-store", "controller"]
    for name in names + (["emulated-host", "ssh"] if node.emulated else []):
        assert listening_addresses(Daemon(name).pid) == {LOOPBACK}, name
    assert listening_addresses(Daemon("kube-controller-manager").pid) == set()


def test_other_users_of_the_machine_are_kept_out(api):
    assert STATE.stat().st_mode & 0o077 == 0
    assert get_without_credentials("kube-apiserver", "/version") == 401
    for server in ("etcd", "etcd-peers"):
        with pytest.raises((ssl.SSLError, ConnectionResetError, BrokenPipeError)):
            get_without_credentials(server, "/version")


def test_the_programs_have_their_pods_credentials(node):
    tokens = {
        "agent": node.shell(f"cat {node.root}/pod/token").stdout,
        "controller": (STATE / "controller.token").read_text(),
    }
    for name, token in tokens.items():
        review = Api(token).create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        user = review["status"]["userInfo"]
        assert user["username"] == f"system:serviceaccount:sandboxrun-system:sandboxrun-{name}"
        assert user["extra"]["authentication.kubernetes.io/node-name"] == [node.name]


def test_the_env_file_gives_the_tools_and_the_sample_images(api):
    script = """
        . "$0" && command -v kubectl helm kubectl-sandbox >/dev/null
        kubectl get --raw /readyz >/dev/null
        curl -fsS --noproxy '*' "http://$SANDBOXRUN_REGISTRY/v2/_catalog?n=1000"
    """
    output = subprocess.check_output(["sh", "-ec", script, ENV_FILE])
    assert {"busybox", "node", "python"} <= set(json.loads(output)["repositories"])


def test_the_env_file_leads_to_the_store(api):
    script = """
        . "$0" && . "$SANDBOXRUN_S3_ENV"
        curl -fsS --noproxy '*' --aws-sigv4 "aws:amz:$AWS_REGION:s3" \
            --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
            --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$SANDBOXRUN_S3_ENDPOINT/"
    """
    buckets = subprocess.check_output(["sh", "-ec", script, ENV_FILE], text=True)
    assert f"<Name>{object_store.BUCKET}</Name>" in buckets


def test_an_emulated_host_keeps_the_agent_off_its_first_cpu(node, agent):
    """CPUS in cluster/emulated.py says why."""
    cpus = node.shell(f"python3 -Sc 'import os; print(*os.sched_getaffinity({agent.pid}))'").stdout
    assert set(map(int, cpus.split())) == ({1, 2} if node.emulated else os.sched_getaffinity(0))


def test_the_harness_sees_what_a_live_run_holds(namespace, node):
    """Else every `assert_nothing_left` would pass for the wrong reason."""
    name = namespace.apply(shell("sleep 600", limits={"timeout": "10m"}))
    namespace.wait(name, phase="Running")
    assert node.vmm_pids()
    held = "\n".join(node.leftovers())
    assert "process " in held
    assert "/vms/" in held
    assert "(deleted)" in held

    namespace.delete(name)
    node.assert_nothing_left()
