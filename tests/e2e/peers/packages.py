"""A pip index, an npm registry and a git server, each with one package, to mount on a `Web`."""

import base64
import email
import hashlib
import io
import json
import os
import subprocess
import tarfile
import zipfile
from pathlib import Path

from cluster.commands import run
from peers.web import Application, Reply, Request

NAME = "greeting"
_GIT_ENV = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def pip_index(text: str) -> Application:
    """Its module has `TEXT`."""
    info, wheel = f"{NAME}-1.0.dist-info", f"{NAME}-1.0-py3-none-any.whl"
    files = {
        f"{NAME}.py": f"TEXT = {text!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {NAME}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    digest = hashlib.sha256(buffer.getvalue()).hexdigest()
    page = f'<!DOCTYPE html><a href="{wheel}#sha256={digest}">{wheel}</a>'

    def serve(request: Request) -> Reply:
        if request.path.endswith(f"/{NAME}/"):
            return Reply(page.encode(), headers={"Content-Type": "text/html"})
        return Reply(buffer.getvalue()) if request.path.endswith(wheel) else Reply(status=404)

    return serve


def npm_registry(text: str) -> Application:
    """Its module exports the text."""
    package = {"name": NAME, "version": "1.0.0"}
    files = {"package.json": json.dumps(package), "index.js": f"module.exports = {text!r}"}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content.encode()))
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(buffer.getvalue()).digest()).decode()

    def serve(request: Request) -> Reply:
        if request.path.endswith(f"/{NAME}"):
            url = f"https://{request.headers['Host']}{request.path}/-/{NAME}-1.0.0.tgz"
            version = {**package, "dist": {"tarball": url, "integrity": integrity}}
            about = {"name": NAME, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
            return Reply(json.dumps(about).encode(), headers={"Content-Type": "application/json"})
        return Reply(buffer.getvalue()) if request.path.endswith(".tgz") else Reply(status=404)

    return serve


def git_server(text: str, folder: Path, user: str, password: str) -> Application:
    """Serves /git/NAME, whose README holds the text, by git's own smart protocol."""
    repository = folder / "git" / NAME
    repository.mkdir(parents=True)
    (repository / "README").write_text(f"{text}\n")
    git = ["git", "-c", "user.name=tests", "-c", "user.email=tests@peers.test"]
    for command in (["init"], ["add", "README"], ["commit", "-m", "Greet"]):
        run([*git, *command], cwd=repository, env=_GIT_ENV)
    login = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()

    def serve(request: Request) -> Reply:
        if request.headers.get_all("Authorization") != [login]:
            return Reply(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        env = {
            **_GIT_ENV,
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], input=request.body, env=env)
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(email.message_from_bytes(head))
        return Reply([body], int(headers.pop("Status", "200")[:3]), headers)

    return serve
