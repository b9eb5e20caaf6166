"""Writing corpora that NeMo reads too: WAV files with a manifest, and tar shards (its "tarred data sets")."""

from __future__ import annotations

import io
import json
import math
import re
import shutil
import tarfile
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from sayhear.audio import Samples, audio_writer, lossless_bytes, open_audio
from sayhear.base import console, files
from sayhear.base.errors import SayhearError
from sayhear.data import limits
from sayhear.data.checks import verify_rows
from sayhear.data.corpus import Clip, Corpus, Problem, Span
from sayhear.data.readers.archives import PACK_DESCRIPTION, PACK_FORMAT, PACK_VERSION
from sayhear.data.readers.manifests import SHARDED_MANIFESTS, TARRED_MANIFEST

MANIFEST = "manifest.jsonl"


def add_clip(folder: Path, name: str, blocks: Iterable[Samples], sample_rate: int, row: Mapping[str, object]) -> float:
    """Write `wavs/NAME.wav`, and a line of the manifest that ends with `row`. Gives the clip's seconds."""
    file, samples = f"wavs/{name}.wav", 0
    with audio_writer(folder / file, sample_rate) as write:
        for block in blocks:
            write(block)
            samples += len(block)
    record = {"audio_filepath": file, "duration": round(samples / sample_rate, 6), **row}
    with (folder / MANIFEST).open("a", encoding="utf-8", newline="\n") as manifest:
        manifest.write(json.dumps(record, ensure_ascii=False) + "\n")
    return samples / sample_rate


_SECONDS_PER_SHARD = 2 * 3600


@dataclass(frozen=True)
class PackResult:
    folder: Path
    clips: int
    seconds: float
    shards: int
    problems: tuple[Problem, ...]
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "folder": str(self.folder),
            "clips": self.clips,
            "seconds": round(self.seconds, 6),
            "shards": self.shards,
            "problems": [asdict(problem) for problem in self.problems],
            "warnings": list(self.warnings),
        }


def _add_member(tar: tarfile.TarFile, clip: Clip, number: int) -> str:
    """Store one clip as a member of its own, and return the member's name."""
    # The number makes the name unique. NeMo would split it at a dot, and read a final -sub1 as a segment.
    stem = f"{number:08}_{re.sub('[^A-Za-z0-9]+', '_', clip.id)[:60]}".rstrip("_")
    with open_audio(clip.source) as decoder:
        is_whole = clip.span is Span.WHOLE or (
            clip.span is Span.OPENING and round(clip.seconds * decoder.sample_rate) >= (decoder.samples or math.inf)
        )
        suffix = decoder.suffix if is_whole and clip.channel is None else None
    if suffix:
        with clip.source.open() as window:
            member = tarfile.TarInfo(stem + suffix)
            member.size = window.size_bytes
            tar.addfile(member, window)
    else:
        content, suffix = lossless_bytes(*clip.load_channels())
        member = tarfile.TarInfo(stem + suffix)
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))
    return member.name


def _manifest_line(clip: Clip, listed_seconds: float, member: str, shard: int) -> str:
    record: dict[str, Any] = {"audio_filepath": member, "duration": clip.seconds}
    if clip.text is not None:
        record["text"] = clip.text
    record |= {"shard_id": shard, "id": clip.id}
    # NeMo cuts a clip at `duration`, so that is exact. Batches are planned from the source's rounded figure.
    if listed_seconds != clip.seconds and not limits.wrong_duration(Span.WHOLE, listed_seconds, clip.seconds):
        record["listed_duration"] = listed_seconds
    optional = {"speaker": clip.speaker or None, "lang": clip.language or None, "token_labels": clip.token_ids}
    record |= {key: value for key, value in optional.items() if value is not None}
    # Escapes keep U+2028 and undecodable file names from breaking the line, in any reader and locale.
    return json.dumps(record) + "\n"


def _write_descriptions(folder: Path, clips: int, shards: int) -> None:
    with (folder / TARRED_MANIFEST).open("wb") as whole:
        for shard in range(shards):
            with (folder / SHARDED_MANIFESTS / f"manifest_{shard}.json").open("rb") as part:
                shutil.copyfileobj(part, whole)
    settings = {"num_shards": shards, "shuffle": False, "shard_manifests": True}
    metadata = {"version": 0, "num_samples_per_shard": clips // shards, "dataset_config": settings}
    (folder / "metadata.yaml").write_text(yaml.safe_dump(metadata, sort_keys=False))
    description = {"format": PACK_FORMAT, "version": PACK_VERSION, "clips": clips, "shards": shards}
    (folder / PACK_DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")


def _write_shards(folder: Path, corpus: Corpus, listed_seconds: np.ndarray, shards: int) -> None:
    (folder / SHARDED_MANIFESTS).mkdir()
    with console.Progress("packing", len(corpus)) as progress:
        for shard, rows in enumerate(np.array_split(np.arange(len(corpus)), shards)):
            with (
                tarfile.open(folder / f"audio_{shard}.tar", "w") as tar,
                (folder / SHARDED_MANIFESTS / f"manifest_{shard}.json").open("w", newline="\n") as manifest,
            ):
                for row in rows.tolist():
                    progress.update(row)
                    clip = corpus[row]
                    manifest.write(_manifest_line(clip, float(listed_seconds[row]), _add_member(tar, clip, row), shard))
    _write_descriptions(folder, len(corpus), shards)


def pack(corpus: Corpus, out: Path, *, shards: int | None = None) -> PackResult:
    """Check `corpus` in full and write its usable clips to the new folder `out`, in their order.

    Give the corpus as `read_corpus` returns it: the shards then read back with the same ids, texts, durations
    and samples.
    """
    files.require_free(out)
    if shards is not None and shards < 1:
        raise SayhearError(f"--shards is {shards}; give 1 or more")
    checked, rows = verify_rows(corpus)
    if not len(checked):
        first = f" (first: {checked.problems[0]})" if checked.problems else ""
        raise SayhearError(f"{corpus.name}: has no usable clip to pack{first}; `sayhear check` lists the problems")
    seconds = math.fsum(checked.seconds)
    count = min(shards or math.ceil(seconds / _SECONDS_PER_SHARD), len(checked))
    if shards and count < shards:
        checked.warnings.append(f"wrote {count} shards in place of {shards}, because there are only {count} clips")
    try:
        with files.new_folder(out) as folder:
            _write_shards(folder, checked, corpus.seconds[rows], count)
    except OSError as error:
        raise SayhearError(f"{out}: cannot be written ({error.strerror or error}); choose another --out") from None
    return PackResult(out, len(checked), seconds, count, tuple(checked.problems), tuple(checked.warnings))
