"""The program behind `World.find`. It runs on the node, as root, with the standard library alone.

It reads what to look for and where, as JSON, and prints the places that hold each word.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

BLOCK = 4 << 20
# More than any word's length, so that one that straddles two blocks is found.
OVERLAP = 4096


def blocks(descriptor: int, start: int, end: int) -> Iterator[bytes]:
    for offset in range(start, end, BLOCK):
        yield os.pread(descriptor, min(BLOCK + OVERLAP, end - offset), offset)


def memory(pid: int) -> Iterator[bytes]:
    """All that the process could have written to. For a VMM, that includes its guest's memory."""
    with Path(f"/proc/{pid}/mem").open("rb") as file:
        for mapping in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, mode = mapping.split()[:2]
            if mode.startswith("rw"):
                start, end = (int(edge, 16) for edge in span.split("-"))
                yield from blocks(file.fileno(), start, end)


def content(path: Path) -> Iterator[bytes]:
    """Without its holes. Seeking past the last data is an error, as is a file that has gone."""
    with suppress(OSError), path.open("rb") as file:
        descriptor, end = file.fileno(), 0
        while True:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
            end = os.lseek(descriptor, start, os.SEEK_HOLE)
            yield from blocks(descriptor, start, end)


def places(pids: list[int], folder: str, since: float) -> Iterator[tuple[str, Iterator[bytes]]]:
    for pid in pids:
        yield "memory", memory(pid)
    # A VM's disk has no name.
    open_files = [path for pid in pids for path in Path(f"/proc/{pid}/fd").iterdir()]
    for path in (*open_files, *Path(folder).rglob("*")):
        with suppress(FileNotFoundError):
            if path.is_file() and path.stat().st_mtime >= since:
                yield str(path), content(path)


def main() -> None:
    job = json.load(sys.stdin)
    found: dict[str, set[str]] = {word: set() for word in job.pop("words")}
    for place, pieces in places(**job):
        for piece in pieces:
            for word in found:
                if word.encode() in piece:
                    found[word].add(place)
    print(json.dumps({word: sorted(where) for word, where in found.items()}))


if __name__ == "__main__":
    main()
