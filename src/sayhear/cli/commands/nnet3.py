"""`sayhear nnet3`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from sayhear.cli.options import (
    add_dry_run,
)
from sayhear.cli.output import show_run
from sayhear.tasks.hybrid.kaldi.flags import FLAGS, OTHER_NAMES

SUMMARY = "train a Kaldi hybrid, with the flags of train_dnn.py or train_rnn.py"


def declare(parser: ArgumentParser) -> None:
    """These are declared for the help alone, as their values may look like flags themselves."""
    for name, flag in FLAGS.items():
        names = [name, *(other for other, own in OTHER_NAMES.items() if own == name)]
        meaning = f"has no effect, as {flag.meaning}" if flag.idle else flag.meaning
        parser.add_argument(*(f"--{own}" for own in names), metavar=flag.metavar, help=meaning)
    parser.usage = "%(prog)s --feat-dir DIR --ali-dir DIR --dir DIR [--FLAG VALUE ...]"
    add_dry_run(parser)


def run(options: Namespace) -> int:
    from sayhear.commands.nnet3 import nnet3

    return show_run(options, nnet3(options.flags, options.dry_run))
