"""The figures, in the format that tests/bench/src/figures.rs writes, and as a table."""

import json
import math
import re
from pathlib import Path

from cluster.api import Json

PERCENTILES = (50, 95, 99)


class Report:
    def __init__(self, figures: Json) -> None:
        self.figures = figures

    @staticmethod
    def empty(emulated: bool, rounds: int) -> "Report":
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        cpu = model[1] if model else "unknown"
        header = {"version": 1, "emulatedHost": emulated, "cpu": cpu, "rounds": rounds}
        return Report({**header, "series": {}, "targets": []})

    def record(self, name: str, sample: float) -> None:
        """The name ends in the unit."""
        series = self.figures["series"].setdefault(name, {"samples": []})
        series["samples"].append(sample)
        ordered = sorted(series["samples"])
        for percent in PERCENTILES:
            series[f"p{percent}"] = ordered[math.ceil(len(ordered) * percent / 100) - 1]

    def median(self, name: str) -> float:
        return float(self.figures["series"][name]["p50"])

    def target(self, name: str, measured: float, at_most: float) -> None:
        target = {"name": name, "measured": measured, "atMost": at_most, "met": measured <= at_most}
        self.figures["targets"].append(target)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(self.figures, indent=2))

    def table(self) -> str:
        figures = self.figures
        series, targets = figures["series"], figures["targets"]
        emulated = "an emulated host: compare ratios, not times"
        host = emulated if figures["emulatedHost"] else figures["cpu"]
        width = max(map(len, [*series, *(target["name"] for target in targets)]))

        def row(name: str, *cells: str) -> str:
            return name.ljust(width) + "".join(cell.rjust(10) for cell in cells)

        lines = [f"{figures['rounds']} rounds on {host}", ""]
        lines.append(row("", *(f"p{percent}" for percent in PERCENTILES)))
        for name in sorted(series):
            lines.append(row(name, *(f"{series[name][f'p{p}']:.1f}" for p in PERCENTILES)))
        lines += ["", row("Target", "measured", "at most")]
        for target in targets:
            numbers = (f"{target[key]:.2f}" for key in ("measured", "atMost"))
            lines.append(row(target["name"], *numbers, "met" if target["met"] else "MISSED"))
        return "\n".join(lines)
