"""A text as people have it, divided into the lines or sentences that become clips."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sayhear.text.reading.sentences import sentences

PARAGRAPH_CHARACTERS = 600  # a longer line takes over 40 s to say, and is no clip's
_NARROWEST, _MANY_BREAKS = 40, 8
_LAST_MARK, _INNER_MARK = re.compile(r"[.!?…؟。！？]\W*$"), re.compile(r"\w\w[.!?…؟]\W* \w")

Numbered = tuple[int, str]


@dataclass(frozen=True)
class Passage:
    words: list[str]  # as written, with their punctuation
    lines: list[int]  # of each word


def _is_wrapped(lines: Sequence[Numbered]) -> bool:
    """Whether nearly every line of a paragraph ends where the next word would not have fitted."""
    breaks = [(text, later) for (number, text), (after, later) in itertools.pairwise(lines) if after == number + 1]
    broken = [(text, later) for text, later in breaks if not _LAST_MARK.search(text)]
    has_sentences = any(_INNER_MARK.search(text) for _, text in lines)
    if len(broken) < max(len(breaks) / 2, 1 if has_sentences else _MANY_BREAKS):
        return False
    width = sorted(len(text) for text, _ in breaks)[len(breaks) * 19 // 20]
    # A few lines may be alike by chance, so they must be wrapped exactly, and at a usual width.
    slack, widest = (0.1, 132) if len(broken) >= _MANY_BREAKS else (0, 100)
    full = sum((1 - slack) * width < len(f"{text} {later.split()[0]}") for text, later in broken)
    fits = sum(len(text) <= 1.1 * width for _, text in lines)
    return _NARROWEST <= width <= widest and full >= (1 - 2 * slack) * len(broken) and fits >= 0.95 * len(lines)


def _has_paragraph_lines(lines: Sequence[Numbered]) -> bool:
    return len(lines) == 1 or any(len(text) > PARAGRAPH_CHARACTERS for _, text in lines)


def filled(lines: Iterable[Numbered]) -> list[Numbered]:
    """The lines that hold anything, composed and with single spaces."""
    tidy = ((number, " ".join(unicodedata.normalize("NFC", text).split())) for number, text in lines)
    return [(number, text) for number, text in tidy if text]


def is_prose(lines: Sequence[Numbered]) -> bool:
    """Whether line breaks say nothing about where clips end."""
    return _has_paragraph_lines(lines) or _is_wrapped(lines)


def by_line(lines: Sequence[Numbered]) -> list[Passage]:
    return [Passage(words := text.split(), [number] * len(words)) for number, text in lines]


def _sentences_of(paragraph: Sequence[Numbered]) -> Iterator[Passage]:
    text = " ".join(line for _, line in paragraph)
    numbers = [number for number, line in paragraph for _ in range(len(line) + 1)]
    start, end, has_capitals = 0, 0, text != text.lower()
    for piece in sentences([text]):
        end = text.index(piece, end) + len(piece)
        # A voice's pieces also end where it runs out of breath, and after the quotation in: "Go!" she said.
        goes_on = piece[-1].isalnum() or (has_capitals and text[end : end + 2].lstrip()[:1].islower())
        if end == len(text) or not goes_on:
            words = list(re.compile(r"\S+").finditer(text, start, end))
            yield Passage([word[0] for word in words], [numbers[word.start()] for word in words])
            start = end


def by_sentence(lines: Sequence[Numbered], *, unbroken: bool = False) -> list[Passage]:
    """Unless `unbroken`, an empty line ends a sentence, and so does a single line break where lines are paragraphs."""
    if unbroken:
        return list(_sentences_of(lines))
    apart = _has_paragraph_lines(lines)
    paragraphs = itertools.groupby(enumerate(lines), lambda item: item[0] if apart else item[1][0] - item[0])
    return [passage for _, own in paragraphs for passage in _sentences_of([line for _, line in own])]
