"""A run's report.html, made from the run's folder alone. The page runs no script and loads nothing.

Any text that comes from a user is escaped by `plain` or `text`.
"""

from __future__ import annotations

import base64
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import BaseModel, Field, ValidationError
from rapidfuzz.distance import Levenshtein

from sayhear.base import console
from sayhear.base.files import (
    BLANK_MARK,
    file_name_if_absolute,
    output_file,
    require_replaceable,
    without_folders,
    write_bytes,
)
from sayhear.text.metrics import compared_form
from sayhear.text.spelling import join_words, split_words
from sayhear.text.tags import without_tags
from sayhear.training.metrics import METRICS, read_log

Points = Sequence[tuple[float, float]]
Lines = Sequence[dict[str, Any]]  # of metrics.jsonl

NOTES = "notes.json"
REPORT = "report.html"
_ROWS_SHOWN = 200
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:"
_HEAD = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">\n'
    f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
)
_LEFT_OUT = ": left out "  # in the warnings whose first line counts such clips
_OVERRIDES = {0x202D: r"\u202d", 0x202E: r"\u202e"}  # these characters could make one name look like another

_WIDTH, _HEIGHT = 420, 200  # of a chart
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 16, 8, 24  # its margins
_MOST_POINTS = 300
_FEW_POINTS = 30  # up to so many get a dot each
_RATES = {"wer": "Word errors", "cer": "Character errors", "accuracy": "Accuracy"}
_PLAIN = {"loss": "Loss", "likelihood_loss": "Likelihood loss", "duration_loss": "Duration loss"}
_PLAIN |= {"perplexity": "Codebook perplexity"}
_TRAINING_ONLY = {"lr": "Learning rate", "grad_norm": "Gradient norm", "dropout": "Dropout", "jobs": "Jobs"}


class Example(BaseModel):
    id: str
    audio: str
    said: str
    heard: str
    errors: int
    sound: str = ""  # an MP3 in base64, so that the page needs no corpus


class Notes(BaseModel):
    """What the page shows besides the logged metrics. A run keeps it in notes.json."""

    format_version: int = 1
    name: str = ""
    about: str = ""
    step: int = 0
    finished: bool = False
    metrics: dict[str, float] = Field(default_factory=dict)  # of the finished model
    alarms: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    skipped: list[tuple[int, list[str]]] = Field(default_factory=list)
    worst: list[Example] = Field(default_factory=list)


def read_notes(run: Path) -> Notes:
    """Training does not need the notes, so a damaged file is no reason to stop."""
    try:
        return Notes.model_validate(json.loads((run / NOTES).read_bytes()))
    except (OSError, ValueError, ValidationError):
        return Notes()


def write_notes(run: Path, notes: Notes) -> None:
    write_bytes(run / NOTES, json.dumps(notes.model_dump()).encode())


def plain(value: object) -> str:
    return escape(console.printable(str(value)).translate(_OVERRIDES))


def text(value: object) -> str:
    """Isolated from its surroundings, so that right-to-left text does not reorder them."""
    return f"<bdi>{plain(value)}</bdi>"


def player(kind: str, encoded: str) -> str:
    return encoded and f'<audio controls preload="metadata" src="data:audio/{kind};base64,{plain(encoded)}"></audio>'


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """An HTML table, or an empty string if there are no rows."""
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return body and f"<table><tr>{''.join(f'<th>{head}</th>' for head in heads)}</tr>{body}</table>"


def tiles(figures: Iterable[str]) -> str:
    body = "".join(figures)
    return body and f'<div class="tiles">{body}</div>'


def _ticks(low: float, high: float) -> list[float]:
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 5)
    return [step * count for count in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]


def chart(title: str, series: Mapping[str, Points], percent: bool = False) -> str:
    """A line chart against the step, as SVG. Long series are averaged down, and outliers are cut off."""
    lines = {
        name: np.array(
            [part.mean(0) for part in np.array_split(np.array(points, float), min(len(points), _MOST_POINTS))]
        )
        for name, points in series.items()
        if points
    }
    if not lines:
        return ""
    values = np.concatenate([points[:, 1] for points in lines.values()])
    last = max(float(points[-1, 0]) for points in lines.values()) or 1.0
    low = min(float(values.min()), 0.0)
    usual = np.percentile(values, 95)
    ceiling = min(low + 2 * float(usual - low), 1.0 if percent else math.inf)
    high = max(min(float(values.max()), ceiling), *(float(points[-1, 1]) for points in lines.values()))
    high = high if high - low > 1e-30 else low + 1

    def x(step: float) -> float:
        return _LEFT + step / last * (_WIDTH - _LEFT - _RIGHT)

    def y(value: float) -> float:
        return _HEIGHT - _BOTTOM - (min(value, high) - low) / (high - low) * (_HEIGHT - _BOTTOM - _TOP)

    marks = [
        f'<path class="grid" d="M{_LEFT} {y(tick):.1f}H{_WIDTH - _RIGHT}"/><text x="{_LEFT - 6}" y="{y(tick) + 4:.1f}" '
        f'text-anchor="end">{f"{100 * tick:g}%" if percent else f"{tick:.4g}"}</text>'
        for tick in _ticks(low, high)
    ]
    steps = (tick for tick in _ticks(0, last) if tick % 1 == 0)
    marks += [f'<text x="{x(tick):.1f}" y="{_HEIGHT - 6}" text-anchor="middle">{tick:,.0f}</text>' for tick in steps]
    for number, points in enumerate(lines.values()):
        places = [(f"{x(step):.1f}", f"{y(value):.1f}") for step, value in points.tolist()]
        dots = (f'<circle cx="{a}" cy="{b}" r="2.5"/>' for a, b in places if len(places) <= _FEW_POINTS)
        marks.append(f'<g class="s{number}"><polyline points="{" ".join(map(",".join, places))}"/>{"".join(dots)}</g>')
    legend = "".join(f'<span class="s{number}">{escape(name)}</span>' for number, name in enumerate(lines) if name)
    return (
        f'<figure><figcaption>{escape(title)}{legend}</figcaption><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="{escape(title)} by step">{"".join(marks)}</svg></figure>'
    )


def _series(lines: Lines, name: str) -> Points:
    pairs = ((line.get("step"), line.get(name)) for line in lines)
    return [
        (step, value)
        for step, value in pairs
        if isinstance(step, int) and isinstance(value, int | float) and math.isfinite(value)
    ]


def _throughput(lines: Lines) -> Points:
    """Seconds of audio per second, between each line and the one before."""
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
    charts += [chart(title, {"": _series(lines, name)}) for name, title in _TRAINING_ONLY.items()]
    return tiles([*charts, chart("Throughput: seconds of audio per second", {"": _throughput(lines)})])


def summary(notes: Notes, lines: Lines) -> str:
    """The headline numbers: the final model's if the run has finished, and else the latest validation's."""
    step = max([notes.step, *(step for step, _ in _series(lines, "step"))])
    finished = notes.finished and step == notes.step
    latest = {name: value for name in ("loss", *_RATES) for _, value in _series(lines, f"valid_{name}")[-1:]}
    metrics = notes.metrics if finished else latest
    facts = [("Finished at step" if finished else "At step", f"{step:,}")]
    facts += [("Training time", console.clock(value)) for _, value in _series(lines, "train_seconds")[-1:]]
    facts += [(title, f"{metrics[name]:.1%}") for name, title in _RATES.items() if name in metrics]
    facts += [("Validation loss", f"{metrics['loss']:.3f}")] if "loss" in metrics else []
    return "".join(f"<div><small>{name}</small><b>{value}</b></div>" for name, value in facts)


def _words(transcript: str) -> tuple[list[str], list[str]]:
    """The words as scoring compares them, and as they are shown: as written, unless scoring splits or drops one."""
    compared, shown = list[str](), list[str]()
    for word in split_words(without_tags(transcript)):
        parts = split_words(compared_form(word))
        compared += parts
        shown += [word] if len(parts) == 1 else parts
    return compared, shown


def _difference(example: Example) -> str:
    (said, said_shown), (heard, heard_shown) = _words(example.said), _words(example.heard)
    parts = []
    for equal, group in itertools.groupby(Levenshtein.opcodes(said, heard), lambda change: change.tag == "equal"):
        changes = list(group)
        first, last = changes[0], changes[-1]
        lost, new = said_shown[first.src_start : last.src_end], heard_shown[first.dest_start : last.dest_end]
        pieces = [("span", lost)] if equal else [("del", lost), ("ins", new)]
        parts += [f"<{tag}>{plain(join_words(words))}</{tag}>" for tag, words in pieces if words]
    return " ".join(parts)


def worst_clips(examples: Sequence[Example]) -> str:
    rows = (
        (
            f"<details><summary>{text(file_name_if_absolute(example.id))}</summary>"
            f"<small>{text(file_name_if_absolute(example.audio))}</small></details>",
            str(example.errors),
            f'<p dir="auto">{_difference(example)}</p>',
            player("mpeg", example.sound),
        )
        for example in examples
    )
    return table(("Clip", "Errors", "<del>Said</del> and <ins>heard</ins>", "Recording"), rows)


def _encoded(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode() if path.is_file() else ""


def _sample(stem: Path, caption: str) -> str:
    if not (picture := _encoded(stem.with_suffix(".png"))):
        return ""
    return (
        f'<figure><p dir="auto">{plain(caption)}</p>{player("wav", _encoded(stem.with_suffix(".wav")))}'
        f'<img alt="The token of each moment, above the spectrogram" src="data:image/png;base64,{picture}"></figure>'
    )


def voice_samples(root: Path) -> str:
    """The latest samples of a voice."""
    folders = [path for path in root.glob("step-*") if re.fullmatch("step-[0-9]{8}", path.name)]
    if not folders:
        return ""
    folder = max(folders)
    listing = root / "sentences.txt"
    listed = listing.read_text("utf-8", "replace") if listing.is_file() else ""
    captions = dict(re.findall(r"^([0-9]+)\t(.*)$", listed, re.MULTILINE))
    captions["recording"] = "A validation recording, as it was aligned"
    step = int(folder.name.removeprefix("step-"))
    samples = tiles(_sample(folder / stem, caption) for stem, caption in captions.items())
    return samples and f"<p>At step {step:,}. A steady slope is a good alignment.</p>{samples}"


def _paragraphs(kind: str, messages: Sequence[str]) -> str:
    shown = "".join(f'<p class="{kind}">{text(without_folders(message))}</p>' for message in messages[:_ROWS_SHOWN])
    return shown + (f"<p>And {len(messages) - _ROWS_SHOWN:,} more.</p>" if messages[_ROWS_SHOWN:] else "")


def _problems(path: Path) -> str:
    # A list may be both trained and validated on, and a clip with a wrong duration is used.
    problems = dict.fromkeys(
        (f"{problem.get('file')}:{problem.get('line')}", str(problem.get("kind")), str(problem.get("message")))
        for problem in read_log(path)
        if problem.get("kind") != "wrong-duration"
    )
    kinds, rows = Counter[str](), []
    for place, kind, message in problems:
        kinds[kind] += 1
        if kinds[kind] <= _ROWS_SHOWN:
            rows.append((text(file_name_if_absolute(place)), text(kind), text(without_folders(message))))
    counts = ", ".join(f"{count:,} {text(kind)}" for kind, count in kinds.most_common())
    more = f" {path.name} lists them all." if len(rows) < kinds.total() else ""
    return counts and f"<p>At fault: {counts}.{more}</p>{table(('Line', 'Kind', 'Why, and the fix'), rows)}"


def _left_out(run: Path, notes: Notes) -> str:
    steps = (
        (f"{step:,}", ", ".join(text(file_name_if_absolute(name)) for name in names)) for step, names in notes.skipped
    )
    return (
        _paragraphs("note", [warning.partition("\n")[0] for warning in notes.warnings if _LEFT_OUT in warning])
        + _problems(run / "problems.jsonl")
        + table(("Step skipped as not finite", "Its clips"), steps)
    ) or "<p>Nothing.</p>"


def _shareable(value: object) -> object:
    if isinstance(value, dict):
        return {_shareable(key): _shareable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_shareable, value))
    return file_name_if_absolute(value) or value if isinstance(value, str) else value


def _recipe(path: Path) -> str:
    try:
        recipe = yaml.safe_dump(_shareable(yaml.safe_load(path.read_bytes())), sort_keys=False, allow_unicode=True)
    except (OSError, yaml.YAMLError):
        return ""
    return f"<details><summary>{path.name}</summary><pre>{plain(recipe)}</pre></details>"


def _predates_marks(page: Path) -> bool:
    """Whether this is the page of a run from before outputs were marked."""
    return page.is_file() and page.read_bytes().startswith(f"{_HEAD}\n<title>".encode())


def write_report(run: Path, force: bool = False) -> Path:
    """Write the page. People pass it on, so it names files without their folders."""
    force = force or _predates_marks(run / REPORT)
    require_replaceable(run / REPORT, force)
    notes = read_notes(run)
    lines = list(read_log(run / METRICS))
    sections = {
        "What needs attention": _paragraphs("alarm", notes.alarms),
        "Curves": curves(lines),
        "The worst clips of the latest validation": worst_clips(notes.worst),
        "Voice samples": voice_samples(run / "samples"),
        "What was left out": _left_out(run, notes),
        "Warnings": _paragraphs("note", [warning for warning in notes.warnings if _LEFT_OUT not in warning]),
        "Recipe": _recipe(run / "recipe.yaml"),
    }
    name = file_name_if_absolute(notes.name) or run.resolve().name
    style = Path(__file__).with_name("style.css").read_text("utf-8")
    parts = [
        _HEAD,
        f'<meta name="generator" content="{BLANK_MARK}">',
        f"<title>{plain(name)}</title><style>{style}</style>",
        f'<h1>{text(name)}</h1><p>{text(notes.about)}</p><div class="facts">{summary(notes, lines)}</div>',
        *(f"<h2>{title}</h2>{content}" for title, content in sections.items() if content),
        "</html>\n",
    ]
    with output_file(run / REPORT, force) as partial:
        partial.write_bytes("\n".join(parts).encode())
    return run / REPORT
