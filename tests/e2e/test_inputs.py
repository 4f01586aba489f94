"""Files under /in."""

import base64
import hashlib
import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cluster import object_store
from cluster.object_store import PUBLIC_BUCKET, TENANT_BUCKET
from harness import BUSYBOX, eventually, shell

EVERY_BYTE = bytes(range(256))
LARGE = random.Random(1).randbytes(700_000)
# Prints each file's checksum, and then whatever it could change.
SURVEY = """
    cd /in && find . -type f -exec sha256sum {} +
    exec 2>/dev/null
    echo x >> sales.csv && echo changed
    touch new && echo created
    rm -f empty; test -e empty || echo removed
    chmod 777 sales.csv && echo opened
    id -u > /out/user
    """


def encoded(content):
    return base64.b64encode(content).decode()


def s3(path, url, secret=None):
    return {"path": path, "s3": {"url": url, **({"secretRef": {"name": secret}} if secret else {})}}


def checksums(status):
    assert status["reason"] == "Completed", status["message"]
    lines = (line.partition("  ./") for line in status["stdout"].splitlines())
    return {path or checksum: checksum for checksum, _, path in lines}


def checksums_of(files):
    return {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}


@pytest.fixture
def every_kind(namespace):
    """Inputs from each source, and the files that they should make."""
    config = {"data": {"a.conf": "a\r\n"}, "binaryData": {"b.bin": encoded(EVERY_BYTE)}}
    namespace.api.create(f"{namespace.path}/configmaps", {"metadata": {"name": "config"}, **config})
    namespace.secret("token", {"value": "hunter2\n", "other": "not asked for"})
    keys = {name: f"{value}\n" for name, value in object_store.tenant_credentials().items()}
    namespace.secret("s3", keys)

    def stored(key, content, bucket=TENANT_BUCKET):
        return object_store.put(bucket, f"{namespace.name}/{key}", content)

    stored("a b.txt", b"for all", PUBLIC_BUCKET)
    public = f"{object_store.endpoint()}/{PUBLIC_BUCKET}/{namespace.name}/a%20b.txt"
    odd = "-a b/$(id) 'é' \"日本\" *.txt"
    inputs = [
        {"path": "sales.csv", "text": "\ufeffa,b\r\n1,2"},
        {"path": "empty", "text": ""},
        {"path": odd, "text": "odd"},
        {"path": "deep/er/bytes", "base64": encoded(EVERY_BYTE)},
        {"path": "config", "configMap": {"name": "config"}},
        {"path": "deep/token", "secret": {"name": "token", "key": "value"}},
        s3("s3/large", stored("large", LARGE), "s3"),
        s3("s3/empty", stored("empty", b""), "s3"),
        s3("s3/odd", stored("é+%41 ?#&=.bin", EVERY_BYTE), "s3"),
        s3("s3/public", public),
    ]
    files = {
        "sales.csv": "\ufeffa,b\r\n1,2".encode(),
        "empty": b"",
        odd: b"odd",
        "deep/er/bytes": EVERY_BYTE,
        "config/a.conf": b"a\r\n",
        "config/b.bin": EVERY_BYTE,
        "deep/token": b"hunter2\n",
        "s3/large": LARGE,
        "s3/empty": b"",
        "s3/odd": EVERY_BYTE,
        "s3/public": b"for all",
    }
    return inputs, files


def check_both_users(namespace, spec, files):
    statuses = namespace.run_all({True: spec, False: {**spec, "unprivileged": True}})
    for is_root, status in statuses.items():
        assert checksums(status) == checksums_of(files)
        assert (status["outputs"][0]["text"] == "0\n") == is_root
        assert "hunter2" not in json.dumps(status)
    return statuses.values()


def test_every_kind_arrives_byte_for_byte_and_read_only(namespace, every_kind):
    inputs, files = every_kind
    check_both_users(namespace, shell(SURVEY, inputs=inputs), files)


@pytest.mark.long
def test_a_pooled_vm_gets_its_own_inputs_and_no_others(namespace, every_kind):
    inputs, files = every_kind
    template = namespace.templates.create(
        {"image": BUSYBOX, "command": ["sh"], "pool": {"size": 2}}
    )
    spec = {"template": template, "script": SURVEY, "inputs": inputs}
    assert [status["startedFrom"] for status in check_both_users(namespace, spec, files)] == [
        "Pool"
    ] * 2
    status = namespace.run({"template": template, "script": "find /in /out -mindepth 1"})
    assert (status["stdout"], status.get("outputs")) == ("", None)


def test_an_input_that_cannot_be_had_is_named_and_nothing_runs(namespace):
    namespace.secret("s3", object_store.tenant_credentials())
    namespace.secret("wrong", {"AWS_ACCESS_KEY_ID": "tenant", "AWS_SECRET_ACCESS_KEY": "hunter2"})
    private = object_store.put(TENANT_BUCKET, f"{namespace.name}/private", b"x")
    # The agent's own credentials would read this one.
    operators = object_store.put(object_store.BUCKET, f"{namespace.name}/result", b"x")
    cases = {
        "NoSuchKey": s3("data", f"{private}-not", "s3"),
        "SignatureDoesNotMatch": s3("data", private, "wrong"),
        "AccessDenied": s3("data", operators),
        '"absent"': {"path": "data", "configMap": {"name": "absent"}},
    }
    statuses = namespace.run_all({why: shell("true", inputs=[it]) for why, it in cases.items()})
    for why, status in statuses.items():
        assert (status["reason"], status["neverStarted"]) == ("InputUnavailable", True), status
        assert why in status["message"] and "hunter2" not in status["message"]


class Server(ThreadingHTTPServer):
    """An endpoint of the tenant's own, on loopback. It serves LARGE, and misbehaves by key."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests = []

    def url(self, key):
        return f"http://127.0.0.1:{self.server_port}/bucket/{key}"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        key = self.path.removeprefix("/bucket/")
        self.server.requests.append((self.command, key, self.headers["Authorization"]))
        start = int(self.headers.get("Range", "0").strip("bytes=-"))
        self.send_response(307 if key == "moved" else 206 if start else 200)
        self.send_header("Location", self.server.url("elsewhere"))
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", 1 << 40 if key == "huge" else len(LARGE) - start)
        self.send_header("Content-Range", f"bytes {start}-{len(LARGE) - 1}/{len(LARGE)}")
        self.end_headers()
        return start

    def do_GET(self):
        start = self.do_HEAD()
        self.wfile.write(LARGE[start : start + 400_000])

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_tenants_endpoint_is_reached_only_as_the_policies_allow(namespace, server):
    def fetch(url):
        return shell("cd /in; sha256sum ./data", inputs=[s3("data", url)])

    def once_the_policy_holds(spec, is_new):
        def attempt():
            status = namespace.run(spec)
            return status if is_new(status) else None

        return eventually(attempt, "the policy to take effect")

    status = namespace.run(fetch(server.url("cut")))
    assert (status["reason"], status["neverStarted"]) == ("PolicyDenied", True)

    private = {"allowedPrivateCidrs": ["127.0.0.1/32"]}
    policy = namespace.policy({**private, "allowedEgress": [{"host": "other.test"}]})
    status = once_the_policy_holds(fetch(server.url("cut")), lambda it: policy in it["message"])
    assert status["reason"] == "PolicyDenied" and "allowedEgress" in status["message"]
    # The operator's store needs no rule.
    stored = object_store.put(PUBLIC_BUCKET, f"{namespace.name}/data", b"x")
    assert checksums(namespace.run(fetch(stored))) == checksums_of({"data": b"x"})
    assert server.requests == []

    namespace.policy(private)
    status = once_the_policy_holds(
        fetch(server.url("cut")), lambda it: it["reason"] != "PolicyDenied"
    )
    assert checksums(status) == checksums_of({"data": LARGE})

    for why, key in {"redirect": "moved", "limits.disk of 512Mi": "huge"}.items():
        status = namespace.run(fetch(server.url(key)))
        assert status["reason"] == "InputUnavailable" and why in status["message"]
    assert server.requests == [
        ("HEAD", "cut", None),
        ("GET", "cut", None),
        ("GET", "cut", None),
        ("HEAD", "moved", None),
        ("HEAD", "huge", None),
    ]


@pytest.mark.long
def test_small_files_that_fill_the_disk_name_the_limit(namespace):
    namespace.config_map("many", {f"file-{number}": "x" for number in range(600)})
    inputs = [{"path": "many", "configMap": {"name": "many"}}]
    status = namespace.run(shell("true", inputs=inputs, limits={"disk": "1Mi"}))
    assert (status["reason"], status["neverStarted"]) == ("InputUnavailable", True)
    assert "limits.disk of 1Mi" in status["message"]
