"""What the kubelet stand-in makes of a pod's spec."""

import base64
from pathlib import PurePath

import pytest

from cluster import containers
from cluster.commands import ClusterError


class FakeApi:
    def find(self, path):
        return {
            "/api/v1/namespaces/ns/secrets/keys": {"data": {"id": base64.b64encode(b"hidden")}},
            "/api/v1/namespaces/ns/configmaps/roots": {"data": {"a": "first", "b": "second"}},
        }.get(path)

    get = find


def pod(volume=None, args=(), env=()):
    container = {"args": args, "env": env, "volumeMounts": [{"name": "v", "mountPath": "/etc/v"}]}
    spec = {
        "nodeName": "n",
        "containers": [container],
        "volumes": [{"name": "v", **(volume or {})}],
    }
    return {"metadata": {"name": "p", "namespace": "ns"}, "spec": spec}


def test_flags_repeat_move_and_are_replaced():
    args = ["--a=1", "--a=2", "--b=1", "--b=2", "--c=1", "--on", "--in=/etc/v/f", "--out=/etc/vv"]
    env = [
        {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "id"}}},
    ]
    flags = {"--b": ["3", "4"], "--c": [], "--d": "5"}
    spec = pod(args=[*args, "--node=$(NODE)"], env=env)
    assert containers.command(FakeApi(), spec, "agent", PurePath("/m"), flags, {"X": "y"}) == [
        *("env", "-i", "NODE=n", "KEY=hidden", "X=y", "agent"),
        *("--a=1", "--a=2", "--on", "--in=/m/etc/v/f", "--out=/etc/vv", "--node=n"),
        *("--b=3", "--b=4", "--d=5"),
    ]


@pytest.mark.parametrize(
    ("volume", "files"),
    [
        ({"hostPath": {"path": "/x"}}, {}),
        ({"secret": {"secretName": "keys"}}, {"/etc/v/id": "hidden"}),
        ({"secret": {"secretName": "absent", "optional": True}}, {}),
        (
            {"configMap": {"name": "roots", "items": [{"key": "b", "path": "sub/b"}]}},
            {"/etc/v/sub/b": "second"},
        ),
        (
            {"projected": {"sources": [{"secret": {"name": "keys"}}, {"serviceAccountToken": {}}]}},
            {"/etc/v/id": "hidden"},
        ),
    ],
)
def test_a_volume_gives_its_files(volume, files):
    assert containers.mounted_files(FakeApi(), pod(volume)) == files


def test_a_missing_key_is_named():
    volume = {"configMap": {"name": "roots", "items": [{"key": "c", "path": "c"}]}}
    with pytest.raises(ClusterError, match="the configMap roots has no key c"):
        containers.mounted_files(FakeApi(), pod(volume))
