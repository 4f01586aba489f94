"""Pulls from real registries: logins, a private authority, a mirror, an index, and limits."""

import base64
import json
import secrets
import socket
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

import private_registry
from cluster import pki
from cluster import registry as open_registry
from layers import file, layer
from private_registry import PASSWORD, USER

INDEX_TYPE = "application/vnd.oci.image.index.v1+json"


@pytest.fixture(scope="module")
def hosts(tmp_path_factory, module_agent):
    """Registries that all hold the same images, and an agent that is set up for them."""
    folder = tmp_path_factory.mktemp("registries")
    with ExitStack() as stack:

        def serve(settings):
            return stack.enter_context(private_registry.serve(folder, settings))

        # Bound but not listening, so it refuses every connection.
        unreachable = stack.enter_context(socket.socket())
        unreachable.bind(("127.0.0.1", 0))
        hosts = SimpleNamespace(
            basic=serve(private_registry.with_password(folder)),
            bearer=serve(stack.enter_context(private_registry.with_tokens(folder))),
            trusted=serve(private_registry.with_tls()),
            untrusted=serve(private_registry.with_tls()),
            plain=serve({}),
            fallback=serve({}),
            down=f"127.0.0.1:{unreachable.getsockname()[1]}",
        )
        registries = [
            {"host": hosts.trusted, "caBundle": pki.AUTHORITY.certificate.read_text()},
            {"host": hosts.down, "mirror": f"https://{hosts.trusted}"},
            {"host": hosts.fallback, "mirror": f"http://{hosts.down}", "plainHttp": True},
            # An entry of its own takes each out of the cluster's plainHttp for every port.
            {"host": hosts.untrusted},
            {"host": hosts.plain},
        ]
        limits = {"--max-image-size": "16Mi", "--max-image-entries": "2000"}
        module_agent.restart(limits, registries=registries)
        yield hosts


@pytest.fixture(scope="module")
def repository(registry):
    name = registry.push(registry.busybox_layers(), {"Cmd": ["echo", "pulled"]})
    return name.partition("/")[2]


def pull_secret(namespace, name, host, password, legacy=False):
    auths = {host: {"auth": base64.b64encode(f"{USER}:{password}".encode()).decode()}}
    kind, content = ("dockercfg", auths) if legacy else ("dockerconfigjson", {"auths": auths})
    namespace.secret(name, {f".{kind}": json.dumps(content)}, f"kubernetes.io/{kind}")
    return {"name": name}


def assert_refused(status, cause):
    assert status["reason"] == "ImagePullFailed", status
    assert cause in status["message"]


@pytest.mark.parametrize("scheme", [pytest.param("basic", marks=pytest.mark.long), "bearer"])
def test_a_private_image_needs_the_right_secret_even_once_it_is_cached(
    scheme, hosts, repository, namespace, module_namespace
):
    host = getattr(hosts, scheme)
    image = f"{host}/{repository}"
    wrong = pull_secret(namespace, "wrong", host, "guessed")
    right = pull_secret(namespace, "right", host, PASSWORD, legacy=scheme == "basic")
    status = namespace.run({"image": image, "imagePullSecrets": [wrong, right]})
    assert status.get("stdout") == "pulled\n", status

    refused = namespace.run({"image": image, "imagePullSecrets": [wrong]})
    assert_refused(refused, "refused the pull secret")
    assert "guessed" not in refused["message"]
    assert_refused(namespace.run({"image": image}), "imagePullSecrets has none")

    other = module_namespace
    by_digest = f"{image}@{status['imageDigest']}"
    for name in (image, by_digest):
        assert_refused(other.run({"image": name}), "imagePullSecrets has none")
    own = pull_secret(other, scheme, host, PASSWORD)
    assert other.run({"image": by_digest, "imagePullSecrets": [own]})["stdout"] == "pulled\n"


def test_tls_needs_a_known_authority_and_mirror_and_registry_stand_in_for_each_other(
    hosts, repository, namespace
):
    names = ("trusted", "down", "fallback", "untrusted", "plain")
    statuses = namespace.run_all(
        {name: {"image": f"{getattr(hosts, name)}/{repository}"} for name in names}
    )
    for name in ("trusted", "down", "fallback"):
        assert statuses[name].get("stdout") == "pulled\n", statuses[name]
    assert_refused(statuses["untrusted"], "caBundle")
    assert_refused(statuses["plain"], "plainHttp")


def test_an_index_gives_the_image_for_this_platform(registry, namespace):
    repository = f"test-{secrets.token_hex(4)}"

    def member(platform):
        os, architecture = platform.split("/")
        image = open_registry.Image.of(registry.busybox_layers(), {"Cmd": ["echo", platform]})
        open_registry.push(repository, architecture, image)
        return {
            "mediaType": open_registry.MANIFEST_TYPE,
            "digest": open_registry.digest(image.manifest),
            "size": len(image.manifest),
            "platform": {"os": os, "architecture": architecture},
        }

    def push_index(tag, members):
        index = {"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": members}
        content = json.dumps(index).encode()
        name = open_registry.push(repository, tag, open_registry.Image(content, []))
        return name, open_registry.digest(content)

    foreign = [member("unknown/unknown"), member("linux/arm64"), member("linux/s390x")]
    name, digest = push_index("all", [*foreign, member("linux/amd64")])
    status = namespace.run({"image": name})
    assert (status["stdout"], status["imageDigest"]) == ("linux/amd64\n", digest)
    status = namespace.run({"image": push_index("foreign", foreign)[0]})
    assert_refused(status, "not built for linux/amd64, but for linux/arm64, linux/s390x")


def test_the_operators_limits_refuse_an_image(hosts, registry, namespace):
    bomb = layer(*(file(f"zeros-{number}", bytes(1 << 20)) for number in range(17)))
    crowd = layer(*(file(str(number)) for number in range(2001)))
    statuses = namespace.run_all(
        {"bomb": {"image": registry.push([bomb])}, "crowd": {"image": registry.push([crowd])}}
    )
    assert_refused(statuses["bomb"], "larger than the limit of 16Mi")
    assert_refused(statuses["crowd"], "limit of 2000 entries")
