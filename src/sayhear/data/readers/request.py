"""What the caller has said about how a corpus is to be read."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sayhear.base.arguments import ColumnRoles
from sayhear.base.errors import OptionError, suggest
from sayhear.base.text_files import TextFile
from sayhear.data.readers.fields import TIME_ROLES, Unit
from sayhear.data.readers.splits import SplitChooser

_PLAIN_ROLES = ("audio", "text", "text_file", "speaker", "language", "id", "channel", "split", "ignore")
_UNIT_SUFFIXES: dict[str, Unit] = {"": "s", "_ms": "ms", "_samples": "samples"}
_TIMES = {role + suffix: (role, unit) for role in TIME_ROLES for suffix, unit in _UNIT_SUFFIXES.items()}


@dataclass(frozen=True)
class StatedColumns:
    """The value of `--columns`. A column is given by its name, or by its number from 1."""

    columns: dict[str, str] = field(default_factory=dict)
    units: dict[str, Unit] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()

    @staticmethod
    def parse(given: ColumnRoles | None) -> StatedColumns:
        if given is None:
            return StatedColumns()
        if isinstance(given, Mapping):
            pairs = [(str(role), str(name)) for role, name in given.items()]
        else:
            pairs = [item.partition("=")[::2] for item in re.split(r",(?=\s*\w+\s*=)", str(given))]
        columns: dict[str, str] = {}
        units: dict[str, Unit] = {}
        ignored: list[str] = []
        for role, name in ((role.strip(), name.strip()) for role, name in pairs):
            if not name:
                raise _mistake(f"'{role}' names no column; write ROLE=NAME, such as start=van,end=tot")
            if role in _TIMES:
                role, unit = _TIMES[role]
                units[role] = unit
            elif role not in _PLAIN_ROLES:
                raise _mistake(f"'{role}' is no role; {suggest(role, [*_PLAIN_ROLES, *_TIMES])}")
            if role == "ignore":
                ignored += [part.strip() for part in name.split(",")]
            elif columns.setdefault(role, name) != name:
                raise _mistake(f"gives two columns for {role}; keep one")
        if {"text", "text_file"} <= columns.keys():
            raise _mistake("gives both text and text_file; keep one")
        return StatedColumns(columns, units, tuple(ignored))

    @property
    def names(self) -> list[str]:
        return [*self.columns.values(), *self.ignored]


def _mistake(problem: str) -> OptionError:
    return OptionError("columns", "--columns", problem)


@dataclass(frozen=True)
class Request:
    """How to read one of the paths that the caller named."""

    splits: SplitChooser
    columns: StatedColumns
    encoding: str | None
    need_text: bool

    def open(self, path: Path) -> TextFile:
        return TextFile(path, self.encoding)
