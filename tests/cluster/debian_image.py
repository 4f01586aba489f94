"""An image of one layer, made of Debian packages when a long test or a benchmark first needs it."""

import io
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from cluster import debian, registry
from cluster.files import cached
from cluster.node import SYSTEM_PATH
from cluster.registry import Image


def publish(name: str, recipe: str, fill: Callable[[Path], None], command: str) -> str:
    """Builds and pushes it unless that is done, and returns its full name.

    `fill` puts the files into an empty root. It runs again when `recipe` changes.
    """

    def build(folder: Path) -> None:
        print(f"Building the {name} image")
        image = Image.of([_layer(fill)], {"Env": [f"PATH={SYSTEM_PATH}"], "Cmd": [command]})
        (folder / "manifest").write_bytes(image.manifest)
        for number, blob in enumerate(image.blobs):
            (folder / f"blob-{number}").write_bytes(blob)

    folder = cached(f"image-{name}", recipe, build)
    manifest = (folder / "manifest").read_bytes()
    if not registry.holds(name, "latest", manifest):
        blobs = [path.read_bytes() for path in folder.glob("blob-*")]
        registry.push(name, "latest", Image(manifest, blobs))
    return f"{registry.address()}/{name}:latest"


def _layer(fill: Callable[[Path], None]) -> bytes:
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        fill(root)
        debian.link_busybox(root)
        debian.add_system_files(root)
        debian.compile_python(root)
        layer = io.BytesIO()
        with tarfile.open(fileobj=layer, mode="w", format=tarfile.GNU_FORMAT) as archive:
            archive.add(root, ".", filter=_owned_by_root)
    return layer.getvalue()


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    return entry
