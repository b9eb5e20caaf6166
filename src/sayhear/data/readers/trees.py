"""Folders without a listing: LibriSpeech, VCTK, and audio files with or without a transcript beside each."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from sayhear.audio import AudioSource
from sayhear.console import some_of
from sayhear.data.corpus import Problem
from sayhear.data.limits import Fault
from sayhear.data.readers.index import Found, Row, problem_at
from sayhear.data.readers.lines import TextFile, read_transcript
from sayhear.data.readers.locate import folded, names_audio
from sayhear.data.readers.patterns import natural_order
from sayhear.data.readers.splits import choose_part, is_held_out, is_training
from sayhear.errors import SayhearError

TRANSCRIPT_SUFFIXES = (".normalized.txt", ".txt", ".lab", ".original.txt")
"""Best first."""
CHAPTER_SUFFIX = ".trans.txt"
_NOTICES = re.compile(r"readme|licen[cs]e|copy(ing|right)|source|notes?\b|speaker|chapters|books|update", re.I)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def walk(root: Path, warnings: list[str]) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        warnings.append(f"{error.filename}: cannot be read ({error.strerror}), so its clips are left out")

    seen = set()
    for folder, inner, names in os.walk(root, onerror=unreadable, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted((name for name in inner if not is_hidden(name)), key=natural_order)
        yield from (Path(folder, name) for name in sorted(names, key=natural_order) if not is_hidden(name))


def _one_split(root: Path, audio: list[Path], warnings: list[str]) -> set[str]:
    """The names of the folders to leave out, where the tree has a held-out part beside other audio."""
    parts = set()
    for folder in {path.parent for path in audio}:
        names = folder.relative_to(root).parts
        depth = next((n for n, name in enumerate(names, 1) if is_training(name) or is_held_out(name)), 0)
        parts.add(root.joinpath(*names[:depth]))
    held_out = {part for part in parts - {root} if is_held_out(part.name)}
    if not held_out or len(parts) == 1:
        return set()
    if held_out == parts:
        choose_part(root, sorted(parts))
    warnings.append(
        f"{root}: left out {some_of(sorted(part.relative_to(root) for part in held_out), 8)}, "
        "which by name is held-out data; name such a folder to read it"
    )
    return {part.name for part in held_out}


def _stem_and_rank(path: Path) -> tuple[str, int] | None:
    name = folded(path.name)
    suffix = max((suffix for suffix in TRANSCRIPT_SUFFIXES if name.endswith(suffix)), key=len, default=None)
    return (name.removesuffix(suffix), TRANSCRIPT_SUFFIXES.index(suffix)) if suffix else None


class _Transcripts:
    """Pairs audio with the text file of its name: beside it, or else in a parallel folder, as VCTK has it."""

    def __init__(self, files: list[Path], audio: list[Path]) -> None:
        self._by_stem: dict[str, dict[Path, Path]] = {}
        ranked = [(found[1], found[0], path) for path in files if (found := _stem_and_rank(path))]
        for _, stem, path in sorted(ranked, key=lambda item: item[0]):
            self._by_stem.setdefault(stem, {}).setdefault(path.parent, path)
        self._audio_folders = {path.parent for path in audio}
        self._recordings = Counter(folded(path.stem) for path in audio)
        self._used: set[Path] = set()

    def find(self, audio: Path) -> Path | None:
        stem = folded(audio.stem)
        for name in (stem, folded(audio.name), re.sub("_mic[12]$", "", stem)):
            places = self._by_stem.get(name, {})
            if not (found := places.get(audio.parent)):
                apart = [path for folder, path in places.items() if folder not in self._audio_folders]
                if len(apart) > 1 or self._recordings[stem] > 1:
                    apart = [path for path in apart if path.parent.name == audio.parent.name]
                found = apart[0] if len(apart) == 1 else None
            if found:
                self._used.add(found)
                return found
        return None

    def unused(self) -> Found:
        folders = {path.parent for path in self._used}
        paths = [path for places in self._by_stem.values() for path in places.values() if path not in self._used]
        paths = [path for path in paths if not _NOTICES.match(path.name)]
        for path in paths:
            if path.parent in folders:
                yield Problem(str(path), 1, "missing-audio", "no recording has this name; add it or remove this file")
        if others := [path for path in paths if path.parent not in folders]:
            yield f"these text files match no recording and are not read: {some_of(others, 3)}"


def _speaker(audio: Path) -> str:
    """LibriSpeech, LibriTTS and VCTK start a file's name with its speaker, who also names a folder."""
    prefix = re.split("[-_]", audio.stem)[0]
    return prefix if prefix != audio.stem and prefix in audio.absolute().parts[-3:-1] else ""


def _chapter(path: Path, audio: dict[tuple[Path, str], Path], listed: set[Path]) -> Found:
    file = TextFile(path)
    yield from file.warnings()
    for number, line in file.filled_lines():
        name, *text = line.split(None, 1)
        if recording := audio.get((path.parent, folded(name))):
            listed.add(recording)
            source = AudioSource(str(recording.absolute()))
            yield Row(file.name, number, source, "".join(text), speaker=_speaker(recording))
        else:
            yield Problem(file.name, number, "missing-audio", f"no file {name:.100}.flac; add it or remove the line")


def _single(audio: Path, transcript: Path | None) -> Row | Problem:
    row = Row(str(audio), 1, AudioSource(str(audio.absolute())), None, speaker=_speaker(audio))
    if transcript:
        try:
            row.text, row.text_at = read_transcript(transcript), (str(transcript), 1)
        except Fault as fault:
            return problem_at(str(transcript), 1, fault)
        # TIMIT starts a transcript with its first and last sample.
        if any(transcript.with_suffix(suffix).exists() for suffix in (".phn", ".PHN")):
            row.text = re.sub(r"^\d+ \d+ ", "", row.text)
    return row


def read_recording(path: Path) -> Found:
    """One audio file, with the transcript beside it if there is one."""
    beside = (path.with_name(path.stem + suffix) for suffix in TRANSCRIPT_SUFFIXES)
    yield _single(path, next((transcript for transcript in beside if transcript.is_file()), None))


def read_tree(root: Path) -> Found:
    warnings: list[str] = []
    files = list(walk(root, warnings))
    if left_out := _one_split(root, [path for path in files if names_audio(path.name)], warnings):
        files = [path for path in files if left_out.isdisjoint(path.parts[len(root.parts) : -1])]
    audio = [path for path in files if names_audio(path.name)]
    if not audio:
        held = f"only {some_of(path.relative_to(root) for path in files)}" if files else "it is empty"
        raise SayhearError(f"{root}: holds no listing and no audio files ({held}); name the corpus's folder or listing")
    by_name: dict[tuple[Path, str], Path] = {}
    for path in audio:
        by_name.setdefault((path.parent, folded(path.stem)), path)
    listed: set[Path] = set()
    for path in files:
        if path.name.endswith(CHAPTER_SUFFIX):
            yield from _chapter(path, by_name, listed)
    transcripts = _Transcripts([path for path in files if not path.name.endswith(CHAPTER_SUFFIX)], audio)
    for path in audio:
        if path.stem.endswith("_mic2") and (path.parent, folded(path.stem[:-1] + "1")) in by_name:
            warnings.append(f"{root}: each _mic2 file repeats its _mic1 file, so only those are read")
        elif (first := by_name[path.parent, folded(path.stem)]) != path:
            yield Problem(str(path), 1, "duplicate", f"{first.name} has the same name; remove or rename one")
        elif path not in listed:
            yield _single(path, transcripts.find(path))
    yield from transcripts.unused()
    others = (path for path in files if not names_audio(path.name) and not _stem_and_rank(path))
    if unread := [path.relative_to(root) for path in others if not _NOTICES.match(path.name)]:
        warnings.append(f"{root}: these are not audio, transcripts or listings: {some_of(unread, 3)}")
    yield from dict.fromkeys(warnings)
