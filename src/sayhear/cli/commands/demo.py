"""`sayhear demo`."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace

from sayhear.api.runs import demo
from sayhear.base import console
from sayhear.cli.options import (
    add_device,
)
from sayhear.cli.output import rates, show, trained

SUMMARY = "make a small corpus, train, score and transcribe, with no download"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", help="where the corpus and the run go (default: runs/demo)")
    parser.add_argument("--minutes", type=float, metavar="N", help="time to train for (default: 1)")
    add_device(parser)


def run(options: Namespace) -> int:
    result = demo(options.out, minutes=options.minutes, device=options.device)
    show(
        options,
        result.to_json(),
        trained(result),
        f"On synthetic voices that it has not heard: {rates(result.metrics)}.",
        "",
        f"$ sayhear transcribe {shlex.quote(str(result.model))} {shlex.quote(result.example.audio or '')}",
        result.example.text,
    )
    console.say(
        "\nThis model knows only the demo's synthetic voices and few words. To train on your own recordings:\n"
        "  sayhear train asr-small --data YOUR_CORPUS --minutes 10 --out runs/mine"
    )
    return 0
