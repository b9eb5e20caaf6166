"""Recognising a hybrid's utterances by their names and features, to know which of them a run has trained on.

The last digits of features differ between machines, and Kaldi dithers them, so they cannot be hashed. A fingerprint is
a few random projections instead: two fingerprints lie about as far apart as their matrices.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
import safetensors
import safetensors.numpy

from sayhear.base.errors import SayhearError
from sayhear.base.files import write_bytes
from sayhear.tasks.hybrid.chunks import Floats, Integers

FINGERPRINTS = "utterances.safetensors"

Mask = npt.NDArray[np.bool_]

_FEATURE_PROJECTIONS, _INPUT_PROJECTIONS = 32, 8
_SIGN_ROWS = 4093  # longer utterances use them again
_COPY_DISTANCE = 0.5  # dither moves a quiet utterance by up to 0.4; unrelated ones lie about 1.4 apart
_CHANGE_DISTANCE = 0.02


@functools.cache
def _signs() -> Floats:
    """Random signs for frames and for dimensions. Stored files depend on them, and `RandomState` never changes."""
    bits = np.random.RandomState(0).randint(2, size=(2, _SIGN_ROWS, _FEATURE_PROJECTIONS))
    return (2 * bits - 1).astype(np.float32)


def _project(matrix: Floats, projections: int) -> Floats:
    """A vector whose length is about the root mean square of `matrix`."""
    frame_signs, dimension_signs = (
        signs[np.arange(size) % _SIGN_ROWS, :projections] for signs, size in zip(_signs(), matrix.shape, strict=True)
    )
    projected: Floats = (matrix @ dimension_signs * frame_signs).sum(0) / (matrix.size * projections) ** 0.5
    return projected


def feature_fingerprint(features: Floats) -> Floats:
    """A fingerprint that stays the same for a copy that is louder, or is listed under another speaker."""
    return _project((features - features.mean(0)) / (features.std(0) + 1e-6), _FEATURE_PROJECTIONS)


def input_fingerprint(inputs: Floats, ivectors: Floats | None) -> Floats:
    """A fingerprint of everything that the network gets for an utterance."""
    return _project(inputs if ivectors is None else np.hstack([inputs, ivectors]), _INPUT_PROJECTIONS)


def name_hashes(names: Sequence[str]) -> npt.NDArray[np.uint64]:
    digests = (hashlib.sha256(name.encode(errors="replace")).digest()[:8] for name in names)
    return np.frombuffer(b"".join(digests), "<u8")


def run_of(model: Path) -> Path:
    """The folder of the run that wrote a model, or of the import or export that took its fingerprints along."""
    path = model.resolve()
    folder = path if path.is_dir() else path.parent
    return folder.parent if folder.name == "model" and not (folder / FINGERPRINTS).exists() else folder


@dataclass(frozen=True)
class Fingerprints:
    """A row for each utterance. Rows that only an earlier model was trained on come last, and have no `inputs`."""

    names: npt.NDArray[np.uint64]  # hashed; an augmented copy has its original's
    frames: Integers
    features: Floats
    inputs: Floats
    held_out: Mask

    @classmethod
    def read(cls, folder: Path) -> Fingerprints | None:
        if not (path := folder / FINGERPRINTS).is_file():
            return None
        try:
            return cls(**safetensors.numpy.load(path.read_bytes()))
        except (safetensors.SafetensorError, TypeError):
            raise SayhearError(f"{path}: is damaged; remove it, if the data is as it was") from None

    def write(self, folder: Path) -> None:
        arrays = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        write_bytes(folder / FINGERPRINTS, safetensors.numpy.save(arrays))

    def _copies(self, frames: int, fingerprint: Floats) -> Integers:
        same_length = np.flatnonzero(self.frames == frames)
        distances = np.linalg.norm(self.features[same_length] - fingerprint, axis=1)
        return same_length[np.flatnonzero(distances < _COPY_DISTANCE)]

    def matching(self, other: Fingerprints, rows: Integers) -> Mask:
        """Which utterances have the name or the features of one of those `rows` of `other`."""
        found = np.isin(self.names, other.names[rows])
        for row in rows:
            found[self._copies(other.frames[row], other.features[row])] = True
        return found

    def trained_on_any(self, other: Fingerprints, rows: Integers) -> bool:
        return bool((self.matching(other, rows) & ~self.held_out).any())

    def trained_on(self, features: Floats) -> bool:
        """Whether an utterance was trained on. Its name is not compared, as another corpus may use the same ids."""
        return not self.held_out[self._copies(len(features), feature_fingerprint(features))].all()

    def has_inputs_of(self, other: Fingerprints) -> bool:
        if self.inputs.shape != other.inputs.shape:
            return False
        distances = np.linalg.norm(self.inputs - other.inputs, axis=1)
        return bool((distances <= _CHANGE_DISTANCE * np.linalg.norm(self.inputs, axis=1) + 1e-6).all())

    def after(self, earlier: Fingerprints | None) -> Fingerprints:
        """Add the other utterances that the run's initial model was trained on."""
        if earlier is None:
            return self
        others = ~earlier.held_out & ~np.isin(earlier.names, self.names)
        return Fingerprints(
            np.concatenate([self.names, earlier.names[others]]),
            np.concatenate([self.frames, earlier.frames[others]]),
            np.concatenate([self.features, earlier.features[others]]),
            self.inputs,
            np.concatenate([self.held_out, earlier.held_out[others]]),
        )
