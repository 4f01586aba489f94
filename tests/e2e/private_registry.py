"""Real registries that serve the cluster registry's images behind a login or TLS."""

import base64
import json
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from cluster import pki
from cluster.api import Json
from cluster.commands import eventually, run
from cluster.paths import STATE, TOOLS

USER, PASSWORD = "user", "right"
_PASSWORD_BCRYPT = "$2b$04$UyBxwTgvKU5hMCRwA0t8z.CeR6iAlsFAcvXhDrz3ver5/a5YJX42C"
_ISSUER = "tests"


def with_password(folder: Path) -> Json:
    """Settings for Basic authentication."""
    (folder / "htpasswd").write_text(f"{USER}:{_PASSWORD_BCRYPT}\n")
    return {"auth": {"htpasswd": {"realm": _ISSUER, "path": str(folder / "htpasswd")}}}


def with_tls() -> Json:
    """Settings for a certificate that the cluster's own authority signed."""
    pair = pki.API_SERVER
    return {"http": {"tls": {"certificate": str(pair.certificate), "key": str(pair.key)}}}


@contextmanager
def with_tokens(folder: Path) -> Iterator[Json]:
    """Runs a token service, and gives the settings for Bearer authentication against it."""
    key, certificate = folder / "tokens.key", folder / "tokens.crt"
    new_pair = ["-newkey", "rsa:2048", "-noenc", "-keyout", str(key), "-out", str(certificate)]
    run(["openssl", "req", "-x509", "-subj", f"/CN={_ISSUER}", *new_pair])
    login = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()

    class TokenService(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            query = parse_qs(urlsplit(self.path).query)
            # As on Docker Hub, no login gets a token that opens nothing private.
            given = self.headers.get("Authorization")
            scopes = query["scope"] if given == login else []
            token = _sign(query["service"][0], scopes, key, certificate)
            self.send_response(200 if given in (None, login) else 401)
            self.end_headers()
            self.wfile.write(json.dumps({"token": token}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), TokenService) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        realm = f"http://127.0.0.1:{server.server_port}/token"
        token = {"realm": realm, "service": "registry", "issuer": _ISSUER}
        try:
            yield {"auth": {"token": {**token, "rootcertbundle": str(certificate)}}}
        finally:
            server.shutdown()


@contextmanager
def serve(folder: Path, settings: Json) -> Iterator[str]:
    """Runs a registry, and gives its host and port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    config = {
        **settings,
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(STATE / "registry")}},
        "http": {**settings.get("http", {}), "addr": f"127.0.0.1:{port}"},
    }
    path = folder / f"registry-{port}.json"
    path.write_text(json.dumps(config))
    with subprocess.Popen([TOOLS / "docker-registry", "serve", path]) as process:
        try:
            eventually(lambda: _listens(port), "the registry to listen", interval=0.05)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _sign(audience: str, scopes: list[str], key: Path, certificate: Path) -> str:
    def encode(data: bytes) -> str:
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    header = {"alg": "RS256", "x5c": ["".join(certificate.read_text().splitlines()[1:-1])]}
    access = [
        {"type": kind, "name": name, "actions": actions.split(",")}
        for kind, name, actions in (scope.split(":") for scope in scopes)
    ]
    claims = {"iss": _ISSUER, "aud": audience, "exp": int(time.time()) + 600, "access": access}
    body = ".".join(encode(json.dumps(part).encode()) for part in (header, claims))
    sign = ["openssl", "dgst", "-sha256", "-sign", str(key)]
    return f"{body}.{encode(subprocess.check_output(sign, input=body.encode()))}"
