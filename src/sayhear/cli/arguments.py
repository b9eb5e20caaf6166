"""The command line, parsed. Nothing heavy is imported, so that help comes at once."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from typing import NoReturn

import sayhear
from sayhear.base.errors import SayhearError, suggest
from sayhear.cli.commands import (
    align,
    check,
    demo,
    evaluate,
    export,
    import_model,
    lm,
    nnet3,
    pack,
    report,
    serve,
    speak,
    train,
    transcribe,
)
from sayhear.tasks.hybrid.kaldi.flags import parse_flags

Command = Callable[[Namespace], int]

_OWN_SWITCHES = ("--json", "--dry-run", "--help", "-h")
_COMMANDS = {
    "demo": demo,
    "check": check,
    "train": train,
    "nnet3": nnet3,
    "evaluate": evaluate,
    "transcribe": transcribe,
    "speak": speak,
    "align": align,
    "import": import_model,
    "export": export,
    "pack": pack,
    "lm": lm,
    "report": report,
    "serve": serve,
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SayhearError(f"{message}; see `{self.prog} --help`")


def parse(arguments: Sequence[str]) -> tuple[Command, Namespace]:
    root = _Parser(prog="sayhear", description="Train, score and run speech recognisers and voices.")
    root.add_argument("--version", action="version", version=f"sayhear {sayhear.__version__}")
    group = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parsers = {}
    for name, command in _COMMANDS.items():
        summary = command.SUMMARY
        parser = parsers[name] = group.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.declare(parser)
        parser.add_argument("--json", action="store_true", help="print the result as one JSON value")
    if not arguments or arguments[0].startswith("-"):
        root.parse_args(arguments[:1] or ["--help"])
    if (name := arguments[0]) not in _COMMANDS:
        raise SayhearError(f"'{name}' is no command; {suggest(name, _COMMANDS)}")
    if name == "nnet3":
        options = parsers[name].parse_args([word for word in arguments[1:] if word in _OWN_SWITCHES])
        options.flags = parse_flags([word for word in arguments[1:] if word not in _OWN_SWITCHES])
        return nnet3.run, options
    # Options and KEY=VALUE may come in any order, which argparse allows only without subcommands.
    return _COMMANDS[name].run, parsers[name].parse_intermixed_args(arguments[1:])
