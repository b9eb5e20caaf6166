"""The user's own pronunciations: a word or phrase, and another spelling or its phonemes between slashes."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

from sayhear.base.errors import SayhearError, error_list
from sayhear.base.yaml_config import decode
from sayhear.text.dotless import lower_dotless
from sayhear.text.reading.forms import unify
from sayhear.text.spelling import JOINERS, lower

_JOINED = re.compile(r"\w'\w|\d[.,:]\d")
_FORM = "write the word, a tab or ' = ', and then another spelling or /phonemes/"


def read_lexicon(path: Path) -> dict[str, str]:
    if not path.is_file():
        raise SayhearError(f"{path}: no such lexicon; give a text file. On each line, {_FORM}")
    entries: dict[str, tuple[int, str]] = {}
    mistakes = []
    for number, line in enumerate(re.split("\r\n|\r|\n", decode(path.read_bytes(), path)), 1):
        if not (line := line.strip()) or re.match(r"#(?!\t| +=)", line):
            continue
        line = re.sub(r"\s+#\s.*", "", line) if re.search(r"[\t=].*\s#\s", line) else line
        cells = [unify(cell, None) for cell in re.split(r"\s*\t\s*" if "\t" in line else r"\s+=\s+|(?<=\w)=", line)]
        cells = [re.sub('^"(.+)"$', r"\1", cell) for cell in cells]  # as a spreadsheet writes them
        if len(cells) != 2 or not cells[1].strip("/ ") or not cells[0] or re.fullmatch("/.+/", cells[0]):
            mistakes.append(f"line {number}: '{line[:40]}' is no entry; {_FORM}")
        elif cells[1].startswith("/") != cells[1].endswith("/"):
            mistakes.append(f"line {number}: the phonemes lack a slash; put one at each end")
        elif (first := entries.setdefault(cells[0], (number, cells[1])))[1] != cells[1]:
            mistakes.append(f"line {number}: line {first[0]} already says otherwise for '{cells[0]}'; remove one")
    if not entries and not mistakes:
        mistakes.append(f"has no entry; on each line, {_FORM}")
    if mistakes:
        raise error_list(path, mistakes)
    return {word: reading for word, (_, reading) in entries.items()}


def _in_word(character: str) -> bool:
    return character.isalnum() or character in JOINERS or unicodedata.category(character)[0] == "M"


def _splits_a_word(text: str, place: int) -> bool:
    """An apostrophe between letters is part of their word, and so is a mark between digits."""
    if not 0 < place < len(text):
        return False
    held = (_JOINED.fullmatch(text[start : start + 3]) for start in (place - 2, place - 1) if start >= 0)
    return (_in_word(text[place - 1]) and _in_word(text[place])) or any(held)


class Lexicon:
    """Entries match whole words, the longest first. One in small letters matches any case."""

    def __init__(self, entries: Mapping[str, str], language: str | None) -> None:
        self._entries = {unify(word, language): reading for word, reading in entries.items()}
        self._language = language
        self._lengths = sorted({len(word) for word in self._entries}, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._entries)

    def _at(self, text: str, start: int) -> tuple[int, str] | None:
        if _splits_a_word(text, start):
            return None
        for end in (start + length for length in self._lengths if start + length <= len(text)):
            word = text[start:end]
            forms = (word, lower(lower_dotless(word, self._language)), lower(word))
            reading = next(filter(None, map(self._entries.get, forms)), None)
            if reading and not _splits_a_word(text, end):
                return end, reading
        return None

    def apply(self, text: str) -> Iterator[tuple[str, bool]]:
        """Stretches of text with respellings made, and of ready symbols, which are marked True."""
        written, position = "", 0
        while self._entries and position < len(text):
            start, (position, reading) = position, self._at(text, position) or (position + 1, None)
            if reading is None:
                written += text[start]
                continue
            # A sign may touch the words around it, but what it is read as must not.
            before, after = (" " * edge.isalnum() for edge in (text[max(start - 1, 0) : start], text[position:][:1]))
            if reading.startswith("/"):
                yield from ((written + before, False), (reading.strip("/"), True))
                written = after
            else:
                written += before + reading + after
        yield written + text[position:], False
