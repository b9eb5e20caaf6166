"""The numbered lines of a text that is given as a file or as a list."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sayhear.base.arguments import PathLike
from sayhear.base.errors import SayhearError
from sayhear.base.text_files import TextFile, codec_named, is_decoded
from sayhear.text.passages import Numbered, filled


@dataclass(frozen=True)
class TextLines:
    name: str
    lines: list[Numbered]  # those that hold anything
    warnings: list[str]


def read_lines(text: PathLike | Iterable[str], encoding: str | None = None) -> TextLines:
    if isinstance(text, str | os.PathLike):
        if not os.path.isfile(text):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
            found = "is a folder or a pipe" if os.path.exists(text) else "no such file"  # noqa: PTH110
            raise SayhearError(f"{os.fspath(text):.200}: {found}; name a text file, or in Python give a list of lines")
        file = TextFile(Path(text), codec_named(encoding))
        name, lines, warnings = file.name, list(file.lines()), file.warnings()
    else:
        items = list(text) if isinstance(text, Iterable) else [text]
        if not all(isinstance(item, str) for item in items):
            raise SayhearError("text: is neither a path nor a list of strings; give one of those")
        name, lines, warnings = "text", [(n, item.lstrip("\ufeff")) for n, item in enumerate(items, 1)], []
    if bad := next((number for number, line in lines if "\0" in line or not is_decoded(line)), None):
        raise SayhearError(f"{name}:{bad}: is not UTF-8 text; give a plain text file, saved as UTF-8")
    if not any(character.isalnum() for _, line in lines for character in line):
        raise SayhearError(f"{name}: has no words; write what is said")
    return TextLines(name, filled(lines), warnings)
