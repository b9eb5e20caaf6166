"""WebDataset shards: NAME.flac with NAME.txt or NAME.json in a tar. A sample's number serves as its line."""

from __future__ import annotations

import json
from pathlib import Path

from sayhear.audio import AudioError, AudioSource
from sayhear.base.console import some_of
from sayhear.base.errors import SayhearError
from sayhear.base.text_files import MAX_LINE_CHARACTERS
from sayhear.data.corpus import Problem
from sayhear.data.limits import Fault
from sayhear.data.listing import Origin
from sayhear.data.readers.archives import members_of
from sayhear.data.readers.fields import roles_of, seconds_in, text_in, time_column
from sayhear.data.readers.index import Found, Row, problem_at
from sayhear.data.readers.locate import names_audio
from sayhear.data.readers.request import Request
from sayhear.data.readers.transcripts import transcript_in

_TEXT_SUFFIXES = ("txt", "text", "transcript", "wrd", "lab")


def _text_of(member: AudioSource, encoding: str | None) -> str:
    if not member.size_bytes:
        return ""
    if member.size_bytes > MAX_LINE_CHARACTERS:
        raise Fault("text-too-long", f"{member} is over {MAX_LINE_CHARACTERS:,} bytes; cut the recording up")
    with member.open() as window:
        return transcript_in(window.peek(0, member.size_bytes), encoding)


def _describe(row: Row, member: AudioSource, encoding: str | None) -> None:
    try:
        record = json.loads(_text_of(member, encoding), strict=False)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise Fault("bad-line", f"{member} is not a JSON object; correct it")
    values = {role: record[key] for role, key in roles_of(record).items() if time_column(key) in (None, (role, "s"))}
    row.text = text_in(values["text"], "text") if "text" in values else None
    row.seconds = seconds_in(values.get("duration"), "duration")
    row.speaker, row.language = (
        str(value) if isinstance(value := values.get(role), str | int) else "" for role in ("speaker", "language")
    )


def _samples_in(members: list[AudioSource]) -> dict[str, dict[str, AudioSource]]:
    """Members by sample and extension. A sample's name ends at the first dot, unless its audio's has more."""
    recordings = {member.member.rpartition(".")[0] for member in members if names_audio(member.member)}
    first_dot = {_until_dot(name): name for name in recordings}
    samples: dict[str, dict[str, AudioSource]] = {}
    for member in members:
        name, _, suffix = member.member.rpartition(".")
        key = name if name in recordings else first_dot.get(_until_dot(name), name)
        samples.setdefault(key, {}).setdefault(suffix.lower(), member)
    return samples


def _until_dot(name: str) -> str:
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]


def read_webdataset(path: Path, request: Request) -> Found:
    yield Origin(str(path), "WebDataset", request.splits.chosen, request.encoding)
    faults: list[Fault] = []
    members = members_of(path, faults)
    if not any(names_audio(member.member) for member in members):
        names = some_of(member.member for member in members) or "nothing"
        raise SayhearError(f"{path}: holds no audio files ({names}); give shards of NAME.flac with NAME.txt")
    samples = _samples_in(members)
    for number, (key, parts) in enumerate(samples.items(), 1):
        audio = [member for member in parts.values() if names_audio(member.member)]
        text = next((parts[suffix] for suffix in _TEXT_SUFFIXES if suffix in parts), None)
        if not audio:
            if text or "json" in parts:
                yield Problem(str(path), number, "missing-audio", f"{key} has no audio in the tar; add or remove it")
            continue
        if len(audio) > 1:
            message = f"{key} has several recordings ({some_of(member.member for member in audio)}); keep one"
            yield Problem(str(path), number, "duplicate", message)
            continue
        row = Row(str(path), number, audio[0], None, id=key)
        try:
            if "json" in parts:
                _describe(row, parts["json"], request.encoding)
            row.text = _text_of(text, request.encoding) if text else row.text
            yield row
        except (Fault, AudioError) as fault:
            yield problem_at(str(path), number, fault)
    yield from (problem_at(str(path), len(samples) + 1, fault) for fault in faults)
