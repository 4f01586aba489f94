"""How far a pytest session got. It is kept in a file, so that another can go on from there."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from cluster.files import write_atomically


@dataclass
class Progress:
    # The one that was started last.
    test: str = ""
    finished_files: list[str] = field(default_factory=list)
    # On a node that still answered.
    failures: list[str] = field(default_factory=list)

    @property
    def file(self) -> str:
        return file_of(self.test)

    def start(self, test: str) -> None:
        if self.test and file_of(test) != self.file:
            self.finished_files.append(self.file)
        self.test = test

    @staticmethod
    def load(path: Path) -> "Progress":
        return Progress(**json.loads(path.read_text()))

    def save(self, path: Path) -> None:
        write_atomically(path, json.dumps(asdict(self)))


def file_of(test: str) -> str:
    return test.partition("::")[0]
