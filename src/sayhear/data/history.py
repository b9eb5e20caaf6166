"""What a model has been trained on, kept in its folder so that no later score comes from those clips."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from sayhear.base.errors import SayhearError
from sayhear.base.files import write_bytes
from sayhear.data.copies import CopyFinder
from sayhear.data.corpus import Corpus
from sayhear.data.fingerprints import Fingerprints, Mask

HISTORY_FILE = "clips.fingerprints"


@dataclass(frozen=True)
class ClipHistory:
    """The clips of a model's run, and of the runs that it was fine-tuned from."""

    trained: Fingerprints = field(default_factory=Fingerprints)
    held_out: Fingerprints = field(default_factory=Fingerprints)

    def trained_on(self, corpus: Corpus) -> Mask:
        trained = np.zeros(len(corpus), bool)
        trained[CopyFinder(corpus).rows_among(self.trained)] = True
        return trained

    def save(self, folder: Path) -> None:
        arrays: dict[str, np.ndarray] = {}
        for name, clips in (("trained", self.trained), ("held_out", self.held_out)):
            arrays |= {f"{name}.seconds": clips.seconds, f"{name}.bits": clips.bits}
        write_bytes(folder / HISTORY_FILE, safetensors.numpy.save(arrays))


def history_file(model: str | os.PathLike[str]) -> Path | None:
    """That of a model, run or exported folder, or of the folder of one of a model's files."""
    path = Path(model)
    folders = [path.parent] if path.is_file() else [path, path / "model", path / "run" / "model"]
    return next((folder / HISTORY_FILE for folder in folders if (folder / HISTORY_FILE).is_file()), None)


def read_history(model: str | os.PathLike[str] | None) -> ClipHistory:
    """An empty one for a model that sayhear has not trained."""
    if model is None or (path := history_file(model)) is None:
        return ClipHistory()
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
        trained, held_out = (
            Fingerprints(arrays[f"{name}.seconds"], arrays[f"{name}.bits"]) for name in ("trained", "held_out")
        )
    except (safetensors.SafetensorError, KeyError):
        raise SayhearError(
            f"{path}: is damaged; restore it from a copy, or delete it to forget which clips the model was trained on"
        ) from None
    return ClipHistory(trained, held_out)
