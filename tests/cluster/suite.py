"""Runs pytest on the cluster, within a deadline, and outlives the death of an emulated host.

Only that death repeats a test. A failure on a node that still answers is final.
"""

import argparse
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from pathlib import Path

from cluster import lifecycle, node_choice
from cluster.commands import ClusterError
from cluster.paths import TOOLS
from cluster.progress import Progress

MOST_REBOOTS = 2
CHECK_SECONDS = 3
# For an interrupted pytest to undo its fixtures and print its summary.
GRACE_SECONDS = 30


class Ending(Enum):
    EXITED = auto()
    HOST_LOST = auto()
    OUT_OF_TIME = auto()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minutes", type=float, default=60, help="the deadline (default: 60)")
    parser.add_argument("pytest", nargs="*", help="pytest's arguments, after --")


def main(options: argparse.Namespace) -> int:
    """Returns pytest's exit code, or 1 if a test failed before a reboot."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    deadline = time.monotonic() + options.minutes * 60
    repeated: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "progress.json"
        Progress().save(path)
        while True:
            with _pytest([f"--progress-file={path}", *options.pytest]) as pytest:
                ending = _watch(pytest, deadline)
            progress = Progress.load(path)
            if ending is Ending.EXITED:
                break
            if ending is Ending.OUT_OF_TIME:
                lifecycle.print_logs()
                raise ClusterError(
                    f"the deadline of {options.minutes:g} minutes passed in {progress.test}"
                )
            _announce(f"THE EMULATED HOST DIED OR HUNG, in {progress.test}")
            lifecycle.print_logs()
            if progress.file in repeated or len(repeated) == MOST_REBOOTS:
                raise ClusterError(f"the emulated host was lost before, in {', '.join(repeated)}")
            repeated.append(progress.file)
            _announce(f"Starting a new cluster, to repeat {progress.file} and go on")
            _replace_cluster()
    if repeated:
        _announce(f"The emulated host was lost in {', '.join(repeated)}, which ran again")
        for test in progress.failures:
            print(f"FAILED {test}")
    return pytest.returncode or int(bool(progress.failures))


@contextmanager
def _pytest(arguments: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    """In a process group of its own, so that the servers that tests have started end with it."""
    argv = [str(TOOLS / "pytest"), "-p", "harness.supervised", *arguments]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, start_new_session=True) as pytest:
        try:
            yield pytest
        except KeyboardInterrupt:
            _interrupt(pytest)
            raise
        finally:
            with suppress(ProcessLookupError):
                os.killpg(pytest.pid, signal.SIGKILL)


def _watch(pytest: subprocess.Popen[bytes], deadline: float) -> Ending:
    node = node_choice.current()
    while True:
        with suppress(subprocess.TimeoutExpired):
            pytest.wait(CHECK_SECONDS)
        if pytest.returncode != 0 and node.is_lost():
            return Ending.HOST_LOST
        if pytest.returncode is not None:
            return Ending.EXITED
        if time.monotonic() > deadline:
            _interrupt(pytest)
            return Ending.OUT_OF_TIME


def _interrupt(pytest: subprocess.Popen[bytes]) -> None:
    pytest.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        pytest.wait(GRACE_SECONDS)


def _replace_cluster() -> None:
    """All of it, since the tests that were cut short have undone nothing."""
    os.environ["SANDBOXRUN_DEV_NODE"] = "emulated"
    with lifecycle.alone():
        lifecycle.down()
        lifecycle.up()


def _announce(message: str) -> None:
    print(f"\n{'!' * 80}\n!! {message}\n{'!' * 80}")
