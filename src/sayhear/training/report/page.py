"""The page. It runs no script and loads nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import yaml

from sayhear.base.files import BLANK_MARK, file_name_if_absolute, output_file, require_replaceable, without_folders
from sayhear.training.logs import METRICS, read_log
from sayhear.training.report.examples import voice_samples, worst_clips
from sayhear.training.report.figures import curves, summary
from sayhear.training.report.markup import plain, table, text
from sayhear.training.report.notes import Notes, read_notes

REPORT = "report.html"
_ROWS_SHOWN = 200
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:"
_HEAD = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">\n'
    f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
)
_LEFT_OUT = ": left out "  # in the warnings whose first line counts such clips


def _paragraphs(kind: str, messages: Sequence[str]) -> str:
    shown = "".join(f'<p class="{kind}">{text(without_folders(message))}</p>' for message in messages[:_ROWS_SHOWN])
    return shown + (f"<p>And {len(messages) - _ROWS_SHOWN:,} more.</p>" if messages[_ROWS_SHOWN:] else "")


def _problems(path: Path) -> str:
    # A list may be both trained and validated on, and a clip with a wrong duration is used.
    problems = dict.fromkeys(
        (f"{own.get('file')}:{own.get('line')}", str(own.get("kind")), str(own.get("message")))
        for own in read_log(path)
        if own.get("kind") != "wrong-duration"
    )
    kinds, rows = Counter[str](), []
    for place, kind, message in problems:
        kinds[kind] += 1
        if kinds[kind] <= _ROWS_SHOWN:
            rows.append((text(file_name_if_absolute(place)), text(kind), text(without_folders(message))))
    counts = ", ".join(f"{count:,} {text(kind)}" for kind, count in kinds.most_common())
    more = f" {path.name} lists them all." * (len(rows) < kinds.total())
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
    """People pass the page on, so it names files without their folders."""
    force = force or _predates_marks(run / REPORT)
    require_replaceable(run / REPORT, force)
    notes, lines = read_notes(run), list(read_log(run / METRICS))
    sections = {
        "What needs attention": _paragraphs("alarm", notes.alarms),
        "Curves": curves(lines),
        "The worst clips of the latest validation": worst_clips(notes.worst),
        "Voice samples": voice_samples(run / "samples"),
        "What was left out": _left_out(run, notes),
        "Warnings": _paragraphs("note", [warning for warning in notes.warnings if _LEFT_OUT not in warning]),
        "Recipe": _recipe(run / "recipe.yaml"),
    }
    name, style = (
        file_name_if_absolute(notes.name) or run.resolve().name,
        Path(__file__).with_name("style.css").read_text("utf-8"),
    )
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
