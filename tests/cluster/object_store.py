"""The cluster's S3 store: SeaweedFS on loopback, and a small client for tests."""

import hashlib
import hmac
import json
import secrets
import time
from pathlib import Path
from typing import BinaryIO, cast
from urllib.parse import quote, urlencode
from urllib.request import Request
from xml.etree import ElementTree

from cluster import ports
from cluster.daemon import Daemon
from cluster.files import locked, write_atomically
from cluster.loopback import LOOPBACK
from cluster.paths import STATE, TOOLS

DAEMON = Daemon("object-store")
REGION = "us-east-1"
# The operator's, for outputs.
BUCKET = "sandboxrun"
PREFIX = "outputs"
URL = f"s3://{BUCKET}/{PREFIX}"
# For inputs. `tenant_credentials` read the first, and anyone reads the second.
TENANT_BUCKET = "tenant"
PUBLIC_BUCKET = "public"

_FOLDER = STATE / "object-store"
_PARTS = ("master", "volume", "filer", "s3")
_RIGHTS = {"operator": ["Admin", "Read", "Write", "List"], "tenant": [f"Read:{TENANT_BUCKET}"]}


def address() -> str:
    """Its host and port, on this machine and on the node."""
    return ports.address("object-store")


def endpoint() -> str:
    return f"http://{address()}"


def credentials() -> dict[str, str]:
    """The operator's, as the keys of a Secret. They may do anything."""
    return _credentials("operator")


def tenant_credentials() -> dict[str, str]:
    return _credentials("tenant")


def start() -> None:
    """Returns once the buckets exist. SeaweedFS holds writes back for its first 15 seconds."""
    if not DAEMON.pid:
        (_FOLDER / "data").mkdir(parents=True, exist_ok=True)
        (_FOLDER / "identities.json").write_text(_identities())
        # One volume at a time for each bucket, in place of seven.
        DAEMON.start(_argv(), env={"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"})
    DAEMON.wait_until(_create_buckets)


def stop() -> None:
    DAEMON.kill()
    # SeaweedFS has no option to keep these out of /tmp.
    for part in _PARTS:
        port = ports.port(f"object-store-{part}-grpc")
        Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)


def put(bucket: str, key: str, data: bytes) -> str:
    """Returns the object's s3:// URL."""
    _request("PUT", f"{bucket}/{key}", data=data).close()
    return f"s3://{bucket}/{key}"


def get(url: str) -> bytes:
    """The object at an s3:// URL."""
    with _request("GET", url.removeprefix("s3://")) as response:
        return response.read()


def delete(url: str) -> None:
    _request("DELETE", url.removeprefix("s3://")).close()


def keys(prefix: str, bucket: str = BUCKET) -> list[str]:
    """The first thousand that start with `prefix`."""
    return _listed_keys(bucket, {"list-type": "2", "prefix": prefix})


def unfinished_uploads(prefix: str, bucket: str = BUCKET) -> list[str]:
    """The keys of multipart uploads that were neither completed nor aborted."""
    return [key for key in _listed_keys(bucket, {"uploads": ""}) if key.startswith(prefix)]


def _credentials(identity: str) -> dict[str, str]:
    path = _FOLDER / f"{identity}.key"
    with locked(path):
        if not path.exists():
            write_atomically(path, secrets.token_hex(20))
    return {"AWS_ACCESS_KEY_ID": identity, "AWS_SECRET_ACCESS_KEY": path.read_text()}


def _identities() -> str:
    identities: list[object] = [{"name": "anonymous", "actions": [f"Read:{PUBLIC_BUCKET}"]}]
    for name, actions in _RIGHTS.items():
        key = {"accessKey": name, "secretKey": _credentials(name)["AWS_SECRET_ACCESS_KEY"]}
        identities.append({"name": name, "credentials": [key], "actions": actions})
    return json.dumps({"identities": identities})


def _argv() -> list[str]:
    options = {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": _FOLDER / "data",
        "master.telemetry": "false",
        # A lone master need not wait for an election.
        "master.peers": "none",
        "master.volumeSizeLimitMB": 512,
        "volume.max": 64,
        "volume.minFreeSpace": "256MiB",
        "s3": "true",
        "s3.config": _FOLDER / "identities.json",
        "s3.iam": "false",
        "s3.port": ports.port("object-store"),
        "s3.port.iceberg": 0,
    }
    for part in ("master", "volume", "filer"):
        options[f"{part}.port"] = ports.port(f"object-store-{part}")
    for part in _PARTS:
        options[f"{part}.port.grpc"] = ports.port(f"object-store-{part}-grpc")
    for part in ("filer", "s3"):
        # Relative, because the path of a socket may have only 108 bytes.
        options[f"{part}.localSocket"] = f"{_FOLDER.name}/{part}.sock"
    flags = (f"-{name}={value}" for name, value in options.items())
    return [str(TOOLS / "weed"), "-logtostderr", "server", *flags]


def _create_buckets() -> bool:
    try:
        with _request("GET", "") as response:
            existing = _texts(response.read(), "Name")
        for bucket in {BUCKET, TENANT_BUCKET, PUBLIC_BUCKET}.difference(existing):
            _request("PUT", bucket).close()
    except OSError:
        return False
    return True


def _listed_keys(bucket: str, query: dict[str, str]) -> list[str]:
    with _request("GET", bucket, query) as response:
        return _texts(response.read(), "Key")


def _texts(document: bytes, tag: str) -> list[str]:
    return [
        found.text or "" for found in ElementTree.fromstring(document).findall(f".//{{*}}{tag}")
    ]


def _request(
    method: str, path: str, query: dict[str, str] | None = None, data: bytes | None = None
) -> BinaryIO:
    """Sends a request with the operator's signature (AWS Signature Version 4)."""
    path = quote(f"/{path}")
    parameters = urlencode(sorted((query or {}).items()), quote_via=quote)
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    payload = "UNSIGNED-PAYLOAD"
    headers = {"host": address(), "x-amz-content-sha256": payload, "x-amz-date": now}
    names = ";".join(headers)
    lines = [f"{name}:{value}" for name, value in headers.items()]
    canonical = "\n".join([method, path, parameters, *lines, "", names, payload])
    scope = f"{now[:8]}/{REGION}/s3/aws4_request"
    signed = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
    signature = f"AWS4{credentials()['AWS_SECRET_ACCESS_KEY']}".encode()
    for text in (*scope.split("/"), signed):
        signature = hmac.digest(signature, text.encode(), "sha256")
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential=operator/{scope}, SignedHeaders={names},"
        f" Signature={signature.hex()}"
    )
    headers["content-type"] = "application/octet-stream"
    request = Request(f"{endpoint()}{path}?{parameters}", data, headers, method=method)
    return cast(BinaryIO, LOOPBACK.open(request, timeout=120))
