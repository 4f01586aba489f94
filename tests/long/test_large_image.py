"""An image past the 16-bit count of files and the 32-bit size of one file."""

import hashlib
import json
import random
import tarfile
import zlib

import pytest

from cluster import registry as open_registry
from layers import entry, file, layer

MIB = 1 << 20
FILES = 70_500
LARGE_MIBS = 4 * 1024 + 64
HOUR = 3600


def large_layer():
    """One file whose every MiB differs, yet which compresses well. Gives the blob and its sum."""
    compressor, checksum = zlib.compressobj(1, wbits=31), hashlib.md5()
    header = entry("data/large", tarfile.REGTYPE, size=LARGE_MIBS * MIB).header.tobuf()
    parts = [compressor.compress(header)]
    for number in range(LARGE_MIBS):
        chunk = random.Random(number).randbytes(256) * (MIB // 256)
        checksum.update(chunk)
        parts.append(compressor.compress(chunk))
    return b"".join([*parts, compressor.flush()]), checksum.hexdigest()


@pytest.mark.long
def test_every_checksum_matches_in_the_guest(namespace, registry):
    blob, large_sum = large_layer()
    generator = random.Random(1)
    # Half in one folder, and all of them stored past the 4 GiB mark.
    paths = (f"data/{number % 200 if number % 2 else 'wide'}/{number}" for number in range(FILES))
    small = {path: generator.randbytes(generator.randrange(200)) for path in paths}
    sums = [f"{hashlib.md5(content).hexdigest()}  {path}\n" for path, content in small.items()]
    sums.append(f"{large_sum}  data/large\n")
    files = layer(*(file(*item) for item in small.items()), file("sums", "".join(sums).encode()))

    base = registry.busybox_layers()
    image = open_registry.Image.of([*base, b"", files], {})
    image = with_layer(image, len(base), blob)
    status = namespace.run(
        {
            "image": open_registry.push("test-large", "latest", image),
            "command": ["sh", "-c", "cd / && md5sum -c sums | grep -c ': OK$'"],
            "limits": {"timeout": "1h"},
            "startTimeout": "1h",
        },
        timeout=2 * HOUR,
    )
    assert status.get("stdout") == f"{FILES + 1}\n", status


def with_layer(image, position, blob):
    """Puts a layer that is already compressed in the place of another."""
    manifest = json.loads(image.manifest)
    manifest["layers"][position].update(digest=open_registry.digest(blob), size=len(blob))
    return open_registry.Image(json.dumps(manifest).encode(), [*image.blobs, blob])
