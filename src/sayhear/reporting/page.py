"""The page. It runs no script and loads nothing, and all text that comes from a user is escaped."""

from __future__ import annotations

import base64
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Any

from rapidfuzz.distance import Levenshtein

from sayhear import console
from sayhear.files import write_bytes
from sayhear.metrics import scoring_form
from sayhear.reporting.charts import Points, chart
from sayhear.reporting.notes import Example, Notes, read_notes

REPORT = "report.html"
_ROWS_SHOWN = 200
_RATES = {"wer": "Word errors", "cer": "Character errors", "accuracy": "Accuracy"}
_PLAIN = {"loss": "Loss", "likelihood_loss": "Likelihood loss", "duration_loss": "Duration loss"}
_PLAIN |= {"perplexity": "Codebook perplexity"}
_OF_TRAINING = {"lr": "Learning rate", "grad_norm": "Gradient norm", "dropout": "Dropout", "jobs": "Jobs"}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:"

Lines = Sequence[dict[str, Any]]


def _text(value: object) -> str:
    """Apart from what is around it, so that it reads in its own direction and turns nothing else round."""
    return f"<bdi>{escape(console.printable(str(value)))}</bdi>"


def _lines(path: Path) -> Iterator[dict[str, Any]]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError):  # a line that a crash cut short
                if isinstance(found := json.loads(line), dict):
                    yield found


def _series(lines: Lines, name: str) -> Points:
    pairs = ((line.get("step"), line.get(name)) for line in lines)
    return [(a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int | float) and math.isfinite(b)]


def _curves(lines: Lines) -> str:
    charts = []
    for name, title in (_PLAIN | _RATES).items():
        series = {"training": _series(lines, f"seen_{name}") or _series(lines, name)}
        charts.append(chart(title, series | {"validation": _series(lines, f"valid_{name}")}, name in _RATES))
    charts += [chart(title, {"": _series(lines, name)}) for name, title in _OF_TRAINING.items()]
    totals = [(0.0, 0.0, 0.0)] + [
        (step, audio, seconds)
        for (step, audio), (_, seconds) in zip(
            _series(lines, "audio_seconds"), _series(lines, "train_seconds"), strict=False
        )
    ]
    speeds = [(b[0], (b[1] - a[1]) / (b[2] - a[2])) for a, b in itertools.pairwise(totals) if b[2] > a[2]]
    return "".join([*charts, chart("Throughput: seconds of audio per second", {"": speeds})])


def _difference(example: Example) -> str:
    said, heard = (scoring_form(text).split() for text in (example.said, example.heard))
    parts = []
    for change in Levenshtein.opcodes(said, heard):
        lost, new = said[change.src_start : change.src_end], heard[change.dest_start : change.dest_end]
        pieces = [("span", lost)] if change.tag == "equal" else [("del", lost), ("ins", new)]
        parts += [f"<{tag}>{escape(console.printable(' '.join(words)))}</{tag}>" for tag, words in pieces if words]
    return " ".join(parts)


def _player(kind: str, encoded: str) -> str:
    return (
        f'<audio controls preload="metadata" src="data:audio/{kind};base64,{escape(encoded)}"></audio>'
        if encoded
        else ""
    )


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return body and f"<table><tr>{''.join(f'<th>{head}</th>' for head in heads)}</tr>{body}</table>"


def _worst(notes: Notes) -> str:
    rows = (
        (
            f"{_text(own.id)}<br><small>{_text(own.audio)}</small>",
            str(own.errors),
            f'<p dir="auto">{_difference(own)}</p>',
            _player("mpeg", own.sound),
        )
        for own in notes.worst
    )
    return _table(("Clip", "Errors", "<del>Said</del> and <ins>heard</ins>", "Recording"), rows)


def _voice(root: Path) -> str:
    folders = sorted(path for path in root.glob("step-*") if re.fullmatch(r"step-\d{8}", path.name))
    if not folders:
        return ""

    def encoded(name: str) -> str:
        return base64.b64encode(path.read_bytes()).decode() if (path := folders[-1] / name).is_file() else ""

    def sample(stem: str, caption: str) -> str:
        picture = f'<img alt="The token of each moment, above the spectrogram" src="data:image/png;base64,{encoded(f"{stem}.png")}">'
        return f'<figure><p dir="auto">{caption}</p>{_player("wav", encoded(f"{stem}.wav"))}{picture}</figure>'

    listed = (
        (root / "sentences.txt").read_text("utf-8", "replace").split("\n") if (root / "sentences.txt").is_file() else []
    )
    captions = {
        number: escape(console.printable(text))
        for number, _, text in (line.partition("\t") for line in listed)
        if number.isdecimal()
    }
    captions["recording"] = "A validation recording, as it was aligned"
    figures = "".join(sample(stem, text) for stem, text in captions.items() if (folders[-1] / f"{stem}.png").is_file())
    return f'<p>At step {int(folders[-1].name[5:]):,}. A steady slope is a good alignment.</p><div class="tiles">{figures}</div>'


def _left_out(run: Path, notes: Notes) -> str:
    kinds, rows = Counter[str](), []
    for problem in _lines(run / "problems.jsonl"):
        kinds[kind := str(problem.get("kind"))] += 1
        if kinds[kind] <= _ROWS_SHOWN:
            rows.append(
                (_text(f"{problem.get('file')}:{problem.get('line')}"), _text(kind), _text(problem.get("message")))
            )
    counts = (
        ", ".join(f"{count:,} {_text(kind)}" for kind, count in kinds.most_common())
        or "No line of the data is at fault"
    )
    more = " problems.jsonl lists them all." * (len(rows) < kinds.total())
    steps = ((f"{step:,}", ", ".join(map(_text, names))) for step, names in notes.skipped)
    return f"<p>{counts}.{more}</p>{_table(('Line', 'Kind', 'Why, and the fix'), rows)}" + _table(
        ("Step skipped as not finite", "Its clips"), steps
    )


def _summary(notes: Notes, lines: Lines) -> str:
    seconds = [value for _, value in _series(lines, "train_seconds")][-1:]
    facts = [("Finished at step" if notes.finished else "Saved at step", f"{notes.step:,}")]
    facts += [("Training time", console.clock(value)) for value in seconds]
    facts += [(title, f"{notes.metrics[name]:.1%}") for name, title in _RATES.items() if name in notes.metrics]
    facts += [("Validation loss", f"{notes.metrics['loss']:.3f}")] if "loss" in notes.metrics else []
    return "".join(f"<div><small>{name}</small><b>{value}</b></div>" for name, value in facts)


def write_report(run: Path) -> Path:
    notes, lines = read_notes(run), list(_lines(run / "metrics.jsonl"))
    recipe = (run / "recipe.yaml").read_text("utf-8", "replace") if (run / "recipe.yaml").is_file() else ""
    sections = {
        "What needs attention": "".join(f'<p class="alarm">{_text(alarm)}</p>' for alarm in notes.alarms),
        "Curves": (curves := _curves(lines)) and f'<div class="tiles">{curves}</div>',
        "The worst validation clips": _worst(notes),
        "Voice samples": _voice(run / "samples"),
        "What was left out": _left_out(run, notes),
        "Warnings": "".join(f'<p class="note">{_text(warning)}</p>' for warning in notes.warnings),
        "Recipe": recipe and f"<details><summary>recipe.yaml</summary><pre>{escape(recipe)}</pre></details>",
    }
    name, style = notes.name or run.resolve().name, Path(__file__).with_name("style.css").read_text()
    page = (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width"><title>{escape(console.printable(name))}</title><style>{style}</style>'
        f'<h1>{_text(name)}</h1><p>{_text(notes.about)}</p><div class="facts">{_summary(notes, lines)}</div>'
    ) + "".join(f"<h2>{title}</h2>{content}" for title, content in sections.items() if content)
    write_bytes(run / REPORT, f"{page}</html>\n".encode(errors="replace"))
    return run / REPORT
