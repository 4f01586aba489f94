"""Pushing hand-made images to the cluster's registry."""

import gzip
import io
import secrets
import tarfile
from collections.abc import Mapping, Sequence

from cluster import registry, samples
from cluster.api import Json


class Registry:
    def __init__(self) -> None:
        # Valid on the node too, as is 127.0.0.1 with any port that binding to 0 gives a test.
        self.address = registry.address()

    def push(self, layers: Sequence[bytes], config: Json | None = None) -> str:
        """Pushes uncompressed tar archives as a new image, and returns its name."""
        image = registry.Image.of(list(layers), config or {})
        return registry.push(f"test-{secrets.token_hex(4)}", "latest", image)

    def busybox_layers(self) -> list[bytes]:
        """A base that gives a hand-made image a shell."""
        return [gzip.decompress(path.read_bytes()) for path in samples.layers(samples.BUSYBOX)]

    @staticmethod
    def layer(files: Mapping[str, bytes], mode: int = 0o755) -> bytes:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for path, content in files.items():
                entry = tarfile.TarInfo(path)
                entry.size, entry.mode = len(content), mode
                archive.addfile(entry, io.BytesIO(content))
        return buffer.getvalue()
