"""`sayhear export`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from sayhear.api.models import export
from sayhear.cli.options import (
    MODEL,
)
from sayhear.cli.output import show

SUMMARY = "write a model for another tool"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL)
    parser.add_argument("--to", required=True, metavar="FORMAT", help="huggingface or kaldi")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")


def run(options: Namespace) -> int:
    folder = export(options.model, options.to, options.out)
    show(options, {"model": str(folder)}, f"Model: {folder}")
    return 0
