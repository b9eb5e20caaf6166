"""Cutting any amount of text into pieces that a voice says in one breath."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator

from sayhear.text.reading.cleaners import ABBREVIATIONS

LONGEST = 300  # characters

_CLOSERS = "\"'»”’)\\]」"
_END = re.compile(
    rf"[.!?…؟۔।॥።፧։။។]+[{_CLOSERS}]*\s+(?=\S)|[。！？]+[{_CLOSERS}]*\s*(?=[^\s。！？{_CLOSERS}])|\n\s*\n\s*(?=\S)"
)
_NO_END = re.compile(rf"(?i:\b(?:{'|'.join(ABBREVIATIONS)}|prof|vs|e\.g|i\.e))\. $|\bMs\. $|(?<![^\s.])[A-Z]\. $")
_ORDINAL = re.compile(r"(?<!\S)\d{1,2}\. $")  # as in a list, or a German date
_PAUSES = (re.compile(r"[,;:،؛—]\s|[、，；]"), re.compile(r"\s"))


def _first_end(text: str) -> int | None:
    for end in _END.finditer(text):
        if end.start() >= LONGEST:
            break
        before = text[: end.end()].rstrip() + " "
        if end[0].count("\n") > 1 or not (_NO_END.search(before) or _ORDINAL.search(before)):
            return end.end()
    if len(text) <= 2 * LONGEST and _END.search(text, LONGEST) is None:
        return None  # the end may still come
    return _pause(text)


def _pause(text: str) -> int:
    for pause in _PAUSES:
        if found := list(pause.finditer(text, LONGEST // 4, LONGEST)):
            return found[-1].end()
    return LONGEST


def _pieces(chunks: Iterable[str]) -> Iterator[str]:
    rest = ""
    for chunk in chunks:
        for start in range(0, len(chunk), LONGEST):
            rest = (rest + chunk[start : start + LONGEST]).lstrip()
            while (end := _first_end(rest)) is not None:
                yield rest[:end]
                rest = rest[end:].lstrip()
    while len(rest.rstrip()) > LONGEST:
        yield rest[: (end := _pause(rest))]
        rest = rest[end:].lstrip()
    yield rest


def sentences(chunks: Iterable[str]) -> Iterator[str]:
    """Sentences, with overlong ones cut at a pause. One line break is a space; an empty line ends a sentence."""
    return filter(None, (" ".join(piece.split()) for piece in _pieces(chunks)))


def halved_until(fits: Callable[[str], bool], piece: str) -> Iterator[str]:
    """A sentence in parts that each fit, cut at the pauses nearest to their middles."""
    if len(piece) < 2 or fits(piece):
        yield piece
        return
    middle, margin = len(piece) // 2, len(piece) // 4
    marks = [found.end() for found in _PAUSES[0].finditer(piece, margin, len(piece) - margin - 1)]
    spaces = [found.start() for found in _PAUSES[1].finditer(piece)]
    cut = min(marks or spaces or [middle], key=lambda place: abs(place - middle))
    for half in (piece[:cut], piece[cut:]):
        yield from halved_until(fits, half.strip())
