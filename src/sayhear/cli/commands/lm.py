"""`sayhear lm`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from sayhear.base import console
from sayhear.cli.options import add_listing, listing_of
from sayhear.cli.output import show
from sayhear.commands.lm import lm

SUMMARY = "build an n-gram language model from text"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "text", nargs="+", metavar="TEXT", help="a file with a sentence on each line, a folder of them, or a corpus"
    )
    parser.add_argument("--out", required=True, metavar="ARPA", help="the file to write; gzipped if it ends in .gz")
    parser.add_argument("--order", type=int, default=3, metavar="N", help="the longest n-grams (default: 3)")
    parser.add_argument("--case", action="store_true", help="keep letter case (default: lower it)")
    parser.add_argument("--force", action="store_true", help="replace an --out file that sayhear did not write")
    add_listing(parser)


def run(options: Namespace) -> int:
    result = lm(
        options.text, options.out, order=options.order, case=options.case, force=options.force, **listing_of(options)
    )
    counts = ", ".join(console.counted(count, f"{length}-gram") for length, count in enumerate(result.ngrams, 1))
    read = f"{console.counted(result.words, 'word')} in {console.counted(result.sentences, 'sentence')}"
    show(options, result.to_json(), f"{read} gave {counts}.", f"Language model: {result.lm}")
    return 0
