"""The first rows of a listing, by which its columns are judged."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sayhear.audio import AudioError, AudioSource, audio_seconds, open_audio
from sayhear.base.errors import SayhearError
from sayhear.data.limits import Fault
from sayhear.data.readers.fields import seconds_in
from sayhear.data.readers.locate import Locator

SAMPLE_ROWS = 200
_PROBED_ROWS = 24
_SAME_WORDS = 0.75

Record = Mapping[str, Any]


@dataclass(frozen=True)
class Recording:
    seconds: float
    sample_rate: int
    channels: int


def cell_text(value: object) -> str:
    """A plain value as a table would hold it. Lists and objects count as blank."""
    return str(value).strip() if isinstance(value, str | int | float) else ""


def time_in(record: Record, name: str) -> float | None:
    try:
        return seconds_in(record.get(name), name)
    except Fault:
        return None


def say_the_same(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two columns hold the same words, apart from case, punctuation and numbers that are spelled out."""

    def agree(one: str, other: str) -> bool:
        if bool(re.search(r"\d", one)) != bool(re.search(r"\d", other)):
            return True
        letters = [re.sub(r"[\W_]+", "", text.casefold())[:200] for text in (one, other)]
        return difflib.SequenceMatcher(None, letters[0], letters[1], autojunk=False).ratio() >= _SAME_WORDS

    pairs = [pair for pair in zip(first, second, strict=True) if all(pair)][:_PROBED_ROWS]
    return sum(agree(*pair) for pair in pairs) * 2 >= len(pairs)


class Sample:
    def __init__(self, file: str, rows: Sequence[tuple[int, Record]], names: Sequence[str], locator: Locator) -> None:
        self.file, self.names, self.locator = file, list(names), locator
        self.records = [record for _, record in rows]
        self._first_line = rows[0][0] if rows else 1
        self._recording = functools.cache(self._open)

    def column(self, name: str) -> list[str]:
        return [cell_text(record.get(name)) for record in self.records]

    def filled(self, name: str) -> list[str]:
        return list(filter(None, self.column(name)))

    def is_numeric(self, name: str) -> bool:
        """Whether the column holds numbers or clock times."""
        count = sum(time_in(record, name) is not None for record in self.records)
        return count > 0 and count >= 0.9 * len(self.filled(name))

    def _open(self, name: str) -> Recording | None:
        try:
            source = AudioSource(self.locator.find_quietly(name) or "")
            with open_audio(source) as decoder:
                return Recording(audio_seconds(source), decoder.sample_rate, decoder.channels)
        except AudioError:
            return None

    def probed(self, audio_column: str) -> list[tuple[Record, Recording]]:
        """Some of the rows, each with what its audio's header says."""
        records = self.records[:: len(self.records) // _PROBED_ROWS + 1]
        found = ((record, self._recording(cell_text(record.get(audio_column)))) for record in records)
        return [(record, recording) for record, recording in found if recording]

    def refusal(self, problem: str, columns: str, otherwise: str = "") -> SayhearError:
        """An error that shows the first row and the `--columns` that would settle the doubt."""
        first = self.records[0] if self.records else {}
        row = ", ".join(f"{name}={first.get(name, '')!r:.60}" for name in self.names[:30])
        option = f"--columns '{columns}'" if re.search(r"[^\w=,.-]", columns) else f"--columns {columns}"
        return SayhearError(
            f"{self.file}:{self._first_line}: {problem}. The row is: {row}. "
            f"Say what is meant, as in {option}{f', or {otherwise}' if otherwise else ''}"
        )
