"""The `clients` image, for long tests: Debian's curl, git, pip and npm, with its trust store."""

import shutil
from pathlib import Path

from cluster import debian, debian_image

_PACKAGES = ["busybox-static", "ca-certificates", "curl", "dash", "git", "npm", "python3-pip"]
# The packages bring these along, and no test needs them.
_UNUSED = ["usr/include", "usr/share/perl", "usr/lib/x86_64-linux-gnu/perl"]


def publish() -> str:
    return debian_image.publish("clients", repr((_PACKAGES, _UNUSED)), _fill, "sh")


def _fill(root: Path) -> None:
    debian.unpack(_PACKAGES, root)
    for unused in _UNUSED:
        shutil.rmtree(root / unused, ignore_errors=True)
    _bundle_roots(root)


def _bundle_roots(root: Path) -> None:
    """As update-ca-certificates would."""
    roots = sorted(root.glob("usr/share/ca-certificates/mozilla/*.crt"))
    (root / "etc/ssl/certs/ca-certificates.crt").write_bytes(b"".join(map(Path.read_bytes, roots)))
