"""`sayhear report`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from sayhear.api.runs import report
from sayhear.cli.output import show

SUMMARY = "write a run's report.html anew"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder")
    parser.add_argument("--force", action="store_true", help="replace the page even if it was edited")


def run(options: Namespace) -> int:
    page = report(options.run, force=options.force)
    show(options, {"report": str(page)}, f"Report: {page}")
    return 0
