"""Pulling a sample image, from a fake of Docker Hub's token, index and redirect handling."""

import dataclasses
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cluster import docker_hub, files, samples
from cluster.commands import ClusterError
from cluster.registry import Image, digest

IMAGE = Image.of([b"lower", b"upper"], {"Cmd": ["sh"]})
INDEX = {
    "manifests": [
        {"digest": "sha256:0", "platform": {"os": "linux", "architecture": "arm64"}},
        {"digest": digest(IMAGE.manifest), "platform": {"os": "linux", "architecture": "amd64"}},
        {"digest": "sha256:1", "platform": {"os": "unknown", "architecture": "unknown"}},
    ]
}


@pytest.fixture
def fake_hub(monkeypatch):
    content = {digest(part): part for part in (IMAGE.manifest, *IMAGE.blobs)}
    content["latest"] = json.dumps(INDEX).encode()
    content["token"] = b'{"token": "fake"}'

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.split("?")[0].split("/")[-1]
            has_token = self.headers["Authorization"] == "Bearer fake"
            if has_token != self.path.startswith("/v2/library/busybox/"):
                return self.send_error(401)
            self.send_response(307 if "/blobs/" in self.path else 200)
            self.send_header("Location", f"/store/{name}")
            self.end_headers()
            self.wfile.write(content[name])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(docker_hub, "REGISTRY", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(docker_hub, "TOKENS", f"{docker_hub.REGISTRY}/token")
        yield content
        server.shutdown()


def test_the_image_for_x86_64_arrives_whole(fake_hub):
    assert docker_hub.pull("busybox", "latest") == IMAGE


def test_a_damaged_layer_is_refused(fake_hub):
    fake_hub[digest(IMAGE.blobs[1])] = b"damaged"
    with pytest.raises(ClusterError, match="does not match its digest"):
        docker_hub.pull("busybox", "latest")


def test_a_sample_is_built_when_the_hub_refuses(fake_hub, monkeypatch, tmp_path):
    built = Image.of([b"from packages"], {})
    monkeypatch.delenv("SANDBOXRUN_DEV_IMAGES", raising=False)
    monkeypatch.setattr(files, "CACHE", tmp_path)
    monkeypatch.setattr(samples, "_build", lambda sample: built)
    refused = dataclasses.replace(samples.BUSYBOX, name="refused")
    assert (samples.fetch(samples.BUSYBOX) / "manifest").read_bytes() == IMAGE.manifest
    assert (samples.fetch(refused) / "manifest").read_bytes() == built.manifest
