"""Turning the rows that a format's reader finds into a corpus, with the checks that need no decoding."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sayhear.audio import AudioError, AudioSource, audio_seconds
from sayhear.data import limits
from sayhear.data.corpus import ROWS_AT_ONCE, Clip, Columns, Corpus, Problem, Span, columns_of, in_file_order
from sayhear.data.limits import Fault, check_decoded
from sayhear.data.listing import Origin
from sayhear.data.readers.identity import Identities

MAX_TRUSTED_SECONDS = 60
"""A longer listed duration is compared with the header, because milliseconds look like that."""
MAX_START_SECONDS = 1e9
_SAMPLED_HEADERS = 24
INVISIBLE = " \u200b\u200c\u200d\u200e\u200f\u2060\ufeff\0"


@dataclass(slots=True)
class Row:
    """A clip as its listing describes it. `seconds` is None where the listing gives no duration."""

    file: str
    line: int
    source: AudioSource
    text: str | None
    seconds: float | None = None
    id: str = ""
    speaker: str = ""
    language: str = ""
    token_ids: tuple[int, ...] | None = None
    span: Span = Span.WHOLE
    offset: float = 0.0
    channel: int | None = None
    text_at: tuple[str, int] | None = None
    """The file and line of the transcript, where that is not the row's own."""


Found = Iterator[Row | Columns | Problem | Origin | str]
"""What a reader yields, in file order: rows, columns of rows that need no check, faults, origins and warnings."""


def problem_at(file: str, line: int, fault: Fault | AudioError) -> Problem:
    return Problem(file, line, fault.kind, str(fault))


class Indexer:
    def __init__(self, need_text: bool) -> None:
        self._need_text = need_text
        self._problems: list[Problem] = []
        self._warnings: list[str] = []
        self._origins: list[Origin] = []
        self._files: dict[str, None] = {}
        self._recording_seconds = functools.lru_cache(4096)(audio_seconds)

    def _text(self, row: Row) -> str | None:
        if row.text is None:
            return None if row.token_ids is None else ""
        check_decoded(row.text)
        text = unicodedata.normalize("NFC", row.text).strip()
        if self._need_text and not row.token_ids and not text.strip(INVISIBLE):
            raise Fault("empty-text", "the transcript is empty; write it or remove the row")
        return text

    def _seconds(self, row: Row, text: str | None) -> float:
        """The listed duration where it is plausible, and otherwise the one in the audio's header."""
        listed = row.seconds
        if row.offset < 0 or (row.span is Span.SEGMENT and listed is not None and listed <= 0):
            raise Fault("out-of-range", "the segment starts before 0 or ends before it starts; correct its times")
        if row.offset > MAX_START_SECONDS:
            raise Fault("out-of-range", f"the segment starts at {row.offset:g} s; give the start in seconds")
        if listed is not None and 0 < listed <= MAX_TRUSTED_SECONDS and limits.text_fits(text, listed):
            return listed
        return limits.seconds_inside(row.span, row.offset, listed, self._recording_seconds(row.source))

    def _accepts(self, row: Row) -> bool:
        """Check a row, and give it its final text and length."""
        at = row.text_at or (row.file, row.line)
        try:
            row.text = self._text(row)
            at = (row.file, row.line)
            seconds = self._seconds(row, row.text)
            limits.check_length(row.text, seconds)
        except (Fault, AudioError) as fault:
            self._problems.append(problem_at(*at, fault))
            return False
        if row.seconds is None:
            row.seconds = seconds
        elif row.seconds != seconds and (message := limits.wrong_duration(row.span, row.seconds, seconds)):
            self._problems.append(Problem(*at, "wrong-duration", message))
            row.seconds = seconds
        row.speaker, row.language = row.speaker.strip(), row.language.strip()
        return True

    def _runs(self, found: Found) -> Iterator[Columns]:
        rows: list[Row] = []
        for item in found:
            if isinstance(item, str):
                self._warnings.append(item)
                continue
            if isinstance(item, Origin):
                self._origins.append(item)
                continue
            self._files.setdefault(item["file"][0] if isinstance(item, dict) else item.file)
            if isinstance(item, Problem):
                self._problems.append(item)
            elif isinstance(item, Row) and self._accepts(item):
                rows.append(item)
            if rows and (isinstance(item, dict) or len(rows) == ROWS_AT_ONCE):
                yield columns_of(rows)
                rows = []
            if isinstance(item, dict):
                yield item
        yield columns_of(rows)

    def _parts(self, found: Found) -> Iterator[Corpus]:
        identities, pending = Identities(), columns_of([])
        for run in self._runs(found):
            for name, column in pending.items():
                column += run[name]
            if len(pending["id"]) >= ROWS_AT_ONCE:
                yield Corpus(identities.distinct(pending))
                pending = columns_of([])
        yield Corpus(identities.distinct(pending))
        self._problems += identities.duplicates

    def _against_header(self, clip: Clip) -> tuple[Problem, float | None] | None:
        """The clip's fault, if its header shows one, and its length if it stays usable."""
        try:
            seconds = limits.seconds_inside(clip.span, clip.offset, clip.seconds, self._recording_seconds(clip.source))
            limits.check_length(clip.text, seconds)
        except (Fault, AudioError) as fault:
            return problem_at(clip.file, clip.line, fault), None
        message = limits.wrong_duration(clip.span, clip.seconds, seconds)
        return (Problem(clip.file, clip.line, "wrong-duration", message), seconds) if message else None

    def _spot_check(self, corpus: Corpus) -> Corpus:
        """Compare a sample of the durations with the headers, and all of them if one is wrong."""
        sample = np.unique(np.linspace(0, len(corpus) - 1, min(len(corpus), _SAMPLED_HEADERS)).astype(int))
        findings = [finding for row in sample if (finding := self._against_header(corpus[row]))]
        if not any(problem.kind in ("wrong-duration", "out-of-range") for problem, _ in findings):
            return corpus
        keep = np.ones(len(corpus), bool)
        for row, clip in enumerate(corpus):
            if finding := self._against_header(clip):
                self._problems.append(finding[0])
                keep[row], corpus.seconds[row] = finding[1] is not None, finding[1] or 0
        return corpus.select(keep)

    def _without_untranscribed(self, corpus: Corpus) -> Corpus:
        has_text = corpus.has_text
        if not self._need_text or has_text.all():
            return corpus
        if not has_text.any():
            self._warnings.append(
                f"{corpus.name}: no clip has a transcript, so this audio cannot train or score a recogniser; "
                "put a .txt file beside each recording, or list them with a 'text' column or key"
            )
            return corpus
        for clip in corpus.select(~has_text):
            message = f"{clip.audio} has no transcript, although other clips do; add one or remove the clip"
            self._problems.append(Problem(clip.file, clip.line, "empty-text", message))
        return corpus.select(has_text)

    def build(self, found: Found, name: str) -> Corpus:
        corpus = Corpus.concat(self._parts(found))
        corpus.name = name
        corpus = self._spot_check(self._without_untranscribed(corpus))
        corpus.listings, corpus.origins = tuple(self._files), tuple(self._origins)
        corpus.problems = in_file_order(self._problems, self._files)
        corpus.warnings = list(dict.fromkeys(self._warnings))
        return corpus
