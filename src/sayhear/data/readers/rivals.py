"""A folder that can be read in two ways: by a listing in it, or as recordings with a transcript beside each."""

from __future__ import annotations

import os
from pathlib import Path

from sayhear.base.console import counted, some_of
from sayhear.base.errors import SayhearError
from sayhear.data.corpus import Corpus
from sayhear.data.limits import Fault
from sayhear.data.readers.audit import has_transcripts_beside
from sayhear.data.readers.fairseq import is_fairseq
from sayhear.data.readers.jsonlines import looks_like_json
from sayhear.data.readers.keys import JsonListing
from sayhear.data.readers.layouts import layout_of
from sayhear.data.readers.locate import Locator, names_audio
from sayhear.data.readers.request import Request
from sayhear.data.readers.roles import Roles, named_roles
from sayhear.data.readers.sample import Sample, say_the_same
from sayhear.data.readers.splits import split_in
from sayhear.data.readers.tables import table_roles, table_sample
from sayhear.data.readers.transcripts import read_transcript, transcript_beside

_COMPARED_ROWS = 24
_MAX_CLIPS_TO_ACCOUNT_FOR = 100_000


def _first_look(path: Path, request: Request) -> tuple[Sample, Roles] | None:
    locator = Locator.beside(path)
    try:
        file = request.open(path)
        if looks_like_json(file.read(1 << 16)):
            sample = JsonListing(file, locator, request).sample
            return sample, named_roles(sample, request.columns)
        if not is_fairseq(file) and (layout := layout_of(file, locator, request.columns.columns)):
            sample = table_sample(file, layout, locator)
            return sample, table_roles(sample, layout, request)
    except SayhearError:
        pass  # Reading it will say what is wrong.
    return None


def _text_beside(name: str, sample: Sample, request: Request) -> str:
    audio = sample.locator.find_quietly(name)
    try:
        return read_transcript(path, request.encoding) if audio and (path := transcript_beside(audio)) else ""
    except Fault:
        return ""


def is_stray(path: Path, request: Request) -> bool:
    """Whether a table only remarks on recordings that have their own transcripts. Two sets of texts are refused."""
    if split_in(path.name) or request.columns.names or not (look := _first_look(path, request)):
        return False
    sample, roles = look
    audio, text = roles.columns.get("audio"), roles.columns.get("text")
    if not audio or roles.columns.keys() & {"split", "start", "offset"} or not has_transcripts_beside(sample, audio):
        return False
    if text is None:
        return True
    beside = [_text_beside(name, sample, request) for name in sample.column(audio)[:_COMPARED_ROWS]]
    if roles.text_is_path or say_the_same(sample.column(text)[:_COMPARED_ROWS], beside):
        return False
    raise SayhearError(
        f"{path.parent}: {path.name} gives other texts than the files beside the recordings, such as "
        f"{sample.column(text)[0]!r:.60} for {beside[0]!r:.60}; name {path} to read it, or move it away to read those"
    )


def account_for_recordings(folder: Path, corpus: Corpus) -> None:
    """Name the recordings that the one listing found in `folder` passes over. Transcribed ones are refused."""
    if len(corpus.origins) != 1 or not corpus.origins[0].columns or len(corpus) > _MAX_CLIPS_TO_ACCOUNT_FOR:
        return
    listed = {clip.source.path for clip in corpus if not clip.source.member}
    folders = sorted({Path(path).parent for path in listed})
    present = [parent / name for parent in folders for name in sorted(next(os.walk(parent), ("", [], []))[2])]
    unlisted = [path for path in present if names_audio(path.name) and path.name[0] != "." and str(path) not in listed]
    listing, faulty_rows = corpus.origins[0].path, len(corpus.problems)
    if len(unlisted) <= faulty_rows or any("left out" in warning for warning in corpus.warnings):
        return
    transcribed = [path.name for path in unlisted if transcript_beside(path)]
    if len(transcribed) > faulty_rows:
        raise SayhearError(
            f"{folder}: {listing} lists {counted(len(corpus), 'clip')}, but not {some_of(transcribed, 3)}, which "
            f"have transcripts beside them; name {listing} to read only its clips, or move it away to read every pair"
        )
    corpus.warnings.append(f"{listing}: has no usable row for {some_of((path.name for path in unlisted), 3)}")
