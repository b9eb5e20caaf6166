"""Writing a corpus of WAV files with a manifest, which NeMo reads too."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from sayhear.audio import Samples, audio_writer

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
