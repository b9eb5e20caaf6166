"""Timed words as SRT or WebVTT cues."""

from __future__ import annotations

import html
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sayhear.results import Word

LINE_CHARACTERS, LONGEST_SECONDS, PAUSE_SECONDS = 42, 7.0, 0.8
_SHORTEST_SECONDS, _LINGER_SECONDS = 1.0, 0.3
_MARK_SECONDS = dict.fromkeys(".?!…。？！؟।", 1.0) | dict.fromkeys(
    ",;:、，；：،", 0.3
)  # what each counts as in a pause
# SRT has no escapes. An invisible word joiner keeps a player from reading text as a tag, an entity or a time line.
_SRT_MARKUP = re.compile(r"(?<=[<{])|(?<=--)(?=>)|(?<=&)(?=#?\w+;)")


@dataclass(frozen=True)
class Cue:
    start_ms: int
    end_ms: int
    lines: list[str]


def _parts(word: Word) -> Iterator[Word]:
    """One that is longer than a line, as in a script without spaces, in even parts that share its time."""
    size = len(word.word)
    count = math.ceil(size / LINE_CHARACTERS)
    for first, end in itertools.pairwise(size * part // count for part in range(count + 1)):
        start, stop = (word.start + (word.end - word.start) * place / size for place in (first, end))
        yield replace(word, word=word.word[first:end], start=start, end=stop)


def _lines(words: Sequence[Word]) -> list[str]:
    """One line, or the two that are most alike in length."""
    texts = [word.word for word in words]
    if len(line := " ".join(texts)) <= LINE_CHARACTERS:
        return [line]
    pairs = ([" ".join(texts[:cut]), " ".join(texts[cut:])] for cut in range(1, len(texts)))
    return min(pairs, key=lambda pair: max(map(len, pair)))


def _fits(words: Sequence[Word]) -> bool:
    return words[-1].end - words[0].start <= LONGEST_SECONDS and max(map(len, _lines(words))) <= LINE_CHARACTERS


def _groups(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Each ends at a pause, or, once it is full, at the best break of its second half."""

    def gap(before: int) -> float:
        return words[before].start - words[before - 1].end

    first = 0
    while first < len(words):
        end = first + 1
        while end < len(words) and gap(end) < PAUSE_SECONDS and _fits(words[first : end + 1]):
            end += 1
        if end < len(words) and gap(end) < PAUSE_SECONDS:
            breaks = range(end, (first + end) // 2, -1)
            end = max(breaks, key=lambda cut: round(gap(cut) + _MARK_SECONDS.get(words[cut - 1].word[-1], 0), 3))
        yield words[first:end]
        first = end


def cues(words: Sequence[Word]) -> Iterator[Cue]:
    """A cue stays a little after its last word, but not into the next cue or past the last word of all."""
    groups, end_ms = list(_groups([part for word in words for part in _parts(word)])), 0
    for index, group in enumerate(groups, 1):
        start, end = group[0].start, group[-1].end
        limit = min(groups[index][0].start if index < len(groups) else end, start + LONGEST_SECONDS)
        start_ms = max(round(1000 * start), end_ms)
        end_ms = max(round(1000 * min(max(end + _LINGER_SECONDS, start + _SHORTEST_SECONDS), limit)), start_ms + 1)
        yield Cue(start_ms, end_ms, _lines(group))


def _span(cue: Cue, decimal_mark: str) -> str:
    return " --> ".join(
        f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}{decimal_mark}{ms % 1000:03}"
        for ms in (cue.start_ms, cue.end_ms)
    )


def srt_lines(words: Sequence[Word]) -> Iterator[str]:
    for number, cue in enumerate(cues(words), 1):
        yield from (str(number), _span(cue, ","), *(_SRT_MARKUP.sub("\u2060", line) for line in cue.lines), "")


def vtt_lines(words: Sequence[Word]) -> Iterator[str]:
    yield from ("WEBVTT", "")
    for cue in cues(words):
        yield from (_span(cue, "."), *(html.escape(line, quote=False) for line in cue.lines), "")
