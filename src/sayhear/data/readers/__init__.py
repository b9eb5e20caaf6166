"""One reader for every corpus. It recognises the format by content and makes the cheap checks."""

from __future__ import annotations

import gzip
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sayhear.audio import AudioError, DamagedAudio, open_audio
from sayhear.base.arguments import ColumnRoles, Data, paths_of
from sayhear.base.console import some_of
from sayhear.base.errors import SayhearError
from sayhear.base.text_files import codec_named
from sayhear.data.corpus import Corpus
from sayhear.data.listing import DefaultSplit
from sayhear.data.readers.archives import is_tar, shard_number
from sayhear.data.readers.discover import parts_of
from sayhear.data.readers.fairseq import is_fairseq, read_fairseq
from sayhear.data.readers.index import Found, Indexer
from sayhear.data.readers.jsonlines import looks_like_json
from sayhear.data.readers.kaldi import KALDI_FILES, read_kaldi
from sayhear.data.readers.layouts import layout_of
from sayhear.data.readers.locate import Locator, names_audio
from sayhear.data.readers.manifests import SHARDED_MANIFESTS, TARRED_MANIFEST, ManifestReader
from sayhear.data.readers.patterns import expand_paths
from sayhear.data.readers.request import Request, StatedColumns
from sayhear.data.readers.rivals import account_for_recordings
from sayhear.data.readers.splits import SplitChooser
from sayhear.data.readers.tables import read_table
from sayhear.data.readers.trees import read_recording, read_tree
from sayhear.data.readers.webdataset import read_webdataset

__all__ = ["read_corpus"]

_OTHER_FORMATS = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): 'is a zip file or a spreadsheet; unpack it, or save it as "CSV UTF-8"',
    (b"PAR1", b"ARROW1"): "is a Parquet or Arrow table; export it as audio files with a metadata.csv",
    (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!"): "is compressed; decompress it",
    (b"version https://git-lfs",): "is a Git LFS pointer; run `git lfs pull`",
}


def _head(path: Path) -> bytes:
    if not path.is_file():
        raise SayhearError(f"{path}: is not a regular file; save the listing to a file and name that")
    try:
        with path.open("rb") as stream:
            head = stream.read(512)
        if head.startswith(b"\x1f\x8b"):
            with gzip.open(path) as unpacked:
                if is_tar(unpacked.read(512)):
                    raise SayhearError(f"{path}: a compressed tar cannot be read by offset; gunzip or unpack it")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise SayhearError(f"{path}: this gzip file is damaged or cut short; copy it again") from None
    except OSError as error:
        raise SayhearError(f"{path}: cannot be read ({error.strerror}); check the file") from None
    for starts, message in _OTHER_FORMATS.items():
        if head.startswith(starts):
            raise SayhearError(f"{path}: {message}")
    return head


def _is_audio(path: Path) -> bool:
    try:
        with open_audio(path):
            return True
    except AudioError as error:
        return isinstance(error, DamagedAudio)


def _read_tar(path: Path, manifests: ManifestReader, request: Request) -> Found:
    manifest = path.parent / SHARDED_MANIFESTS / f"manifest_{shard_number(path)}.json"
    if manifest.is_file():
        yield from manifests.read(request.open(manifest), request)
        return
    if path.with_name(TARRED_MANIFEST).is_file():
        yield f"{path.parent}: the transcripts are in {TARRED_MANIFEST}; name that in place of the tars"
    yield from read_webdataset(path, request)


def _read_file(path: Path, manifests: ManifestReader, request: Request, has_parser: bool) -> Found:
    if path.name in KALDI_FILES and path.with_name("wav.scp").is_file():
        yield from read_kaldi(path.parent, request)
        return
    if is_tar(_head(path)):
        yield from _read_tar(path, manifests, request)
        return
    if path.suffix in (".wrd", ".ltr") and path.with_suffix(".tsv").is_file():
        path = path.with_suffix(".tsv")
    file = request.open(path)
    start = file.read(1 << 16)
    is_binary = len(re.findall("[\0-\x08]", start[:1000].rstrip("\0"))) > 5
    if names_audio(path.name) or (is_binary and _is_audio(path)):
        yield from read_recording(path, request)
        return
    yield from file.warnings()
    if not start.strip():
        raise SayhearError(f"{path}: is empty; list one clip on each line")
    if has_parser or looks_like_json(start):
        yield from manifests.read(file, request)
    elif not is_binary and is_fairseq(file):
        yield from read_fairseq(file, request)
    elif not is_binary and (layout := layout_of(file, locator := Locator.beside(path), request.columns.columns)):
        yield from read_table(file, layout, locator, request)
    elif start.lstrip().startswith("{"):
        yield from manifests.read(file, request)
    else:
        raise SayhearError(
            f"{path}: is not a listing of clips (it starts with {start.lstrip()[:40]!r}); give JSON Lines "
            "with audio_filepath and text, a table with those columns, `file|text` lines, or a folder"
        )


def read_corpus(
    data: Data,
    *,
    split: str | None = None,
    default_split: DefaultSplit | None = None,
    columns: ColumnRoles | None = None,
    encoding: str | None = None,
    tars: str | Sequence[str] | None = None,
    parse_line: Callable[[str], Mapping[str, Any]] | None = None,
    need_text: bool = True,
    skip_unlisted: bool = False,
) -> Corpus:
    """Index `data`: listings, folders or patterns. Faulty rows are left out and listed in `problems`.

    Of a corpus with splits, `split` is read, or else `default_split`; one that lacks it is refused. Without either,
    that is the training split, or the only one. `columns` says what columns or keys mean, and `encoding` overrules
    the detected one.

    `tars` hold the audio of a tarred manifest; without it they are looked for beside the manifest. Members
    that no row names get a warning unless `skip_unlisted`. `parse_line` turns a line into a record.
    With `need_text`, a row without a transcript is a problem, unless no row has one: that corpus gets one
    warning, and `Corpus.require_text` refuses it.
    """
    data = paths_of(data)
    paths = expand_paths(data)
    manifests = ManifestReader(expand_paths(tars) if tars else (), parse_line, skip_unlisted)

    stated, codec, splits = StatedColumns.parse(columns), codec_named(encoding), dict[str, None]()

    def found() -> Found:
        for path in paths:
            request = Request(SplitChooser(path, split, default_split), stated, codec, need_text)
            for part in parts_of(path, request) if path.is_dir() else [path]:
                if isinstance(part, str):
                    yield part
                elif part.is_dir():
                    yield from read_tree(part, request)
                else:
                    yield from _read_file(part, manifests, request, parse_line is not None)
            request.splits.require_asked_split()
            splits.update(request.splits.offered)
        yield from manifests.warnings()

    name = some_of(data)
    corpus = Indexer(need_text).build(found(), name)
    if not len(corpus) and not corpus.problems:
        raise SayhearError(f"{name}: lists no clips; add a row for each recording")
    if stated.names and not any(origin.columns for origin in corpus.origins):
        raise SayhearError(f"{name}: is not a table or a JSON manifest, so it has no columns; leave out --columns")
    corpus.splits = tuple(splits)
    if len(paths) == 1 and paths[0].is_dir() and not splits:
        account_for_recordings(paths[0], corpus)
    return corpus
