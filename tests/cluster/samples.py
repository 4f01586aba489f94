"""The three sample images: Docker Hub's where it can be reached, else made of Debian packages."""

import io
import os
import tarfile
import tempfile
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from cluster import debian, docker_hub, registry
from cluster.files import cached
from cluster.node import SYSTEM_PATH
from cluster.registry import Image


@dataclass(frozen=True)
class Sample:
    name: str
    tag: str
    command: str
    packages: tuple[str, ...]


_BASE = ("bash", "busybox-static", "coreutils", "dash")
BUSYBOX = Sample("busybox", "latest", "sh", ("busybox-static",))
PYTHON = Sample("python", "3-slim", "python3", (*_BASE, "python3", "python-is-python3"))
SAMPLES = [
    BUSYBOX,
    PYTHON,
    Sample("node", "slim", "node", (*_BASE, "nodejs")),
]


def fetch(sample: Sample) -> Path:
    """Returns a folder that holds `manifest` and, as `blob-N`, the config and the layers."""
    only_debian = os.environ.get("SANDBOXRUN_DEV_IMAGES") == "debian"

    def fill(folder: Path) -> None:
        image = (None if only_debian else _download(sample)) or _build(sample)
        (folder / "manifest").write_bytes(image.manifest)
        for number, blob in enumerate(image.blobs):
            (folder / f"blob-{number}").write_bytes(blob)

    return cached(f"image-{sample.name}", repr(sample), fill)


def layers(sample: Sample) -> list[Path]:
    """Its gzipped layers, lowest first."""
    _config, *blobs = sorted(fetch(sample).glob("blob-*"), key=lambda path: int(path.name[5:]))
    return blobs


def publish() -> None:
    """Pushes each under its short name, and under the one that a docker.io mirror is asked for."""
    for sample in SAMPLES:
        folder = fetch(sample)
        manifest = (folder / "manifest").read_bytes()
        for repository, tag in ((sample.name, "latest"), (f"library/{sample.name}", sample.tag)):
            if not registry.holds(repository, tag, manifest):
                blobs = [path.read_bytes() for path in folder.glob("blob-*")]
                registry.push(repository, tag, Image(manifest, blobs))


def _download(sample: Sample) -> Image | None:
    print(f"Pulling {sample.name}:{sample.tag} from Docker Hub")
    try:
        return docker_hub.pull(sample.name, sample.tag)
    except (OSError, HTTPException) as error:
        print(f"Docker Hub is not available: {error}")
        return None


def _build(sample: Sample) -> Image:
    print(f"Building the {sample.name} image from Debian packages")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        debian.unpack(list(sample.packages), root)
        debian.link_busybox(root)
        debian.add_system_files(root)
        if "python3" in sample.packages:
            debian.compile_python(root)
        layer = io.BytesIO()
        with tarfile.open(fileobj=layer, mode="w", format=tarfile.GNU_FORMAT) as archive:
            for path in sorted(root.iterdir()):
                archive.add(path, path.name, filter=_owned_by_root)
    return Image.of([layer.getvalue()], {"Env": [f"PATH={SYSTEM_PATH}"], "Cmd": [sample.command]})


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    return entry
