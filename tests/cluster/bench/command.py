"""`scripts/cluster bench`."""

import argparse

from cluster import lifecycle, node_choice
from cluster.bench import on_node, plot, through_cluster
from cluster.bench.report import Report
from cluster.commands import ClusterError
from cluster.paths import LOCAL
from cluster.workloads import Agent


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=20, help="samples of each time (20)")
    parser.add_argument("--burst", type=int, default=200, help="runs in the larger burst (200)")
    parser.add_argument("--only", choices=["node", "cluster"], help="measure one half")
    parser.add_argument("--parts", help="of the node's half, some of cold,restore,pool,preload")


def main(options: argparse.Namespace) -> None:
    """Leaves the cluster up if it was, and nothing running otherwise."""
    if options.rounds < 1 or options.burst < 10:
        raise ClusterError("--rounds must be at least 1, and --burst at least 10")
    was_up = node_choice.existing()
    try:
        lifecycle.up()
        _measure(options)
    finally:
        if not was_up:
            lifecycle.down()


def _measure(options: argparse.Namespace) -> None:
    node = node_choice.current()
    report = Report.empty(node.emulated, options.rounds)
    try:
        if options.only != "cluster":
            report = on_node.measure(node, options.rounds, options.parts)
        if options.only != "node":
            through_cluster.measure(report, Agent(node), options.rounds, options.burst)
    finally:
        # A failure in the second half does not lose the first.
        if report.figures["targets"]:
            report.save(LOCAL / "bench.json")
            print(f"\n{report.table()}")
    (LOCAL / "bench.svg").write_text(plot.svg(report.figures))
    print("\nThe figures are in .local/bench.json, and drawn in .local/bench.svg")
