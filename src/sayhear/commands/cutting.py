"""`align --cut`: the clips of an aligned recording, as a corpus."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from sayhear.audio import Samples, Selection, open_audio
from sayhear.base.files import file_name_if_absolute, new_folder, without_folders
from sayhear.base.results import Alignment
from sayhear.data.writing import add_clip
from sayhear.runtime.clips import Audio, blocks_of

SET_ASIDE, RECORD = "set-aside", "alignment.json"
_FORMAT = {"format": "sayhear-alignment", "version": 1}


class _Tape:
    """Stretches of audio that is decoded once, from start to end. Seeking is not exact in every format."""

    def __init__(self, blocks: Iterator[Samples]) -> None:
        self._blocks, self._held, self._place = blocks, np.zeros(0, np.float32), 0

    def between(self, first: int, end: int) -> Iterator[Samples]:
        while True:
            yield self._held[max(first - self._place, 0) : max(end - self._place, 0)]
            if self._place + len(self._held) >= end or (block := next(self._blocks, None)) is None:
                return
            self._held, self._place = block, self._place + len(self._held)


def _own_rate(audio: Audio, model_rate: int, track: int | None) -> int:
    if isinstance(audio, str | os.PathLike):
        with open_audio(Path(audio), track) as decoder:
            return decoder.sample_rate
    return int(audio[1]) if isinstance(audio, tuple) else model_rate


def write_clips(result: Alignment, audio: Audio, model_rate: int, folder: Path, selection: Selection) -> Alignment:
    rate, sentences = _own_rate(audio, model_rate, selection.track), []
    stem = re.sub(r"[^\w-]+", "_", Path(result.audio or "clip").stem)[:50]
    with new_folder(folder, "--cut") as scratch, closing(blocks_of(audio, rate, rate, selection)) as blocks:
        tape = _Tape(blocks)
        for number, sentence in enumerate(result.sentences, 1):
            if clip := sentence.clip:
                name, below = f"{stem}_{number:04}", f"{SET_ASIDE}/" * bool(sentence.problem)
                row = {"text": sentence.text, "score": sentence.score, "line": sentence.line}
                row |= {"problem": sentence.problem, "heard": sentence.heard} if sentence.problem else {}
                add_clip(
                    scratch / below, name, tape.between(round(clip.start * rate), round(clip.end * rate)), rate, row
                )
                clip = replace(clip, file=f"{below}wavs/{name}.wav")
            sentences.append(replace(sentence, clip=clip))
        result = replace(result, sentences=sentences, folder=folder.absolute())
        record = _FORMAT | {key: value for key, value in result.to_json().items() if key != "folder"}
        record["audio"] = result.audio and file_name_if_absolute(result.audio)
        record["warnings"] = list(map(without_folders, result.warnings))
        with (scratch / RECORD).open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            json.dump(record, file, indent=2, ensure_ascii=False)
    return result
