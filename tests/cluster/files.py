"""Files that several processes share: locks, atomic writes and the cache."""

import fcntl
import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster.paths import CACHE


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Excludes other threads and processes that lock the same path. It need not exist."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def write_atomically(path: Path, text: str) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(text)
    partial.replace(path)


def cached(name: str, recipe: str, fill: Callable[[Path], None]) -> Path:
    """Returns the cache's folder for a recipe, which `fill` makes the first time."""
    entry = CACHE / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    with locked(CACHE / name):
        if not entry.exists():
            partial = CACHE / f"{name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                fill(partial)
                partial.rename(entry)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return entry
