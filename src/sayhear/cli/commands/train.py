"""`sayhear train`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

import sayhear
from sayhear.api.runs import train
from sayhear.cli.options import (
    DATA,
    MODEL,
    add_device,
    add_dry_run,
    add_listing,
    listing_of,
)
from sayhear.cli.output import show_run

SUMMARY = "train or fine-tune a model; the same command again resumes"
_OVERRIDES = "change a key of the recipe; +KEY=VALUE adds one and ~KEY deletes one"


def declare(parser: ArgumentParser) -> None:
    presets = ", ".join(sorted(path.stem for path in (Path(sayhear.__file__).parent / "presets").glob("*.yaml")))
    parser.add_argument(
        "recipe", metavar="RECIPE", help=f"a sayhear or NeMo YAML file, a Coqui JSON file, or a preset: {presets}"
    )
    parser.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE", help=_OVERRIDES)
    parser.add_argument("--data", action="append", help=DATA)
    parser.add_argument("--valid", action="append", metavar="DATA", help="validate on this (default: hold some out)")
    parser.add_argument("--init", metavar="MODEL", help=f"fine-tune this: {MODEL}")
    parser.add_argument("--out", metavar="RUN", help="the run's folder (default: runs/NAME)")
    parser.add_argument("--steps", type=int, metavar="N", help="train for this many optimizer updates")
    parser.add_argument("--minutes", type=float, metavar="N", help="fit the whole schedule into this time")
    parser.add_argument("--save-every", type=int, metavar="STEPS", help="also save a checkpoint this often")
    parser.add_argument("--seed", type=int, metavar="N", help="for weights, batches and augmentation (default: 0)")
    add_dry_run(parser)
    add_device(parser)
    add_listing(parser)


def run(options: Namespace) -> int:
    result = train(
        options.recipe,
        options.data,
        valid=options.valid,
        init=options.init,
        out=options.out,
        steps=options.steps,
        minutes=options.minutes,
        save_every=options.save_every,
        seed=options.seed,
        device=options.device,
        overrides=options.overrides,
        dry_run=options.dry_run,
        **listing_of(options),
    )
    return show_run(options, result)
