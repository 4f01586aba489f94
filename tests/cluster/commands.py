"""Running a program, and waiting for something to happen, with errors that a person can act on."""

import os
import shlex
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Argv = Sequence[str | Path]


class ClusterError(Exception):
    """A failure whose message says all there is to say."""


def run(
    argv: Argv,
    *,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    check: bool = True,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """Runs a program and captures its output. `env` adds to the environment."""
    result = subprocess.run(
        argv,
        input=stdin,
        env={**os.environ, **(env or {})},
        cwd=cwd,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
    )
    if check and result.returncode != 0:
        command = shlex.join(map(str, argv))
        raise ClusterError(
            f"`{command}` exited with {result.returncode}\n{result.stdout}{result.stderr}"
        )
    return result


def eventually(
    check: Callable[[], T | None], what: str, timeout: float = 120, interval: float = 0.2
) -> T:
    """Returns the first true result of `check`. `what` completes "waiting for ..."."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        if time.monotonic() > deadline:
            raise ClusterError(f"gave up after {timeout:g} s of waiting for {what}")
        time.sleep(interval)
    return result
