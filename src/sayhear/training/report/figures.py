"""The parts of the page that show a run's figures."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from sayhear.base import console
from sayhear.training.report.charts import Points, chart
from sayhear.training.report.markup import tiles
from sayhear.training.report.notes import Notes

Lines = Sequence[dict[str, Any]]  # of metrics.jsonl

_RATES = {"wer": "Word errors", "cer": "Character errors", "accuracy": "Accuracy"}
_PLAIN = {"loss": "Loss", "likelihood_loss": "Likelihood loss", "duration_loss": "Duration loss"}
_PLAIN |= {"perplexity": "Codebook perplexity"}
_OF_TRAINING = {"lr": "Learning rate", "grad_norm": "Gradient norm", "dropout": "Dropout", "jobs": "Jobs"}


def _series(lines: Lines, name: str) -> Points:
    pairs = ((line.get("step"), line.get(name)) for line in lines)
    return [(a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int | float) and math.isfinite(b)]


def _throughput(lines: Lines) -> Points:
    """Between each line and the one before."""
    audio, spent = (dict(_series(lines, name)) for name in ("audio_seconds", "train_seconds"))
    return [
        (step, (audio[step] - audio[before]) / (spent[step] - spent[before]))
        for before, step in itertools.pairwise(step for step in audio if step in spent)
        if spent[step] > spent[before]
    ]


def curves(lines: Lines) -> str:
    charts = []
    for name, title in (_PLAIN | _RATES).items():
        series = {"training": _series(lines, f"seen_{name}") or _series(lines, name)}
        charts.append(chart(title, series | {"validation": _series(lines, f"valid_{name}")}, name in _RATES))
    charts += [chart(title, {"": _series(lines, name)}) for name, title in _OF_TRAINING.items()]
    return tiles([*charts, chart("Throughput: seconds of audio per second", {"": _throughput(lines)})])


def summary(notes: Notes, lines: Lines) -> str:
    """A finished run shows the figures of its model, and any other those of its latest validation."""
    step = max([notes.step, *(step for step, _ in _series(lines, "step"))])
    finished = notes.finished and step == notes.step
    latest = {name: value for name in ("loss", *_RATES) for _, value in _series(lines, f"valid_{name}")[-1:]}
    metrics = notes.metrics if finished else latest
    facts = [("Finished at step" if finished else "At step", f"{step:,}")]
    facts += [("Training time", console.clock(value)) for _, value in _series(lines, "train_seconds")[-1:]]
    facts += [(title, f"{metrics[name]:.1%}") for name, title in _RATES.items() if name in metrics]
    facts += [("Validation loss", f"{metrics['loss']:.3f}")] if "loss" in metrics else []
    return "".join(f"<div><small>{name}</small><b>{value}</b></div>" for name, value in facts)
