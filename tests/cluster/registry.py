"""The cluster's image registry: plain HTTP on loopback, open to pushes."""

import gzip
import hashlib
import json
from dataclasses import dataclass
from urllib.request import Request

from cluster import ports
from cluster.api import Json
from cluster.daemon import Daemon
from cluster.loopback import LOOPBACK, answers
from cluster.paths import STATE, TOOLS

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
DAEMON = Daemon("registry")


@dataclass(frozen=True)
class Image:
    manifest: bytes
    blobs: list[bytes]

    @staticmethod
    def of(layers: list[bytes], config: Json) -> "Image":
        """From uncompressed tar archives, lowest first, and settings such as `Env` and `Cmd`."""
        rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
        settings = {"architecture": "amd64", "os": "linux", "config": config, "rootfs": rootfs}
        config_blob = json.dumps(settings).encode()
        compressed = [gzip.compress(layer, compresslevel=3, mtime=0) for layer in layers]
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": _descriptor("config.v1+json", config_blob),
            "layers": [_descriptor("layer.v1.tar+gzip", blob) for blob in compressed],
        }
        return Image(json.dumps(manifest).encode(), [config_blob, *compressed])


def digest(blob: bytes) -> str:
    return f"sha256:{hashlib.sha256(blob).hexdigest()}"


def address() -> str:
    """Its host and port, on this machine and on the node."""
    return ports.address("registry")


def start() -> None:
    config = {
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(STATE / "registry")}},
        "http": {"addr": address()},
    }
    (STATE / "registry.json").write_text(json.dumps(config))
    DAEMON.start([TOOLS / "docker-registry", "serve", STATE / "registry.json"])
    DAEMON.wait_until(lambda: answers(f"http://{address()}/v2/"))


def holds(repository: str, tag: str, manifest: bytes) -> bool:
    url = f"http://{address()}/v2/{repository}/manifests/{tag}"
    request = Request(url, headers={"Accept": json.loads(manifest)["mediaType"]})
    try:
        with LOOPBACK.open(request) as response:
            return bool(response.read() == manifest)
    except OSError:
        return False


def push(repository: str, tag: str, image: Image) -> str:
    """Returns the image's full name."""
    base = f"http://{address()}/v2/{repository}"
    for blob in image.blobs:
        with LOOPBACK.open(Request(f"{base}/blobs/uploads/", method="POST")) as upload:
            url = f"{upload.headers['Location']}&digest={digest(blob)}"
        _put(url, blob, "application/octet-stream")
    _put(f"{base}/manifests/{tag}", image.manifest, json.loads(image.manifest)["mediaType"])
    return f"{address()}/{repository}:{tag}"


def _put(url: str, data: bytes, content_type: str) -> None:
    LOOPBACK.open(Request(url, data, {"Content-Type": content_type}, method="PUT")).close()


def _descriptor(kind: str, blob: bytes) -> Json:
    media_type = f"application/vnd.oci.image.{kind}"
    return {"mediaType": media_type, "digest": digest(blob), "size": len(blob)}
