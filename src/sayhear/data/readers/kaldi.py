"""Kaldi data folders: wav.scp, and where present text, segments, utt2spk and utt2dur."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

from sayhear.audio import AudioError, AudioSource
from sayhear.base.console import some_of
from sayhear.base.text_files import TextFile
from sayhear.data.corpus import Problem, Span
from sayhear.data.limits import Fault, check_decoded
from sayhear.data.listing import Origin
from sayhear.data.readers.commands import decoded_file
from sayhear.data.readers.fields import seconds_in
from sayhear.data.readers.index import Found, Row, problem_at
from sayhear.data.readers.locate import Locator
from sayhear.data.readers.request import Request

KALDI_FILES = ("wav.scp", "text", "segments", "utt2spk", "spk2utt", "utt2dur", "feats.scp")


class Table:
    """A file of `key value` lines. An absent file is an empty table."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.name, self.exists = str(path), path.is_file()
        self.entries: dict[str, tuple[int, str]] = {}
        self.repeats: list[tuple[int, str]] = []
        self.warnings: list[str] = []
        self.encoding = encoding
        if not self.exists:
            return
        file = TextFile(path, encoding)
        self.encoding, self.warnings = file.encoding, file.warnings()
        for number, line in file.filled_lines():
            key, *value = line.split(None, 1)
            if key in self.entries:
                self.repeats.append((number, key))
            else:
                self.entries[key] = (number, "".join(value).strip())

    def value(self, key: str) -> str:
        return self.entries.get(key, (0, ""))[1]

    def duplicates(self, reported: set[str]) -> Iterator[Problem]:
        for number, key in self.repeats:
            if key not in reported:
                message = f"the id {key} is already on line {self.entries[key][0]}; remove or rename one"
                yield Problem(self.name, number, "duplicate", message)


def _in_archive(archive: AudioSource, start_byte: int) -> AudioSource:
    with archive.open() as window:
        head = window.peek(start_byte, 8)
    if not head.startswith(b"RIFF"):
        raise Fault("unreadable-audio", f"{archive} has no WAV at byte {start_byte}; write wav.scp again")
    return AudioSource(archive.path, start_byte, int.from_bytes(head[4:], "little") + 8, str(start_byte))


def _recording(value: str, locator: Locator) -> tuple[AudioSource, int | None]:
    check_decoded(value)
    if not value:
        raise Fault("bad-line", "the id has no file after it; write `ID PATH`")
    if value.endswith("|") or value.startswith("|"):
        path, channel = decoded_file(value.removesuffix("|"))
        return locator.source(path), channel
    if match := re.fullmatch(r"(.+\.ark):(\d{1,18})", value):
        return _in_archive(locator.source(match[1]), int(match[2])), None
    return locator.source(value), None


def _segment(
    file: str, line: int, value: str, scp: Table, recording: Callable[[str], tuple[AudioSource, int | None]]
) -> Row:
    fields = value.split()
    if len(fields) not in (3, 4) or not re.fullmatch("[0-9]?|[AB]", "".join(fields[3:])):
        raise Fault("bad-line", "a segment is `UTTERANCE RECORDING START END`; correct the line")
    start, end = seconds_in(fields[1], "start"), seconds_in(fields[2], "end")
    if start is None or end is None:
        raise Fault("bad-line", "the segment lacks its start or its end; give both in seconds")
    if fields[0] not in scp.entries:
        raise Fault("missing-audio", f"the recording {fields[0]} is not in {scp.name}; add it or remove the segment")
    try:
        source, channel = recording(scp.value(fields[0]))
    except Fault as fault:
        raise Fault(fault.kind, f"{scp.name}:{scp.entries[fields[0]][0]}: {fault}") from None
    if len(fields) == 4 and channel is None:
        channel = int(fields[3].replace("A", "0").replace("B", "1"))
    seconds = None if end == -1 else round(end - start, 6)
    return Row(file, line, source, None, seconds, span=Span.SEGMENT, offset=start, channel=channel)


def read_kaldi(folder: Path, request: Request) -> Found:
    scp, text, segments, speakers, durations = (
        Table(folder / name, request.encoding) for name in ("wav.scp", "text", "segments", "utt2spk", "utt2dur")
    )
    yield Origin(str(folder), "Kaldi folder", request.splits.chosen, text.encoding or scp.encoding)
    # Kaldi's paths start at the recipe's folder, which holds data/.
    above = list(folder.resolve().parents[:4])
    recipe = [parent.parent for parent in above if parent.name == "data"][:1]
    locator = Locator([*recipe, folder, *above, Path()])
    recording = functools.lru_cache(1024)(lambda value: _recording(value, locator))
    utterances = segments if segments.exists else scp
    for key, (line, value) in utterances.entries.items():
        try:
            if segments.exists:
                row = _segment(segments.name, line, value, scp, recording)
            else:
                source, channel = recording(value)
                row = Row(scp.name, line, source, None, seconds_in(durations.value(key), "utt2dur"), channel=channel)
        except (Fault, AudioError) as fault:
            yield problem_at(utterances.name, line, fault)
            continue
        row.id, row.speaker = key, speakers.value(key)
        if key in text.entries:
            row.text, row.text_at = text.value(key), (text.name, text.entries[key][0])
        yield row

    yield from utterances.duplicates(set())
    yield from text.duplicates({key for _, key in utterances.repeats})
    for key, (line, _) in text.entries.items():
        if key not in utterances.entries:
            message = f"{key:.100} is not in {utterances.name}; add its audio or remove the transcript"
            yield Problem(text.name, line, "missing-audio", message)
    if segments.exists:
        yield from scp.duplicates(set())
        used = {value.split()[0] for _, value in segments.entries.values() if value}
        if unused := [key for key in scp.entries if key not in used]:
            yield f"{scp.name}: no segment uses {some_of(unused)}, so that audio is left out"
    if speakers.exists and (unknown := [key for key in utterances.entries if not speakers.value(key)]):
        yield f"{speakers.name}: names no speaker for {some_of(unknown)}"
    for table in (scp, text, segments, speakers):
        yield from table.warnings
        if any(first > second for first, second in pairwise(table.entries)):
            yield f"{table.name}: is not sorted, which Kaldi's own tools need; `LC_ALL=C sort` mends that"
    yield from locator.warnings(scp.name)
