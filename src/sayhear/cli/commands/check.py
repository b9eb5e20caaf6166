"""`sayhear check`."""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from sayhear.cli.options import (
    DATA,
    add_device,
    add_listing,
    listing_of,
)
from sayhear.cli.output import SOME_FAILED, show
from sayhear.commands.check import check

SUMMARY = "find every problem in a corpus before training"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="DATA", help=f"{DATA}; with --recipe, also KEY=VALUE")
    parser.add_argument("--recipe", help="also check the data against this recipe's model and schedule")
    parser.add_argument("--init", metavar="MODEL", help="with --recipe: the model that training would start from")
    parser.add_argument("--steps", type=int, metavar="N", help="with --recipe: the length of the run")
    parser.add_argument("--list", action="store_true", help="list every usable utterance")
    parser.add_argument("--model", help="a CTC recogniser, which ranks the transcripts that disagree with their audio")
    least = "with --model: a lower agreement, from 0 to 1, is a problem (default: 0.5)"
    parser.add_argument("--min-score", type=float, metavar="X", help=least)
    add_device(parser)
    add_listing(parser)


def run(options: Namespace) -> int:
    overrides = [item for item in options.inputs[1:] if re.match(r"~\w|[^=/]+=", item) and not Path(item).exists()]
    data = [item for item in options.inputs if item not in overrides]
    settings = {name: getattr(options, name) for name in ("init", "steps", "model", "min_score", "device")}
    report = check(data, options.recipe, overrides=overrides, **settings, **listing_of(options))
    if options.json:
        show(options, report.to_json(options.list))
    else:
        show(options, None, report.to_text(options.list))
    return SOME_FAILED if report.problems else 0
