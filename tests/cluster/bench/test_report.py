from xml.etree import ElementTree

from cluster.bench import plot
from cluster.bench.report import Report


def test_percentiles_are_samples_by_nearest_rank():
    report = Report.empty(emulated=True, rounds=20)
    for sample in range(20, 0, -1):
        report.record("a, ms", sample)
    report.target("close", 1.5, at_most=1.5)
    report.target("far", 1.51, at_most=1.5)
    rows = [line.split() for line in report.table().splitlines()]
    assert ["a,", "ms", "10.0", "19.0", "20.0"] in rows
    assert ["close", "1.50", "1.50", "met"] in rows
    assert ["far", "1.51", "1.50", "MISSED"] in rows


def test_equal_ratios_are_drawn_equally_far_apart():
    report = Report.empty(emulated=True, rounds=1)
    for name, millis in {"<slow>": 1000, "fast": 10, "middling": 100}.items():
        report.record(f"{name}, to the result, ms", millis)
    report.record("not a result, MiB", 5)
    drawing = ElementTree.fromstring(plot.svg(report.figures))
    fast, middling, slow = (int(dot.get("cx")) for dot in drawing.findall("{*}circle"))
    assert slow - middling == middling - fast > 0
    assert "<slow>" in drawing.itertext()
