"""A corpus in columns: what is known about every clip before any audio is decoded."""

from __future__ import annotations

import copy
import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from operator import attrgetter
from typing import Any

import numpy as np
import numpy.typing as npt

from sayhear.audio import AudioError, AudioSource, Samples, read_channels, resample, to_mono
from sayhear.base.errors import SayhearError
from sayhear.data.columns import ROWS_AT_ONCE, GrowingStrings, Strings
from sayhear.data.origin import Origin
from sayhear.data.speaker_folders import speaker_folders


@dataclass(frozen=True, slots=True)
class Problem:
    """A fault of one line. The message includes the fix."""

    file: str
    line: int
    kind: str
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} {self.kind} {self.message}"


class Span(IntEnum):
    """Which part of its recording a clip is."""

    WHOLE = 0
    """All of it, whatever duration is listed."""
    SEGMENT = 1
    """`seconds` from `offset`, which must lie inside the recording."""
    OPENING = 2
    """At most `seconds` from the start. Many manifests write an offset of 0 for whole files."""


@dataclass(frozen=True, slots=True)
class Clip:
    """One row of a corpus. `text` is None where the corpus has no transcripts."""

    id: str
    text: str | None
    seconds: float
    source: AudioSource
    speaker: str = ""
    file: str = ""
    line: int = 0
    token_ids: tuple[int, ...] | None = None
    language: str = ""
    span: Span = Span.WHOLE
    offset: float = 0.0
    channel: int | None = None
    """The channel that the listing assigns to this clip."""

    @property
    def audio(self) -> str:
        return str(self.source)

    def load_channels(self) -> tuple[Samples, int]:
        """The clip as (samples, channels) at its own rate, and that rate."""
        seconds = None if self.span is Span.WHOLE else self.seconds
        samples, rate = read_channels(self.source, offset=self.offset, seconds=seconds)
        if self.channel is not None:
            samples = to_mono(samples, self.channel, self.source)[:, None]
        return samples, rate

    def load(self, sample_rate: int, channel: int | None = None) -> Samples:
        """Mono float32 samples. `channel` is taken in place of the mean, unless the listing gives the clip its own."""
        try:
            samples, rate = self.load_channels()
            return resample(to_mono(samples, channel if self.channel is None else None, self.source), rate, sample_rate)
        except AudioError as error:
            raise AudioError(f"clip {self.id} ({self.file}:{self.line}): {error}", error.kind) from None


_NUMBERS = np.dtype(
    [("offset", "f8"), ("start_byte", "i8"), ("size_bytes", "i8"), ("line", "i8"), ("channel", "i2"), ("span", "u1")]
)


_STRINGS = ("id", "text", "speaker", "file", "language", "path", "member", "tokens")

Columns = dict[str, list[Any]]
"""Clips as one list for each of `seconds`, `_STRINGS` and `_NUMBERS`. An absent number is -1."""


def columns_of(clips: Sequence[Any]) -> Columns:
    """The columns of clips, or of other objects with a clip's fields."""
    plain = ("id", "text", "seconds", "speaker", "file", "line", "language", "span", "offset")
    sources = [clip.source for clip in clips]
    return {
        **{name: list(map(attrgetter(name), clips)) for name in plain},
        **{name: list(map(attrgetter(name), sources)) for name in ("path", "member", "start_byte")},
        "size_bytes": [-1 if source.size_bytes is None else source.size_bytes for source in sources],
        "channel": [-1 if clip.channel is None else clip.channel for clip in clips],
        "tokens": [None if clip.token_ids is None else " ".join(map(str, clip.token_ids)) for clip in clips],
    }


class Corpus:
    """The usable clips in file order, with the faults and the advice that reading them gave."""

    def __init__(self, clips: Sequence[Clip] | Columns = (), name: str = "") -> None:
        columns = clips if isinstance(clips, dict) else columns_of(clips)
        self.name = name
        self.listings: tuple[str, ...] = ()
        """The files that were read, in order."""
        self.origins: tuple[Origin, ...] = ()
        self.splits: tuple[str, ...] = ()
        """The splits that this one was chosen from. Usual names are given as train, dev and test."""
        self.problems: list[Problem] = []
        self.warnings: list[str] = []
        self.seconds: npt.NDArray[np.float64] = np.array(columns["seconds"], np.float64)
        self._strings: dict[str, Strings[Any]] = {key: Strings.of(columns[key]) for key in _STRINGS}
        self._numbers = np.zeros(len(self.seconds), _NUMBERS)
        for key in _NUMBERS.names or ():
            self._numbers[key] = np.fromiter(columns[key], _NUMBERS[key], len(self.seconds))

    @staticmethod
    def concat(corpora: Iterable[Corpus]) -> Corpus:
        """One corpus of all the clips. Each part may be freed as soon as the next is made."""
        joined, names = Corpus(), []
        seconds, numbers = bytearray(), bytearray()
        strings = {key: GrowingStrings() for key in _STRINGS}
        for corpus in corpora:
            names.append(corpus.name)
            joined.listings += corpus.listings
            joined.origins += corpus.origins
            joined.splits += tuple(name for name in corpus.splits if name not in joined.splits)
            joined.problems += corpus.problems
            joined.warnings += corpus.warnings
            seconds += corpus.seconds.astype(np.float64).tobytes()
            numbers += corpus._numbers.tobytes()
            for key, column in strings.items():
                column.extend(corpus._strings[key])
        joined.name, joined.warnings = ", ".join(dict.fromkeys(names)), list(dict.fromkeys(joined.warnings))
        joined.seconds, joined._numbers = np.frombuffer(seconds), np.frombuffer(numbers, _NUMBERS)
        joined._strings = {key: column.finish() for key, column in strings.items()}
        return joined

    def select(self, rows: npt.ArrayLike) -> Corpus:
        """The clips at `rows` (positions or a mask), with all of this corpus's problems and warnings."""
        wanted = np.asarray(rows)
        positions = np.flatnonzero(wanted) if wanted.dtype == bool else wanted.astype(np.int64)
        chosen = copy.copy(self)
        chosen.problems, chosen.warnings = list(self.problems), list(self.warnings)
        chosen.seconds, chosen._numbers = self.seconds[positions], self._numbers[positions]
        chosen._strings = {key: column.select(positions) for key, column in self._strings.items()}
        return chosen

    def cut(self, pieces: npt.NDArray[np.int64]) -> Corpus:
        """Each clip in so many equal pieces, which keep its id and line. Transcripts are not cut."""
        cut = self.select(np.repeat(np.arange(len(self)), pieces))
        count = np.repeat(pieces, pieces)
        place = np.arange(len(cut)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
        cut.seconds = cut.seconds / count
        cut._numbers["offset"] += place * cut.seconds
        cut._numbers["span"][count > 1] = Span.SEGMENT
        return cut

    @property
    def ids(self) -> Sequence[str]:
        return self._strings["id"]

    @property
    def texts(self) -> Sequence[str | None]:
        return self._strings["text"]

    @property
    def speakers(self) -> Sequence[str]:
        return self._strings["speaker"]

    @property
    def speaker_groups(self) -> Sequence[str]:
        """For holding speakers out: each clip's speaker or, where none is named, the folder that stands for one."""
        if all(origin.format == "JSON" for origin in self.origins) or all(self.speakers):
            return self.speakers
        folders = speaker_folders(self._strings["path"], self.texts)
        return [speaker or folder for speaker, folder in zip(self.speakers, folders, strict=True)]

    @property
    def languages(self) -> Sequence[str]:
        return self._strings["language"]

    @property
    def has_text(self) -> npt.NDArray[np.bool_]:
        return ~self._strings["text"].is_none()

    @property
    def has_token_ids(self) -> npt.NDArray[np.bool_]:
        return ~self._strings["tokens"].is_none()

    def require_text(self) -> None:
        """Refuse audio that has no transcripts, for a job that needs them."""
        if not self.has_text.all():
            raise SayhearError(
                f"{self.name}: has no transcripts; put a .txt file beside each recording, "
                "or give a listing with a 'text' column or key"
            )

    def __len__(self) -> int:
        return len(self.seconds)

    def __getitem__(self, row: int) -> Clip:
        offset, start_byte, size_bytes, line, channel, span = self._numbers[row].item()
        value = {key: column[row] for key, column in self._strings.items()}
        return Clip(
            id=value["id"],
            text=value["text"],
            seconds=float(self.seconds[row]),
            source=AudioSource(value["path"], start_byte, None if size_bytes < 0 else size_bytes, value["member"]),
            speaker=value["speaker"],
            file=value["file"],
            line=line,
            token_ids=None if value["tokens"] is None else tuple(map(int, value["tokens"].split())),
            language=value["language"],
            span=Span(span),
            offset=offset,
            channel=None if channel < 0 else channel,
        )

    def __iter__(self) -> Iterator[Clip]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"Corpus({self.name!r}, {len(self)} clips, {math.fsum(self.seconds):.1f} s)"

    def fingerprint(self) -> str:
        """A hash of the ids, texts, token ids and durations. It does not depend on where the corpus lies."""
        digest = hashlib.sha256(self.seconds.astype("<f8").tobytes())
        for key in ("id", "text", "tokens"):
            for first in range(0, len(self), ROWS_AT_ONCE):
                digest.update(self._strings[key][first : first + ROWS_AT_ONCE].encoded())
        return digest.hexdigest()


def in_file_order(problems: Iterable[Problem], files: Iterable[str] = ()) -> list[Problem]:
    """`problems` by line within each file. Files keep the order of `files`, then of their first problem."""
    found = list(problems)
    # A wrong duration says that its clip is kept, so any other fault of the same line replaces it.
    if any(problem.kind == "wrong-duration" for problem in found):
        unusable = {(problem.file, problem.line) for problem in found if problem.kind != "wrong-duration"}
        found = [p for p in found if p.kind != "wrong-duration" or (p.file, p.line) not in unusable]
    names = dict.fromkeys([*files, *(problem.file for problem in found)])
    rank = {name: number for number, name in enumerate(names)}
    return sorted(found, key=lambda problem: (rank[problem.file], problem.line))
