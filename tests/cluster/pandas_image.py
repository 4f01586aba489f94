"""The `pandas` image, for long tests and benchmarks: Debian's Python with PyPI's wheels."""

import io
import shutil
import tarfile
import tempfile
from pathlib import Path

from cluster import debian, registry
from cluster.commands import run
from cluster.files import cached
from cluster.node import SYSTEM_PATH
from cluster.paths import CACHE
from cluster.registry import Image

_PACKAGES = ["busybox-static", "dash", "libstdc++6", "python3"]
_WHEELS = ["numpy==2.2.6", "pandas==2.3.3"]
_PYTHON_VERSION = "3.11"


def publish() -> str:
    """Builds and pushes it unless that is done, and returns its full name."""
    folder = cached("image-pandas", repr((_PACKAGES, _WHEELS)), _build)
    manifest = (folder / "manifest").read_bytes()
    if not registry.holds("pandas", "latest", manifest):
        blobs = [path.read_bytes() for path in folder.glob("blob-*")]
        registry.push("pandas", "latest", Image(manifest, blobs))
    return f"{registry.address()}/pandas:latest"


def _build(folder: Path) -> None:
    print("Building the pandas image")
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        debian.unpack(_PACKAGES, root)
        debian.link_busybox(root)
        debian.add_system_files(root)
        _install_wheels(root / f"usr/lib/python{_PYTHON_VERSION}/dist-packages")
        debian.compile_python(root)
        layer = io.BytesIO()
        with tarfile.open(fileobj=layer, mode="w", format=tarfile.GNU_FORMAT) as archive:
            archive.add(root, ".", filter=_owned_by_root)
    image = Image.of([layer.getvalue()], {"Env": [f"PATH={SYSTEM_PATH}"], "Cmd": ["python3"]})
    (folder / "manifest").write_bytes(image.manifest)
    for number, blob in enumerate(image.blobs):
        (folder / f"blob-{number}").write_bytes(blob)


def _install_wheels(target: Path) -> None:
    run(
        [
            *(CACHE / "tools/python/bin/pip", "install", "--quiet", "--no-compile"),
            *("--only-binary=:all:", "--python-version", _PYTHON_VERSION),
            *("--platform", "manylinux_2_28_x86_64", "--platform", "manylinux2014_x86_64"),
            *("--target", str(target), *_WHEELS),
        ]
    )
    # They are half of the files, and nothing imports them.
    for tests in list(target.glob("**/tests")):
        shutil.rmtree(tests, ignore_errors=True)


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    return entry
