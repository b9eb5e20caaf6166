"""A transcript in each form that `transcribe` writes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import TextIO

from sayhear.base.console import one_line, printable
from sayhear.base.results import RankedTranscript, Transcript
from sayhear.runtime.subtitles import srt_lines, vtt_lines

SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt", "ctm": ".ctm"}


def ctm_id(name: str) -> str:
    """One field, which does not begin a comment."""
    return re.sub(r"\s|^;", "_", name)


def write_json(value: object, file: TextIO) -> None:
    """Results are written piece by piece, as a copy of hours of words is large."""
    json.dump(value, file, indent=2, default=vars)
    file.write("\n")


def write_transcript(transcript: Transcript, form: str, name: str, file: TextIO, prefix: str = "") -> None:
    """`name` is the recording's in a CTM, and `prefix` begins each line of plain text."""
    if form == "json":
        write_json([transcript], file)
        return
    lines: Iterable[str] = [one_line(prefix + transcript.text)]
    if isinstance(transcript, RankedTranscript):
        lines = [one_line(f"{prefix}{each.score:.2f}\t{each.text}") for each in transcript.alternatives]
    if form == "ctm":
        lines = (
            f"{ctm_id(name)} 1 {word.start:.3f} {word.end - word.start:.3f} {word.word} {word.confidence:.4f}"
            for word in transcript.words
        )
    elif form != "text":
        lines = (srt_lines if form == "srt" else vtt_lines)(transcript.words, transcript.text)
    file.writelines(f"{printable(line)}\n" for line in lines)
