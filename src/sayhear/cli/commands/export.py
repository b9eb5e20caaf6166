"""`sayhear export`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from sayhear.cli.options import MODEL
from sayhear.cli.output import show

SUMMARY = "write a model as ONNX, or for another tool"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL)
    parser.add_argument("--to", required=True, metavar="FORMAT", help="onnx, sherpa-onnx, nemo, huggingface or kaldi")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--int8", action="store_true", help="eight-bit weights, which are quicker on a CPU (ONNX only)")


def run(options: Namespace) -> int:
    from sayhear.commands.export import export

    result = export(options.model, options.to, Path(options.out), options.int8)
    value = {"model": str(result.model), "checks": list(map(vars, result.checks)), "warnings": result.warnings}
    checked = (f"Checked {check}." for check in result.checks)
    show(options, value, *checked, *filter(None, [result.usage]), f"Model: {result.model}")
    return 0
