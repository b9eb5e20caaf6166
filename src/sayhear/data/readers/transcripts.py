"""Files that hold the transcript of one recording: plain text, or a label track with times."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sayhear.base.text_files import MAX_LINE_CHARACTERS, decode, encoding_of, is_code_page
from sayhear.data.limits import Fault, check_decoded
from sayhear.data.readers.fields import seconds_in

TRANSCRIPT_SUFFIXES = (".normalized.txt", ".txt", ".lab", ".original.txt")
"""Best first."""
_ANNOTATIONS = ".textgrid .eaf .srt .vtt .ass .sbv .lrc .ttml .trs .cha .stm .ctm .mlf .wrd .trn .trans .text .exb"
_DOCUMENTS = ".json .jsonl .csv .tsv .psv .xml .xls .xlsx .ods .doc .docx .odt .rtf .parquet .arrow"
ANNOTATION_SUFFIXES = tuple(f"{_ANNOTATIONS} {_DOCUMENTS}".split())
"""Of other files that transcripts come in."""

_TIME = r"(?:\d+:){0,2}\d+(?:[.,]\d+)?"
_SECONDS = r"(?:\d+:){0,2}\d+\.\d+"
_LABEL = re.compile(rf"({_TIME})\t({_TIME})(?:\t([^\t]*))?|({_SECONDS}) +({_SECONDS}) +(.*)")
_TIMED_LINES = (
    rf"(?:^|[\t;|])\s*{_TIME}\s*[\t;|]\s*{_TIME}\s*(?:[\t;|]|$)",  # two cells of a table
    rf"^{_SECONDS}\s*[,-]?\s*{_SECONDS}",
    r"^\(?\d+:\d\d\b",
    r"^\d+ \d{4,} \D",  # samples, or HTK's units
)
_TIMED = re.compile("|".join(_TIMED_LINES))
# Subtitles, TextGrids, and times in brackets. One such line is enough.
_MARKUP = re.compile(r"\d\s*-->\s*\d|^xmin = |^\[\d+[:.]\d+", re.MULTILINE)


@dataclass(frozen=True)
class Label:
    line: int
    start: float
    end: float
    text: str


def transcript_beside(audio: str | Path) -> Path | None:
    path = Path(audio)
    beside = (path.with_name(path.stem + suffix) for suffix in TRANSCRIPT_SUFFIXES)
    return next((transcript for transcript in beside if transcript.is_file()), None)


def _content(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise Fault("empty-text", f"the transcript {path} does not exist; correct the path")
        if path.stat().st_size > MAX_LINE_CHARACTERS:
            raise Fault("text-too-long", f"{path} is over {MAX_LINE_CHARACTERS:,} bytes; cut the recording up")
        return path.read_bytes()
    except OSError as error:
        raise Fault("empty-text", f"the transcript {path} cannot be read ({error.strerror}); check it") from None


def encodings_of(paths: Iterable[Path]) -> dict[Path, str]:
    """The encoding of each file. One sentence says little about a code page, so such files are judged together."""
    encodings, legacy = {}, {}
    for path in paths:
        try:
            content = _content(path)
        except Fault:
            continue  # Reading it will report this.
        encodings[path] = encoding_of(content)
        if is_code_page(encodings[path]):
            legacy[path] = content
    return encodings | dict.fromkeys(legacy, encoding_of(b"\n".join(legacy.values())))


def _lines(content: bytes, encoding: str | None) -> list[tuple[int, str]]:
    text = decode(content, encoding)
    check_decoded(text)
    return [(number, line.strip()) for number, line in enumerate(re.split("\r\n|[\r\n]", text), 1) if line.strip()]


def transcript_in(content: bytes, encoding: str | None) -> str:
    """The text of a file that holds one transcript, as one line."""
    return " ".join(line for _, line in _lines(content, encoding))


def _labels(lines: list[tuple[int, str]]) -> list[Label] | None:
    """The rows of an Audacity label track: start and end in seconds, then the text."""
    labels = []
    for number, line in lines:
        if line.startswith("\\\t"):  # the frequencies of a spectral selection
            continue
        if not (match := _LABEL.fullmatch(line)):
            return None
        start, end, text = match.groups("")[:3] if match[1] else match.groups("")[3:]
        labels.append(Label(number, seconds_in(start, "start") or 0, seconds_in(end, "end") or 0, text))
    are_seconds = any(re.match(r"\S*[.,:]", line) for _, line in lines) or all(label.end < 100 for label in labels)
    return labels if are_seconds else None


def read_annotation(path: Path, encoding: str | None) -> str | list[Label]:
    """The file's text as one line, or its labels. Times in any other form are a fault, as they are not speech."""
    lines = _lines(_content(path), encoding)
    if labels := _labels(lines):
        return labels
    texts = [line for _, line in lines]
    # TIMIT starts a transcript with its first and last sample.
    has_range = bool(texts and re.match(r"\d+ \d+ ", texts[0]))
    if has_range and any(path.with_suffix(suffix).exists() for suffix in (".phn", ".PHN")):
        return re.sub(r"^\d+ \d+ ", "", " ".join(texts))
    timed = [line for line in texts if _TIMED.search(line[:500])]
    is_timed = len(timed) * 2 >= len(texts) and (
        len(timed) > 1 or any("\t" in line or line[:2] == "0 " for line in timed)
    )
    if is_timed or _MARKUP.search("\n".join(texts)[:5000]):
        raise Fault(
            "bad-line",
            f"{path.name} holds times in a form that is not read; keep only the words, or write a label track: "
            "START, END (in seconds) and TEXT with tabs between them",
        )
    return " ".join(texts)


def read_transcript(path: Path, encoding: str | None) -> str:
    if isinstance(text := read_annotation(path, encoding), str):
        return text
    raise Fault("bad-line", f"{path} is a label track; put it beside its recording and name their folder")
