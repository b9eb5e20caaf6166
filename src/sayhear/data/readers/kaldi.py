"""Kaldi data folders: wav.scp, and where present text, segments, utt2spk and utt2dur."""

from __future__ import annotations

import functools
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from sayhear.audio import AudioError, AudioSource
from sayhear.base.console import some_of
from sayhear.base.text_files import TextFile
from sayhear.data.corpus import Problem, Span
from sayhear.data.limits import Fault, check_decoded
from sayhear.data.listing import Origin
from sayhear.data.readers.fields import seconds_in
from sayhear.data.readers.index import Found, Row, problem_at
from sayhear.data.readers.paths import Locator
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


# Finding the file that a decoding command names. The command is only read, never run.


@dataclass(frozen=True)
class _Program:
    flags: str
    """A pattern for the options that take no value and leave the sound as it is."""
    with_value: str = ""


_PROGRAMS = {
    "cat": _Program(""),
    "flac": _Program("-[cdsfF]+|--(decode|stdout|silent|totally-silent|force)", "-o"),
    "sph2pipe": _Program("-[pua]", "-[fc]"),
    "sox": _Program(r"-V\d?|-[qDRGLBs2]|--no-dither", "-[trbce]|--(type|rate|bits|channels|encoding|endian)"),
    "ffmpeg": _Program("-(y|vn|nostdin|hide_banner|nostats)", "-(v|loglevel|f|ar|ac|ab|acodec|c:a|sample_fmt|threads)"),
    "mpg123": _Program("-[qm]|--(quiet|mono)", "-[wr]|--(wav|rate)"),
    "lame": _Program("--(decode|quiet|silent)|-S"),
    "oggdec": _Program("-Q|--quiet", "-[ob]"),
    "opusdec": _Program("--(quiet|force-wav|no-dither)", "--rate"),
}
_OUTPUT_OPTIONS = ("-o", "-w", "--wav")
_STREAMS = ("-", "pipe:", "pipe:0", "pipe:1", "/dev/stdin", "/dev/stdout")
_HARMLESS_EFFECTS = re.compile(r"(?: ?(?:rate(?: -[qlmhv])? [\d.]+k?|channels 1|remix (?:-|([1-9]\d?))))*")
_RAW_TYPES = re.compile(r"raw|ul|al|mulaw|alaw|[suf]\d+(le|be)?|[su][bwl]|concat|lavfi|hls")


class _NotDecoding(Exception):
    """Why a command does more than decode one file."""


def _stages(command: str) -> list[list[str]]:
    # Inside single quotes the shell gives no character a meaning; inside double quotes only $ and `.
    bare = re.sub(r"""'[^']*'|"[^"$`]*"|\\.""", "x", command.replace("2>/dev/null", ""))
    if sign := re.search(r"[;&<>`()$*?]|\|\|", re.sub(r"^\$\{?\w+\}?/", "/", bare)):
        raise _NotDecoding(f"it uses the shell's '{sign[0]}'")
    lexer = shlex.shlex(command.replace("2>/dev/null", ""), posix=True, punctuation_chars="|")
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", "\\" if "\\ " in command else ""
    stages: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word == "|":
                stages.append([])
            else:
                stages[-1].append(word)
    except ValueError:
        raise _NotDecoding("a quote is not closed") from None
    return stages


def _input_of(words: list[str]) -> tuple[str, int | None]:
    """What one program reads, and the channel that it keeps."""
    name = re.split(r"[/\\]", words[0])[-1].removesuffix(".exe") if words else ""
    if name not in _PROGRAMS:
        raise _NotDecoding(f"'{name}' is not a known decoder")
    program = _PROGRAMS[name]
    names: list[str] = []
    channel = None
    rest = iter(words[1:])
    for word in rest:
        if name == "sox" and len(names) == 2:
            effects = " ".join([word, *rest])
            if not (match := _HARMLESS_EFFECTS.fullmatch(effects)):
                raise _NotDecoding(f"it applies '{effects}'")
            channel = int(match[1]) - 1 if match[1] else None
        elif word == "-" or not word.startswith("-"):
            names.append(word)
        elif re.fullmatch(program.with_value, word):
            value = next(rest, "")
            if word in _OUTPUT_OPTIONS and value not in _STREAMS:
                raise _NotDecoding(f"it writes to {value}")
            if name != "sph2pipe" and not names and word in ("-t", "--type", "-f") and _RAW_TYPES.fullmatch(value):
                raise _NotDecoding(f"it reads its input as '{value}'")
            if (name, word) == ("sph2pipe", "-c") and value in ("1", "2"):
                channel = int(value) - 1
        elif not re.fullmatch(program.flags, word) and (name, word) != ("ffmpeg", "-i"):
            raise _NotDecoding(f"it has the option '{word}'")
    if not names or names[0].startswith("|") or any(other not in _STREAMS for other in names[1:]):
        raise _NotDecoding("it does not read exactly one file")
    return names[0], channel


def decoded_file(command: str) -> tuple[str, int | None]:
    """The file that `command` decodes, and the channel that it keeps, if it does nothing else."""
    try:
        (path, channel), *later = (_input_of(words) for words in _stages(command.strip()))
        if path in _STREAMS or any(name not in _STREAMS for name, _ in later):
            raise _NotDecoding("it does not read exactly one file")
    except _NotDecoding as reason:
        raise Fault(
            "unsafe-command",
            f"`{command.strip():.200}` does more than decode one file ({reason!s:.200}), and commands are "
            "never run; run it yourself and list the file that it writes",
        ) from None
    return path, next((kept for kept in (channel, *(kept for _, kept in later)) if kept is not None), None)
