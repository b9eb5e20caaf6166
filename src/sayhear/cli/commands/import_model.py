"""`sayhear import`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from sayhear.api.models import import_model
from sayhear.cli.options import MODEL
from sayhear.cli.output import show

SUMMARY = "write a foreign checkpoint as a model folder"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=MODEL)
    parser.add_argument("--out", required=True, metavar="MODEL", help="a new or empty folder")


def run(options: Namespace) -> int:
    folder = import_model(options.source, options.out)
    show(options, {"model": str(folder)}, f"Model: {folder}")
    return 0
