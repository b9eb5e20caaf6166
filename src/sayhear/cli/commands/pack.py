"""`sayhear pack`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from sayhear.base import console
from sayhear.cli.options import (
    DATA,
    add_listing,
    listing_of,
)
from sayhear.cli.output import SOME_FAILED, show
from sayhear.commands.pack import pack

SUMMARY = "write a corpus as tar shards"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help=DATA)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--shards", type=int, metavar="N", help="how many tar files (default: by the hours of audio)")
    add_listing(parser)


def run(options: Namespace) -> int:
    result = pack(options.data, options.out, shards=options.shards, **listing_of(options))
    for note in [*result.warnings, *map(str, result.problems)]:
        console.warn(note)
    clips = f"{result.clips:,} clips ({console.clock(result.seconds)})"
    show(options, result.to_json(), f"Packed {clips} into {result.shards} shards in {result.folder}")
    return SOME_FAILED if any(problem.kind != "wrong-duration" for problem in result.problems) else 0
