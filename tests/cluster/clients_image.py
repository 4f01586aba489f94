"""The `clients` image, for long tests: Debian's curl, git, pip and npm, with its trust store."""

import io
import shutil
import tarfile
import tempfile
from pathlib import Path

from cluster import debian, registry
from cluster.files import cached
from cluster.node import SYSTEM_PATH
from cluster.registry import Image

_PACKAGES = ["busybox-static", "ca-certificates", "curl", "dash", "git", "npm", "python3-pip"]
# The packages bring these along, and no test needs them.
_UNUSED = ["usr/include", "usr/share/perl", "usr/lib/x86_64-linux-gnu/perl"]


def publish() -> str:
    """Builds and pushes it unless that is done, and returns its full name."""
    folder = cached("image-clients", Path(__file__).read_text(), _build)
    manifest = (folder / "manifest").read_bytes()
    if not registry.holds("clients", "latest", manifest):
        blobs = [path.read_bytes() for path in folder.glob("blob-*")]
        registry.push("clients", "latest", Image(manifest, blobs))
    return f"{registry.address()}/clients:latest"


def _build(folder: Path) -> None:
    print("Building the clients image")
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        debian.unpack(_PACKAGES, root)
        for unused in _UNUSED:
            shutil.rmtree(root / unused, ignore_errors=True)
        debian.link_busybox(root)
        debian.add_system_files(root)
        debian.compile_python(root)
        _bundle_roots(root)
        layer = io.BytesIO()
        with tarfile.open(fileobj=layer, mode="w", format=tarfile.GNU_FORMAT) as archive:
            archive.add(root, ".", filter=_owned_by_root)
    image = Image.of([layer.getvalue()], {"Env": [f"PATH={SYSTEM_PATH}"], "Cmd": ["sh"]})
    (folder / "manifest").write_bytes(image.manifest)
    for number, blob in enumerate(image.blobs):
        (folder / f"blob-{number}").write_bytes(blob)


def _bundle_roots(root: Path) -> None:
    """As update-ca-certificates would."""
    roots = sorted(root.glob("usr/share/ca-certificates/mozilla/*.crt"))
    (root / "etc/ssl/certs/ca-certificates.crt").write_bytes(b"".join(map(Path.read_bytes, roots)))


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    return entry
