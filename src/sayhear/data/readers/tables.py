"""Tables of clips: LJSpeech and Coqui pipe files, Common Voice TSV, audiofolder CSV and their like."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from sayhear.base.text_files import TextFile
from sayhear.data.limits import Fault
from sayhear.data.readers import headerless
from sayhear.data.readers.audit import audit
from sayhear.data.readers.cells import QUOTING_DELIMITERS, rows_in
from sayhear.data.readers.fields import TIME_ROLES
from sayhear.data.readers.index import Found, problem_at
from sayhear.data.readers.layouts import Layout
from sayhear.data.readers.locate import Locator, names_audio
from sayhear.data.readers.records import RowMaker
from sayhear.data.readers.request import Request
from sayhear.data.readers.roles import Roles, named_roles, require_columns
from sayhear.data.readers.sample import SAMPLE_ROWS, Sample

_NOTES = {
    "joined": "have the delimiter inside their transcript, which is kept whole",
    "header": "repeat the header and are skipped",
    "raw": "have no third column, so their second is read",
    "quotes": 'look quoted as in CSV (""), but between pipes or tabs quotes are text; save without quoting',
}


def _listed_durations(folder: Path) -> dict[str, float]:
    """Common Voice ships its clips' lengths, which saves opening each MP3."""
    path = folder / "clip_durations.tsv"
    if not path.is_file():
        return {}
    pairs = (line.partition("\t")[::2] for _, line in TextFile(path).filled_lines())
    return {name: int(value) / 1000 for name, value in pairs if value.isdecimal() and len(value) < 10}


def _fitted(cells: list[str], layout: Layout, roles: Roles, text: int | None, notes: Counter[str]) -> list[str]:
    """The row's cells, made to number `layout.width` where there is only one way to do that.

    `text` is the position of the transcript.
    """
    width, delimiter = layout.width, layout.delimiter
    is_ljspeech = layout.header is None and delimiter == "|" and layout.audio_column == 0 and width in (2, 3)
    while len(cells) > width and not cells[-1].strip():
        cells.pop()
    if is_ljspeech and text == 2 and "speaker" not in roles.columns and len(cells) == 2:
        notes["raw"] += 1
        return [cells[0], cells[1], cells[1]]
    if len(cells) == width or (width > len(cells) > max(layout.audio_column, text or 0)):
        return cells + [""] * (width - len(cells))
    if len(cells) > width and text is not None:
        half = len(cells) // 2
        if is_ljspeech and cells[1 : half + 1] == cells[half + 1 :]:
            return [cells[0], *[delimiter.join(cells[half + 1 :])] * (width - 1)]
        # Beside a time, a further comma may be a decimal one; in LJSpeech, a further pipe may start a column.
        has_times = roles.columns.keys() & TIME_ROLES
        is_last = text == width - 1 and not has_times and not is_ljspeech
        if is_last or (text == 0 and width == 2 and names_audio(cells[-1].strip())):
            notes["joined"] += 1
            end = len(cells) - (width - 1 - text)
            return [*cells[:text], delimiter.join(cells[text:end]), *cells[end:]]
    mark = {"\t": "tab", " ": "space"}.get(delimiter, f"'{delimiter}'")
    if len(cells) < width:
        fix = f"put a {mark} between the file and its text, or remove the line"
    elif delimiter in QUOTING_DELIMITERS:
        fix = f"put each cell that holds a {mark} in double quotes"
    else:
        fix = f"remove the {mark} inside the text"
    raise Fault("bad-line", f"the row has {len(cells)} of the table's {width} columns; {fix}")


def _rows(file: TextFile, layout: Layout, locator: Locator) -> Iterator[tuple[int, list[str] | Fault]]:
    def starts_row(line: str) -> bool:
        cells = [cell.strip(' "') for cell in line.split(layout.delimiter)]
        name = cells[layout.audio_column] if layout.audio_column < len(cells) else ""
        return len(cells) >= layout.width and (names_audio(name) or locator.is_audio(name))

    return rows_in(islice(file.lines(), layout.skipped_lines, None), layout.delimiter, layout.audio_column, starts_row)


def _records(file: TextFile, layout: Layout, locator: Locator) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows whose cells are sure to be under the right names."""
    names = layout.names
    for number, cells in _rows(file, layout, locator):
        if isinstance(cells, Fault):
            continue
        values = [cell.strip() for cell in cells]
        is_short = len(values) < layout.width and not layout.header
        if values != layout.header and not is_short and not any(values[layout.width :]):
            yield number, dict(zip(names, values, strict=False))


def table_sample(file: TextFile, layout: Layout, locator: Locator) -> Sample:
    return Sample(file.name, list(islice(_records(file, layout, locator), SAMPLE_ROWS)), layout.names, locator)


def table_roles(sample: Sample, layout: Layout, request: Request) -> Roles:
    """The roles that need no doubt to be settled, and the text of a table without a header."""
    require_columns(sample, request.columns)
    roles = named_roles(sample, request.columns)
    if "audio" not in roles.columns:
        audio = layout.names[layout.audio_column]
        roles.columns = {"audio": audio} | {role: name for role, name in roles.columns.items() if name != audio}
    if not layout.header:
        headerless.add_text(sample, roles, layout.delimiter == "|")
    return roles


def read_table(file: TextFile, layout: Layout, locator: Locator, request: Request) -> Found:
    sample, names = table_sample(file, layout, locator), layout.names
    roles = table_roles(sample, layout, request)
    audit(sample, roles, request.need_text)
    if not layout.header:
        headerless.add_speaker(sample, roles, layout.delimiter == "|")
    wanted = set[str]()
    if split := roles.columns.get("split"):
        counts = Counter(record.get(split, "") for _, record in _records(file, layout, locator))
        wanted, warnings = request.splits.rows(file.name, counts)
        yield from warnings
    yield roles.origin(file, "table", names, request.splits.chosen)
    yield from (f"{file.name}: {note}" for note in layout.notes)

    durations = _listed_durations(file.path.parent) if "client_id" in names else {}
    positions = {name: names.index(name) for name in roles.columns.values()}
    text = positions.get(roles.columns.get("text", ""))
    maker, notes = RowMaker(file.name, locator, request.encoding), Counter[str]()
    for number, cells in _rows(file, layout, locator):
        try:
            if isinstance(cells, Fault):
                raise cells
            if layout.header and [cell.strip() for cell in cells] == layout.header:
                notes["header"] += 1
                continue
            cells = _fitted(cells, layout, roles, text, notes)
            record = {name: cells[position].strip() for name, position in positions.items()}
            if split and record[split] not in wanted:
                continue
            row = maker.row(record, roles, number)
        except Fault as fault:
            yield problem_at(file.name, number, fault)
            continue
        if row.seconds is None and not row.offset:
            row.seconds = durations.get(record[roles.columns["audio"]])
        if layout.delimiter not in QUOTING_DELIMITERS and row.text and re.match(r'".*"".*"$', row.text[:2000]):
            notes["quotes"] += 1
        yield row
    yield from (f"{file.name}: {count} rows {_NOTES[note]}" for note, count in notes.items())
    yield from locator.warnings(file.name)
