"""Splitting the lines of a table into cells."""

from __future__ import annotations

import functools
import re
from collections import deque
from collections.abc import Callable, Iterator

from sayhear.data.limits import Fault

WHOLE_LINE = "\n"
"""The delimiter of a table that has one column."""
QUOTING_DELIMITERS = (",", ";")
MAX_LINES_IN_CELL = 100


@functools.cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    mark = re.escape(delimiter)
    return re.compile(rf' *"((?:[^"]++|"")*+)" *(?={mark}|\Z)|(?! *")([^{mark}]*)')


def _quoted(line: str, delimiter: str) -> list[str] | None:
    """The cells under CSV's quoting, or None where a quote is left open or has text after it."""
    cells, position, pattern = [], 0, _cell_pattern(delimiter)
    while position <= len(line):
        if not (match := pattern.match(line, position)):
            return None
        cells.append(match[2] if match[1] is None else match[1].replace('""', '"'))
        position = match.end() + 1
    return cells


def split(line: str, delimiter: str, key_column: int = 0) -> list[str] | None:
    """A line's cells. Between pipes and tabs, quotes are text unless `key_column` has them too."""
    if delimiter == " ":
        return line.split(None, 1)
    cells = line.split(delimiter)
    if '"' not in line or delimiter == WHOLE_LINE:
        return cells
    if delimiter in QUOTING_DELIMITERS:
        return _quoted(line, delimiter)
    key = cells[min(key_column, len(cells) - 1)].strip()
    if key.startswith('"') and key.endswith('"'):
        return _quoted(line, delimiter) or cells
    if key.startswith('"') != key.endswith('"') and len(whole := _quoted(line, ",") or []) == 1:
        # A spreadsheet took the whole line for one cell, and quoted it because it holds a comma.
        return whole[0].split(delimiter)
    return cells


def _opens_quote(cells: list[str]) -> bool:
    """Whether the last cell starts a quote that it does not close, as one with a line break does."""
    return cells[-1].lstrip().startswith('"') and cells[-1].count('"') % 2 == 1


def _continued(cells: list[str], following: Iterator[str], delimiter: str) -> tuple[list[str], int] | None:
    """Between pipes or tabs: the row whose last cell goes on in the `following` lines, and how many it takes."""
    cells = list(cells)
    for taken, line in enumerate(following, 1):
        rest, *others = line.split(delimiter)
        cells[-1] += f"\n{rest}"
        if closed := _quoted(cells[-1], delimiter):
            cells[-1:] = [*closed, *others]
            if not others or not _opens_quote(cells):
                return cells, taken
        elif others:
            return None
    return None


def rows_in(
    lines: Iterator[tuple[int, str]], delimiter: str, key_column: int, starts_row: Callable[[str], bool]
) -> Iterator[tuple[int, list[str] | Fault]]:
    """Each row that is not blank. A quoted cell may span lines, but never swallows one that `starts_row`."""
    ahead: deque[tuple[int, str]] = deque()

    def following() -> Iterator[str]:
        for place in range(MAX_LINES_IN_CELL):
            if place == len(ahead) and (item := next(lines, None)):
                ahead.append(item)
            if place == len(ahead) or starts_row(ahead[place][1]):
                return
            yield ahead[place][1]

    while item := (ahead.popleft() if ahead else next(lines, None)):
        number, text = item
        cells, taken = split(text, delimiter, key_column), 0
        if cells is None:
            for line in following():
                if cells is not None or not text.count('"') % 2:
                    break
                text, taken = f"{text}\n{line}", taken + 1
                cells = split(text, delimiter, key_column)
        elif delimiter in ("|", "\t") and _opens_quote(cells):
            cells, taken = _continued(cells, following(), delimiter) or (cells, 0)
        if cells is None:
            fix = 'put the whole cell in quotes and double each " inside it'
            yield number, Fault("bad-line", f"a quote is not closed where its cell ends; {fix}")
            continue
        for _ in range(taken):
            ahead.popleft()
        if any(cell.strip() for cell in cells):
            yield number, cells
