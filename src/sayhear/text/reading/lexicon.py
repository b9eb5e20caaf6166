"""The user's own pronunciations: a word or phrase, and another spelling or its phonemes between slashes."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

from sayhear.errors import SayhearError, error_list
from sayhear.spelling import JOINERS, lower
from sayhear.text.reading.forms import unify
from sayhear.yaml_config import decode

_FORM = "write the word, a tab or ' = ', and then another spelling or /phonemes/"


def read_lexicon(path: Path) -> dict[str, str]:
    if not path.is_file():
        raise SayhearError(f"{path}: no such lexicon; give a text file. On each line, {_FORM}")
    entries: dict[str, tuple[int, str]] = {}
    mistakes = []
    for number, line in enumerate(re.split("\r\n|\r|\n", decode(path.read_bytes(), path)), 1):
        if not (line := line.strip()) or re.match(r"#(?!\t| +=)", line):
            continue
        cells = [unify(cell, None) for cell in re.split(r"\s*\t\s*" if "\t" in line else r"\s+=\s+|(?<=\w)=", line)]
        if len(cells) != 2 or not all(cell.strip("/ ") for cell in cells):
            mistakes.append(f"line {number}: '{line[:40]}' is no entry; {_FORM}")
        elif cells[1].startswith("/") != cells[1].endswith("/"):
            mistakes.append(f"line {number}: the phonemes lack a slash; put one at each end")
        elif (first := entries.setdefault(cells[0], (number, cells[1])))[1] != cells[1]:
            mistakes.append(f"line {number}: line {first[0]} already says otherwise for '{cells[0]}'; remove one")
    if mistakes:
        raise error_list(path, mistakes)
    return {word: reading for word, (_, reading) in entries.items()}


def _in_word(character: str) -> bool:
    return character.isalnum() or character in JOINERS or unicodedata.category(character)[0] == "M"


class Lexicon:
    """Entries match whole words, the longest first. One in small letters matches any case."""

    def __init__(self, entries: Mapping[str, str], language: str | None) -> None:
        self._entries = {unify(word, language): reading for word, reading in entries.items()}
        self._lengths = sorted({len(word) for word in self._entries}, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._entries)

    def _at(self, text: str, start: int) -> tuple[int, str] | None:
        if start and _in_word(text[start - 1]) and _in_word(text[start]):
            return None
        for end in (start + length for length in self._lengths if start + length <= len(text)):
            reading = self._entries.get(text[start:end]) or self._entries.get(lower(text[start:end]))
            if reading and (end == len(text) or not (_in_word(text[end - 1]) and _in_word(text[end]))):
                return end, reading
        return None

    def apply(self, text: str) -> Iterator[tuple[str, bool]]:
        """Stretches of text with respellings made, and of ready symbols, which are marked True."""
        written, position = "", 0
        while self._entries and position < len(text):
            position, reading = self._at(text, position) or (position + 1, None)
            if reading is None:
                written += text[position - 1]
            elif reading.startswith("/"):
                yield from ((written, False), (reading.strip("/"), True))
                written = ""
            else:
                written += reading
        yield written + text[position:], False
