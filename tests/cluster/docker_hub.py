"""Downloads official images from Docker Hub."""

import json
from urllib.request import Request, urlopen

from cluster.commands import ClusterError
from cluster.registry import MANIFEST_TYPE, Image, digest

REGISTRY = "https://registry-1.docker.io"
TOKENS = "https://auth.docker.io/token"
_ACCEPTED = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    MANIFEST_TYPE,
]


def pull(name: str, tag: str) -> Image:
    """The image for x86-64. Raises OSError where Docker Hub is out of reach or refuses."""
    scope = f"repository:library/{name}:pull"
    with urlopen(f"{TOKENS}?service=registry.docker.io&scope={scope}", timeout=10) as response:
        token = json.load(response)["token"]

    def get(path: str) -> bytes:
        request = Request(f"{REGISTRY}/v2/library/{name}/{path}")
        request.add_header("Accept", ", ".join(_ACCEPTED))
        # Blobs redirect to a store that refuses the token.
        request.add_unredirected_header("Authorization", f"Bearer {token}")
        with urlopen(request, timeout=60) as response:
            return bytes(response.read())

    def get_checked(kind: str, wanted: str) -> bytes:
        content = get(f"{kind}/{wanted}")
        if digest(content) != wanted:
            raise ClusterError(f"a part of {name}:{tag} does not match its digest {wanted}")
        return content

    index = json.loads(get(f"manifests/{tag}"))["manifests"]
    platforms = {(m["platform"]["os"], m["platform"]["architecture"]): m for m in index}
    manifest = get_checked("manifests", platforms["linux", "amd64"]["digest"])
    parts = json.loads(manifest)
    blobs = [get_checked("blobs", part["digest"]) for part in (parts["config"], *parts["layers"])]
    return Image(manifest, blobs)
