"""Working out a table's delimiter, header and audio column, from its header or else from what its cells hold."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

from sayhear.base.text_files import TextFile
from sayhear.data.readers.cells import WHOLE_LINE, split
from sayhear.data.readers.fields import roles_of
from sayhear.data.readers.locate import Locator, names_audio

_DELIMITERS = ("|", "\t", ";", ",")
_SAMPLE_LINES = 60
_MAX_COLUMNS_TRIED = 12

Lines = list[tuple[int, str]]


@dataclass
class Layout:
    delimiter: str
    width: int
    audio_column: int
    skipped_lines: int = 0
    header: list[str] | None = None
    is_certain: bool = True
    """False where nothing but the delimiter suggests that this is a listing."""
    notes: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        """Each column's name, or its number from 1 where it has none of its own."""
        header = self.header or [""] * self.width
        return [name if name and header.index(name) == n else str(n + 1) for n, name in enumerate(header)]


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in split(line, delimiter) or line.split(delimiter)]


def _is_path(cell: str, locator: Locator) -> int:
    """2 for a file that exists, 1 for a name with an audio extension."""
    if "|" in cell or "\t" in cell:
        return 0
    return 2 if locator.is_audio(cell) else names_audio(cell)


def _under_header(
    sample: Lines, place: int, delimiter: str, locator: Locator, stated: Mapping[str, str]
) -> Layout | None:
    number, line = sample[place]
    names = _cells(line, delimiter)
    if any(names_audio(name) or "|" in name or "\t" in name for name in names):
        return None
    roles = roles_of(names) | {role: name for role, name in stated.items() if name in names and not name.isdecimal()}
    if not roles or (len(names) == 1) != (delimiter == WHOLE_LINE):
        return None
    rows = [_cells(text, delimiter) for _, text in sample[place + 1 : place + 11]]
    paths = [sum(_is_path(row[n], locator) for row in rows if n < len(row)) for n in range(min(len(names), 100))]
    audio = roles.get("audio") or (names[paths.index(max(paths))] if max(paths) else roles.get("id"))
    if audio is None or audio == roles.get("text") or locator.is_audio(audio):
        return None
    audio_column = names.index(audio)
    if audio_column >= len(paths) or (len(roles) < 2 and not paths[audio_column]):
        return None
    layout = Layout(delimiter, len(names), audio_column, number, names)
    if titles := [n for n, text in sample[:place] if text.strip(delimiter + ' "') and not text.startswith("sep=")]:
        layout.notes.append(f"the header is on line {number}; the {len(titles)} lines above it are read as a title")
    return layout


def _without_header(sample: Lines, delimiters: tuple[str, ...], locator: Locator) -> Layout | None:
    best: tuple[int, str, int, int] = (0, "|", 0, 0)
    for delimiter in (*delimiters, WHOLE_LINE, " "):
        rows = [_cells(line, delimiter) for _, line in sample]
        widths = Counter(len(row) for row in rows if len(row) > 1 or delimiter == WHOLE_LINE)
        if not widths:
            continue
        # Of equally common widths the narrowest is the table's; delimiters inside a text only add cells.
        width = min(widths, key=lambda cells: (-widths[cells], cells))
        for column in dict.fromkeys((0, width - 1, *range(min(width, _MAX_COLUMNS_TRIED)))):
            score = sum(_is_path(row[column], locator) for row in rows if len(row) >= width)
            if score > best[0]:
                best = (score, delimiter, width, column)
    score, delimiter, width, column = best
    if not score:
        piped = Counter(line.count("|") + 1 for _, line in sample if "|" in line)
        if piped.total() * 2 <= len(sample):
            return None
        width = piped.most_common(1)[0][0]
    layout = Layout(delimiter, width, column, is_certain=score >= len(sample) / 2)
    rows = [row for _, line in sample if len(row := _cells(line, delimiter)) == width and any(row)]
    if len(rows) > 1 and rows[0] == _cells(sample[0][1], delimiter) and width > 1:
        first, others = rows[0][column], [row[column] for row in rows[1:]]
        is_word = re.fullmatch(r"[^\d./\\]+", first) and not locator.is_audio(first)
        if is_word and all(names_audio(cell) or re.search(r"\d", cell) for cell in others):
            layout.header, layout.skipped_lines = rows[0], sample[0][0]
    return layout


def layout_of(file: TextFile, locator: Locator, columns: Mapping[str, str] | None = None) -> Layout | None:
    """How `file` lists clips, or None if it does not look like a table of them. `columns` are the user's roles."""
    sample = [(number, line[:20_000]) for number, line in islice(file.filled_lines(), _SAMPLE_LINES)]
    delimiters: tuple[str, ...] = _DELIMITERS
    stated_on = 0
    if sample and (stated := re.fullmatch(r'"?sep=([^\w"])"?[,;]*', sample[0][1], re.IGNORECASE)):
        delimiters, stated_on = (stated[1], *_DELIMITERS), sample.pop(0)[0]
    for place, (_, line) in enumerate(sample):
        for delimiter in (*delimiters, WHOLE_LINE):
            if layout := _under_header(sample, place, delimiter, locator, columns or {}):
                return layout
        if any(locator.is_audio(cell) for mark in delimiters for cell in _cells(line, mark)[:3]):
            break
    if layout := _without_header(sample, delimiters, locator):
        layout.skipped_lines = max(layout.skipped_lines, stated_on)
    return layout
