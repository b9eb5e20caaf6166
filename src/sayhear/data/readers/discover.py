"""Finding the listing in a folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from sayhear.base.errors import SayhearError
from sayhear.data.readers.archives import tars_in
from sayhear.data.readers.fairseq import is_fairseq
from sayhear.data.readers.jsonlines import looks_like_json, names_clips
from sayhear.data.readers.layouts import layout_of
from sayhear.data.readers.locate import Locator, folded, names_audio, without_suffix
from sayhear.data.readers.patterns import natural_order
from sayhear.data.readers.request import Request
from sayhear.data.readers.rivals import is_stray
from sayhear.data.readers.splits import split_in
from sayhear.data.readers.trees import CHAPTER_SUFFIX, is_hidden, is_run_or_model, walk

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".manifest", ".csv", ".tsv", ".psv", ".txt", ".list", ".lst")
_MAX_DEPTH = 3
_MAX_TEXT_FILES = 20
"""A folder with more .txt files holds transcripts, and they are not opened in search of a listing."""


def _entries(folder: Path) -> tuple[list[str], list[str]]:
    """The names of a folder's files and of its folders."""
    _, folders, files = next(os.walk(folder), ("", list[str](), list[str]()))
    folders = [name for name in folders if not is_hidden(name) and not is_run_or_model(folder / name)]
    return [name for name in files if not is_hidden(name)], folders


def _is_listing(path: Path, request: Request) -> bool:
    if not path.is_file():
        return False
    try:
        file = request.open(path)
        if looks_like_json(head := file.read(1 << 16)):
            return names_clips(head, request.columns.columns.get("audio"))
        if ".json" in path.name.lower():
            return False
        if is_fairseq(file):
            return True
        layout = layout_of(file, Locator.beside(path), request.columns.columns)
    except SayhearError:
        # Reading it will say what is wrong, which is better than training on another file.
        return path.suffix.lower() != ".txt"
    return layout is not None and (layout.is_certain or path.name.lower().startswith("metadata"))


def _listings_in(folder: Path, files: list[str], request: Request) -> list[Path]:
    if "wav.scp" in files:
        return [folder / "wav.scp"]
    recordings = {folded(without_suffix(name)) for name in files if names_audio(name)}
    names = [name for name in files if name.lower().removesuffix(".gz").endswith(_SUFFIXES)]
    names = [name for name in names if not name.endswith(CHAPTER_SUFFIX) and not name.endswith(".trans.tsv")]
    # A text named like a recording is its transcript, but talk.jsonl may list parts of talk.wav.
    beside = [name for name in names if name.lower().endswith((".txt", ".json")) and len(recordings) > 1]
    skipped = {name for name in beside if {folded(name.partition(".")[0]), folded(Path(name).stem)} & recordings}
    texts = {name for name in names if name.lower().endswith(".txt")} - skipped
    skipped |= texts if len(texts) > _MAX_TEXT_FILES else set()
    paths = [folder / name for name in sorted(names, key=natural_order) if name not in skipped]
    listings = [path for path in paths if _is_listing(path, request) and not is_stray(path, request)]
    return listings or ([] if recordings else tars_in(folder))


def _holds_listing(folder: Path, depth: int, request: Request) -> bool:
    files, folders = _entries(folder)
    deeper = (_holds_listing(folder / name, depth - 1, request) for name in folders)
    return bool(_listings_in(folder, files, request)) or (depth > 1 and any(deeper))


def _is_split_of_recordings(folder: Path) -> bool:
    return split_in(folder.name) is not None and any(names_audio(path.name) for path in walk(folder, []))


def parts_of(folder: Path, request: Request) -> Iterator[Path | str]:
    """The listings that stand for `folder`, and warnings. A folder in the result has no listing."""
    files, names = _entries(folder)
    if "feats.scp" in files and "wav.scp" not in files:
        raise SayhearError(f"{folder}: has Kaldi features but no wav.scp; add the one that names its audio")
    if listings := _listings_in(folder, files, request):
        chosen, warnings = request.splits.parts(folder, listings)
        yield from warnings
        yield from chosen
        return
    inner = [folder / name for name in sorted(names, key=natural_order)]
    listed = [path for path in inner if _holds_listing(path, _MAX_DEPTH, request)]
    if not listed:
        yield folder
        return
    chosen, warnings = request.splits.parts(
        folder, [path for path in inner if path in listed or _is_split_of_recordings(path)]
    )
    for part in (part for path in chosen for part in parts_of(path, request)):
        if (
            isinstance(part, Path)
            and not warnings
            and len(chosen) == 1
            and (len(inner) > 1 or any(map(names_audio, files)))
        ):
            warnings = [f"{folder}: read only what {part.relative_to(folder)} lists"]
        yield part
    yield from warnings
