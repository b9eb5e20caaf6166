"""Tar files, whose members are read by offset without unpacking: the shards of a manifest, and WebDataset."""

from __future__ import annotations

import json
import re
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from sayhear.audio import AudioError, AudioSource
from sayhear.base.console import some_of
from sayhear.base.errors import SayhearError
from sayhear.base.text_files import MAX_LINE_CHARACTERS
from sayhear.data.corpus import Problem
from sayhear.data.limits import Fault
from sayhear.data.listing import Origin
from sayhear.data.readers.fields import roles_of, seconds_in, text_in, time_column, transcript_in
from sayhear.data.readers.index import Found, Row, problem_at
from sayhear.data.readers.paths import names_audio, natural_order, without_suffix
from sayhear.data.readers.request import Request

PACK_DESCRIPTION = "sayhear.json"
PACK_FORMAT = "sayhear-shards"
PACK_VERSION = 1


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def tars_in(folder: Path) -> list[Path]:
    return sorted((path for path in folder.glob("[!.]*.tar") if path.is_file()), key=natural_order)


def shard_number(path: Path) -> int | None:
    numbers = re.findall("[0-9]+", path.name)
    return int(numbers[-1]) if numbers else None


def check_pack_version(folder: Path) -> None:
    path = folder / PACK_DESCRIPTION
    if not path.is_file():
        return
    try:
        description = json.loads(path.read_bytes())
        version = description["version"] if description.get("format") == PACK_FORMAT else PACK_VERSION
    except (OSError, ValueError, KeyError, AttributeError, RecursionError):
        raise SayhearError(f"{path}: is damaged; copy the shards again, or pack them again") from None
    if version != PACK_VERSION:
        raise SayhearError(
            f"{path}: these shards have format version {version!r:.20} and this sayhear reads version "
            f"{PACK_VERSION}; upgrade sayhear, or pack the corpus again"
        )


def members_of(path: Path, faults: list[Fault]) -> list[AudioSource]:
    """The files in a tar. Damage after the first member ends the list with a fault."""
    members: dict[str, AudioSource] = {}
    real = str(path.absolute())
    try:
        with tarfile.open(path, "r:") as tar:
            for item in tar:
                name = item.name.removeprefix("./")
                linked = members.get(item.linkname.removeprefix("./")) if item.islnk() else None
                if name.rpartition("/")[2].startswith("._") or item.isdir():
                    continue
                if name in members:
                    faults.append(Fault("duplicate", f"holds {name} twice, and the later one is read; remove one"))
                if linked:
                    members[name] = AudioSource(real, linked.start_byte, linked.size_bytes, name)
                elif item.isfile() and not item.issparse():
                    members[name] = AudioSource(real, item.offset_data, item.size, name)
                else:
                    faults.append(Fault("missing-audio", f"{name} is a link or a special file; store the file itself"))
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(512) != bytes(512):
                raise tarfile.ReadError
    except (tarfile.TarError, ValueError, OverflowError):
        if not members:
            raise SayhearError(
                f"{path}: is not a plain tar file, or is damaged; decompress it or copy it again"
            ) from None
        faults.append(Fault("unreadable-audio", f"is damaged or cut short after {len(members)} files; copy it again"))
    except OSError as error:
        raise SayhearError(f"{path}: cannot be read ({error.strerror}); check the file") from None
    return list(members.values())


class Shards:
    """The audio in a set of tars, by name without extension. A tar is indexed when a row first needs it."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = list(paths)
        self._numbered: dict[object, list[Path]] = {}
        for path in paths:
            self._numbered.setdefault(shard_number(path), []).append(path)
        self._indexed: dict[Path, dict[str, AudioSource]] = {}
        self._anywhere: dict[str, AudioSource] | None = None
        self._used: set[AudioSource] = set()
        self._warnings: list[str] = []
        for folder in {path.parent for path in paths}:
            check_pack_version(folder)

    def _index(self, path: Path) -> dict[str, AudioSource]:
        if path not in self._indexed:
            faults: list[Fault] = []
            members = members_of(path, faults)
            self._warnings += [f"{path}: {fault}" for fault in faults]  # A row that loses its audio is a problem.
            self._indexed[path] = {without_suffix(m.member): m for m in members if names_audio(m.member)}
        return self._indexed[path]

    def _everything(self) -> dict[str, AudioSource]:
        if self._anywhere is None:
            self._anywhere = {k: m for path in reversed(self._paths) for k, m in self._index(path).items()}
        return self._anywhere

    def source(self, name: str, shard: int | None) -> AudioSource:
        key = without_suffix(name.replace("\\", "/").removeprefix("./"))
        # NeMo lists further segments of one member as NAME-sub1, NAME-sub2 and so on.
        keys = (key, re.sub(r"-sub\d+$", "", key), key.rpartition("/")[2])
        indexes = [self._index(path) for path in self._numbered.get(shard, [])] if shard is not None else []
        found = next((index[k] for k in keys for index in indexes if k in index), None)
        found = found or next((self._everything()[k] for k in keys if k in self._everything()), None)
        if not found:
            where = f"shard {shard} is absent" if shard is not None and not indexes else f"{name:.200} is in no shard"
            raise Fault("missing-audio", f"{where} ({some_of(self._paths, 2)}); restore the tar or remove the row")
        self._used.add(found)
        return found

    def warnings(self, *, unlisted: bool, every_tar: bool) -> Iterator[str]:
        if unlisted:
            indexes = [self._index(path) for path in (self._paths if every_tar else self._indexed)]
            if extra := [member for index in indexes for member in index.values() if member not in self._used]:
                yield f"{len(extra)} tar members that no row names are left out: {some_of(extra, 3)}"
        yield from self._warnings


# WebDataset: NAME.flac with NAME.txt or NAME.json. A sample's number serves as its line.

_TEXT_SUFFIXES = ("txt", "text", "transcript", "wrd", "lab")


def _text_of(member: AudioSource, encoding: str | None) -> str:
    if not member.size_bytes:
        return ""
    if member.size_bytes > MAX_LINE_CHARACTERS:
        raise Fault("text-too-long", f"{member} is over {MAX_LINE_CHARACTERS:,} bytes; cut the recording up")
    with member.open() as window:
        return transcript_in(window.peek(0, member.size_bytes), encoding)


def _fill_from_json(row: Row, member: AudioSource, encoding: str | None) -> None:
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
                _fill_from_json(row, parts["json"], request.encoding)
            row.text = _text_of(text, request.encoding) if text else row.text
            yield row
        except (Fault, AudioError) as fault:
            yield problem_at(str(path), number, fault)
    yield from (problem_at(str(path), len(samples) + 1, fault) for fault in faults)
