"""The pytest plugin of `scripts/cluster test`, which may end pytest at any moment.

It prints each failure at once, keeps the session's progress in a file, and leaves out the test
files that an earlier session finished.
"""

from collections.abc import Generator
from pathlib import Path

import pytest

from cluster import node_choice
from cluster.commands import ClusterError
from cluster.progress import Progress, file_of
from cluster.workloads import Agent, Controller

# Covers a restart and a probe of KVM on a busy emulated host.
RECOVERY_SECONDS = 90


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--progress-file", type=Path)


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Supervised(config))


class Supervised:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._path: Path = config.getoption("--progress-file")
        self._progress = Progress.load(self._path)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        finished = self._progress.finished_files
        items[:] = [item for item in items if file_of(item.nodeid) not in finished]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._progress.start(item.nodeid)
        self._progress.save(self._path)
        result = yield
        # Else each later test would wait out its patience.
        if item.nodeid in self._progress.failures and (problem := _lasting_problem()):
            item.session.shouldfail = problem
        return result

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.failed:
            return
        terminal = self._config.get_terminal_writer()
        terminal.line()
        terminal.sep("_", f"{report.nodeid} failed in its {report.when}", red=True)
        report.toterminal(terminal)
        for title, text in report.sections:
            terminal.sep("-", title)
            terminal.line(text)
        terminal.flush()
        if node_choice.current().is_lost():
            pytest.exit("the emulated host is lost", returncode=1)
        if report.nodeid not in self._progress.failures:
            self._progress.failures.append(report.nodeid)
            self._progress.save(self._path)


def _lasting_problem() -> str | None:
    try:
        for workload in (Controller(), Agent(node_choice.current())):
            workload.wait_until_usable(RECOVERY_SECONDS)
    except ClusterError as error:
        return f"the cluster is no longer usable: {error}"
    return None
