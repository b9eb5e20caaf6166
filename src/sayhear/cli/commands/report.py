"""`sayhear report`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from sayhear.api.runs import report
from sayhear.cli.output import show

SUMMARY = "write a run's report.html anew"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder")


def run(options: Namespace) -> int:
    page = report(options.run)
    show(options, {"report": str(page)}, f"Report: {page}")
    return 0
