"""A row from named values, which is what a JSON object and a table's row under its header both are."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sayhear.audio import AudioError, AudioSource, open_audio
from sayhear.data.corpus import Span
from sayhear.data.limits import Fault, check_decoded
from sayhear.data.readers.fields import channel_in, seconds_in, text_in
from sayhear.data.readers.index import Row
from sayhear.data.readers.locate import Locator
from sayhear.data.readers.roles import Roles
from sayhear.data.readers.transcripts import read_transcript, transcript_beside


def _token_ids(value: object) -> tuple[int, ...] | None:
    if value is None:
        return None
    if isinstance(value, list | tuple) and all(type(item) is int and 0 <= item < 1 << 31 for item in value):
        return tuple(value)
    raise Fault("bad-line", f"'token_labels' is {value!r:.40}; write a list of whole numbers from 0")


def audio_named(record: Mapping[str, Any], roles: Roles) -> str:
    if not (key := roles.columns.get("audio") or roles.columns.get("id")):
        keys = ", ".join(map(str, record)) or "none"
        raise Fault("bad-line", f"no key names the audio (found: {keys:.120}); add 'audio_filepath'")
    value = record[key]
    if isinstance(value, str):
        check_decoded(value)
        return value
    if isinstance(value, Mapping) and isinstance(value.get("path"), str):
        return str(value["path"])
    if isinstance(value, Path) or (type(value) is int and "audio" not in roles.columns):
        return str(value)
    raise Fault("bad-line", f"'{key}' is {value!r:.40}, which is not a path; write the file's path in quotes")


def _sample_rate(source: AudioSource) -> int:
    try:
        with open_audio(source) as decoder:
            return decoder.sample_rate
    except AudioError as error:
        raise Fault(error.kind, str(error)) from None


class RowMaker:
    """Makes the rows of one listing."""

    def __init__(self, file: str, locator: Locator, encoding: str | None) -> None:
        self._file, self._locator, self._encoding = file, locator, encoding
        self._sample_rate = functools.lru_cache(256)(_sample_rate)

    def _time(self, record: Mapping[str, Any], roles: Roles, role: str, source: AudioSource) -> float | None:
        if not (key := roles.columns.get(role)) or (time := seconds_in(value := record[key], key)) is None:
            return None
        unit = roles.units.get(role, "s")
        has_own_unit = isinstance(value, str) and (":" in value or value.rstrip()[-1].isalpha())
        if unit == "s" or has_own_unit:
            return time
        return time / (1000 if unit == "ms" else self._sample_rate(source))

    def _set_times(self, row: Row, record: Mapping[str, Any], roles: Roles) -> None:
        start, end, offset = (self._time(record, roles, role, row.source) for role in ("start", "end", "offset"))
        if start is not None and end is not None:
            row.span, row.offset, row.seconds = Span.SEGMENT, start, round(end - start, 6)
            return
        row.seconds = self._time(record, roles, "duration", row.source)
        if start is not None or end is not None:
            if row.seconds is None:
                raise Fault("bad-line", "the segment lacks its start or its end; give both, or neither")
            row.span, row.offset = Span.SEGMENT, start if start is not None else round((end or 0) - row.seconds, 6)
        elif offset:
            row.span, row.offset = Span.SEGMENT, offset
        elif offset is not None and row.seconds is not None and row.seconds > 0:
            row.span = Span.OPENING

    def _text(self, record: Mapping[str, Any], roles: Roles, source: AudioSource) -> str | None:
        if roles.text_is_beside:
            beside = transcript_beside(source.path)
            return read_transcript(beside, self._encoding) if beside else None
        text = text_in(record[key], key) if (key := roles.columns.get("text")) else None
        if roles.text_is_path and text:
            return read_transcript(Path(self._locator.find(text) or text), self._encoding)
        return text

    def row(
        self, record: Mapping[str, Any], roles: Roles, line: int, source_of: Callable[[str], AudioSource] | None = None
    ) -> Row:
        columns = roles.columns
        source = (source_of or self._locator.source)(audio_named(record, roles))
        row = Row(self._file, line, source, self._text(record, roles, source))
        self._set_times(row, record, roles)
        if (key := columns.get("speaker")) and isinstance(record[key], str | int):
            row.speaker = str(record[key])
        if (key := columns.get("language")) and isinstance(record[key], str):
            row.language = record[key]
        if "audio" in columns and (key := columns.get("id")) and isinstance(record[key], str | int):
            row.id = str(record[key]).strip()
        if key := columns.get("channel"):
            row.channel = channel_in(record[key], key, roles.first_channel)
        if key := columns.get("tokens"):
            row.token_ids = _token_ids(record[key])
        return row
