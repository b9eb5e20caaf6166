"""The lines of both kinds of file: a word, and then `key=value` pairs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sayhear.base.errors import SayhearError, error_list
from sayhear.formats.keys import Findings, Section

_PAIR = re.compile(r"""\s*([A-Za-z][\w.-]*)=("[^"]*"|'[^']*'|.*?)(?=\s+[A-Za-z][\w.-]*=|\s*$)""")


@dataclass(frozen=True)
class Line:
    kind: str
    values: dict[str, Any]
    place: str  # the file and the line that an error names


def pairs(text: str, place: str) -> dict[str, str]:
    """A value may hold spaces, and in quotes also further pairs."""
    found, position = {}, 0
    while text[position:].strip():
        if not (pair := _PAIR.match(text, position)):
            raise SayhearError(f"{place}: '{text[position:].strip()[:40]}' is no setting; write key=value")
        if pair[1] in found:
            raise SayhearError(f"{place}: {pair[1]} is given twice; remove one")
        quoted = len(pair[2]) > 1 and pair[2][0] == pair[2][-1] in "'\""
        found[pair[1]], position = pair[2][1:-1] if quoted else pair[2], pair.end()
    return found


def read_lines(text: str, source: object) -> list[Line]:
    lines = []
    for number, line in enumerate(text.splitlines(), 1):
        if words := line.partition("#")[0].split(None, 1):
            place = f"{source}:{number}"
            lines.append(Line(words[0], pairs("".join(words[1:]), place), place))
    return lines


@contextmanager
def reading(line: Line, warnings: list[str]) -> Iterator[Section]:
    """Yield the line's settings. Those that are wrong or were not asked for, and any ValueError, name the line."""
    keys = Section({key: value for key, value in line.values.items() if value != ""}, "", Findings())
    try:
        yield keys
        keys.finish()
    except ValueError as error:
        keys.findings.errors = keys.findings.errors or [str(error)]
    if keys.findings.errors:
        raise error_list(line.place, keys.findings.errors)
    warnings += [f"{line.place}: {warning}" for warning in keys.findings.warnings]


def needed(keys: Section, name: str, kind: Any) -> Any:
    keys.require(name)
    if (value := keys.take(name, kind)) is None:
        raise ValueError(f"{name}: a value is required; add this key")
    return value
