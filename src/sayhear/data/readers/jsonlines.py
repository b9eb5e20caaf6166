"""The objects of a JSON listing: one to a line, or an array, or indented one after another."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sayhear.base.errors import SayhearError
from sayhear.base.text_files import TextFile, is_decoded
from sayhear.data.limits import Fault, check_decoded
from sayhear.data.readers.fields import roles_of

MAX_DOCUMENT_CHARACTERS = 500_000_000
"""The limit for JSON that is not one object to a line, and so has to be held in memory."""

Numbered = tuple[int, Mapping[str, Any] | Fault]
Records = Iterator[Numbered]


@dataclass(frozen=True)
class Batch:
    """Neighbouring objects that all decoded well, and their lines."""

    lines: list[int]
    records: list[dict[str, Any]]


_decode = json.JSONDecoder(strict=False).raw_decode
_GAP = re.compile(r"[\s,\ufeff]*")
_GAP_IN_ARRAY = re.compile(r"[\s,\[\]\ufeff\x1a]*")
_NEXT_OBJECT = re.compile(r"(?:\n|\}\s*,)\s*(?=\{)")
# A few lines of notes may come first.
_DOCUMENT = re.compile(r'(?:\s*+[^\s{\[][^\n]*\n){0,5}\s*+(?:\[\s*(?:\{|\]\s*$)|\{\s*\n\s*")')
_WRAPPER = re.compile(r'\s*\{\s*"(?:data|rows|items|records|clips|utterances)"\s*:\s*(?=\[\s*\{)')
_FIRST_WINDOW = 1 << 12


def _not_json(text: str, error: Exception) -> Fault:
    if not isinstance(error, json.JSONDecodeError):
        return Fault("bad-line", "this JSON is nested too deeply or holds a huge number; simplify the record")
    if "escape" in error.msg:
        fix = "write paths with / or double each backslash"
    elif re.match(r"\s*\{\s*['“]", text):
        fix = 'use straight double quotes ("), as json.dumps writes them'
    elif text.lstrip().startswith("{") and not text.rstrip(", \n").endswith("}"):
        fix = "the record is cut off, so complete or remove it"
    else:
        fix = 'write one object to a line, such as {"audio_filepath": "a.wav", "text": "hello"}'
    return Fault("bad-line", f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno}); {fix}")


def _as_record(value: object) -> Mapping[str, Any] | Fault:
    if isinstance(value, dict | Mapping):
        return value
    return Fault("bad-line", f"{value!r:.40} is not an object; write one {{...}} for each clip")


def _at_once(lines: list[str]) -> list[dict[str, Any]] | None:
    """The objects of lines that each hold just one, decoded in a single call. None if any line differs."""
    text = ",\n".join(lines)
    if text.count("},\n{") != len(lines) - 1 or not is_decoded(text):
        return None
    try:
        records: list[dict[str, Any]] = json.loads(f"[{text}]")
    except (ValueError, RecursionError):
        return None
    return records if len(records) == len(lines) and set(map(type, records)) == {dict} else None


def _in_chunks(file: TextFile) -> Iterator[Batch | Numbered]:
    for first, lines in file.chunks():
        numbers = [number for number, line in enumerate(lines, first) if line and not line.isspace()]
        filled = [lines[number - first] for number in numbers] if len(numbers) < len(lines) else lines
        if records := _at_once(filled):
            yield Batch(numbers, records)
        else:
            yield from _in_lines(zip(numbers, filled, strict=True))


def _in_lines(lines: Iterator[tuple[int, str]]) -> Records:
    for number, line in lines:
        try:
            check_decoded(line)
            # Manifests joined with `cat` have two objects on a line where one lacked its last line end.
            position = 0 if line[0] == "{" else _skip(_GAP, line, 0)
            while position < len(line):
                value, position = _decode(line, position)
                yield number, _as_record(value)
                if not isinstance(value, dict):
                    break
                position = position if position == len(line) else _skip(_GAP, line, position)
        except (ValueError, RecursionError) as error:
            yield number, _not_json(line, error)
        except Fault as fault:
            yield number, fault


def _skip(gap: re.Pattern[str], text: str, position: int) -> int:
    return match.end() if (match := gap.match(text, position)) else position


def _value_at(text: str, position: int) -> tuple[object, int]:
    """Decode from a growing slice. An error counts the lines before it, which in all of `text` is slow."""
    size = _FIRST_WINDOW
    while True:
        try:
            value, length = _decode(text[position : position + size])
            return value, position + length
        except json.JSONDecodeError as error:
            at_edge = error.pos > size - 16 or error.msg.startswith("Unterminated")
            if not at_edge or position + size >= len(text):
                raise
            size *= 8


def _in_document(file: TextFile) -> Records:
    text = file.read(MAX_DOCUMENT_CHARACTERS + 1)
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        limit = f"{MAX_DOCUMENT_CHARACTERS:,} characters"
        raise SayhearError(f"{file.name}: a JSON array may have up to {limit}; write one object to a line")
    position = counted = 0
    number = 1
    if wrapper := _WRAPPER.match(text):
        position, text = wrapper.end(), text.rstrip().removesuffix("}")
    while (position := _skip(_GAP_IN_ARRAY, text, position)) < len(text):
        number += text.count("\n", counted, position)
        counted = position
        try:
            value, position = _value_at(text, position)
            check_decoded(text[counted:position])
            yield number, _as_record(value)
        except (ValueError, RecursionError) as error:
            position = match.end() if (match := _NEXT_OBJECT.search(text, position + 1)) else len(text)
            yield number, _not_json(text[counted:position], error)
        except Fault as fault:
            yield number, fault


def _parsed(file: TextFile, parse_line: Callable[[str], Mapping[str, Any]]) -> Records:
    for number, line in file.filled_lines():
        try:
            check_decoded(line)
            record = _as_record(parse_line(line))
        except Fault as fault:
            record = fault
        except Exception as error:  # The parser is the user's own code, and may raise anything.
            record = Fault("bad-line", f"the line parser raised {error!r:.200}; correct the line or the parser")
        if not isinstance(record, Fault):
            # NeMo's own parser fills absent keys with None, and parsers modelled on it do too.
            record = {key: value for key, value in record.items() if value is not None}
        yield number, record


def looks_like_json(head: str) -> bool:
    """Whether a file that starts with `head` is JSON, even if its first line is a note or is cut off."""
    lines = [line.lstrip() for line in head.split("\n") if line.strip()][:20]
    objects = sum(bool(re.match(r"""\{\s*["'“][^{}]*?["'”]\s*:""", line[:500])) for line in lines)
    return bool(_DOCUMENT.match(head)) or 0 < objects >= len(lines) / 3


def names_clips(head: str, audio_key: str | None = None) -> bool:
    """Whether the JSON that starts with `head` is a listing, and not a config or a vocabulary."""
    keys = set(re.findall(r"""["']([\w ]{1,40})["']\s*:\s*["'{\[]""", head))
    if re.match(r'\s*\{\s*\n\s*"', head) and not _WRAPPER.match(head):
        return bool({"audio_filepath", "file_name"} & keys)
    return "audio" in roles_of(keys) or audio_key in keys or "supervisions" in keys


def records_in(
    file: TextFile, parse_line: Callable[[str], Mapping[str, Any]] | None = None
) -> Iterator[Batch | Numbered]:
    if parse_line:
        return _parsed(file, parse_line)
    head = file.read(_FIRST_WINDOW)
    return _in_document(file) if _DOCUMENT.match(head) or _WRAPPER.match(head) else _in_chunks(file)
