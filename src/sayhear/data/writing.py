"""Writing a corpus of WAV files with a manifest, which NeMo reads too."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from sayhear.arguments import PathLike
from sayhear.audio import Samples, audio_writer
from sayhear.errors import OptionError

MANIFEST = "manifest.jsonl"


def free_folder(folder: PathLike, keyword: str, flag: str) -> Path:
    """Refuse, before any work is done, a place that holds something or cannot be made."""
    path = Path(folder)
    nearest = next(own for own in (path, *path.absolute().parents) if os.path.lexists(own))
    if not os.fspath(folder) or not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise OptionError(keyword, flag, f"'{folder}' cannot be made a folder; name a new or empty one")
    if nearest is path and any(path.iterdir()):
        raise OptionError(keyword, flag, f"{path} already holds {min(path.iterdir()).name}; name a new or empty folder")
    return path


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
