"""Knowing a clip by its sound, whatever its name, format, level or sample rate, so that no score comes from a copy.

A fingerprint is 256 bits, after Haitsma and Kalker (2002): the clip is cut into 17 spans of time and 17 bands, and each
bit says whether the step in energy from one band to the next grows from one span to the next. Speech cannot be
recovered from it.
"""

from __future__ import annotations

import dataclasses
import hashlib
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import numpy.typing as npt
import safetensors
import safetensors.numpy

from sayhear.audio import AudioError, AudioSource, Samples
from sayhear.base.errors import SayhearError
from sayhear.base.files import write_bytes
from sayhear.data.corpus import Clip, Corpus, Rows, Span

Bits = npt.NDArray[np.uint8]
Mask = npt.NDArray[np.bool_]

FINGERPRINT_BYTES = 32
LENGTH_TOLERANCE_SECONDS = 0.12
"""How much a copy's length may differ: lossy encoders pad, and listings round."""

_SAMPLE_RATE, _WINDOW_SAMPLES, _HOP_SAMPLES = 8000, 256, 128
_SPANS = _BANDS = 17
_BAND_EDGES = np.rint(np.geomspace(300, 3400, _BANDS + 1) * _WINDOW_SAMPLES / _SAMPLE_RATE).astype(int)
_WINDOW = np.hanning(_WINDOW_SAMPLES).astype(np.float32)
_EXCERPT_SECONDS = 8.0  # from the middle of a longer clip
_SILENCE = 1e-8  # of the highest energy
_MAX_DISTANCE = 0.25  # the share of set bits that differ; unrelated clips are near 0.67
_BITS_SET = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(axis=1).astype(np.uint8)


def _bits_of(samples: Samples) -> Bits:
    samples = np.pad(samples, (0, max(_WINDOW_SAMPLES - len(samples), 0)))
    frames = np.lib.stride_tricks.sliding_window_view(samples, _WINDOW_SAMPLES)[::_HOP_SAMPLES]
    power = np.abs(np.fft.rfft(frames * _WINDOW)[:, : _BAND_EDGES[-1]]).astype(np.float64) ** 2
    bands = np.add.reduceat(power, _BAND_EDGES[:-1], axis=1)
    # The spans are triangular and overlap, so that a small shift in time changes them little.
    position = np.linspace(-1, _SPANS, len(bands))
    energy = np.maximum(1 - np.abs(position - np.arange(_SPANS)[:, None]), 0) @ bands
    level = np.log(np.maximum(energy, energy.max() * _SILENCE + 1e-30))
    return np.packbits(np.diff(np.diff(level, axis=0), axis=1) > 0)


def fingerprint(clip: Clip) -> Bits:
    """No bit is set for a clip that is silent or cannot be read, and that matches nothing."""
    if clip.seconds > _EXCERPT_SECONDS:
        start = clip.offset + (clip.seconds - _EXCERPT_SECONDS) / 2
        clip = dataclasses.replace(clip, span=Span.SEGMENT, offset=start, seconds=_EXCERPT_SECONDS)
    try:
        return _bits_of(clip.load(_SAMPLE_RATE))
    except AudioError:  # whatever trains on the clip or scores it reports that
        return np.zeros(FINGERPRINT_BYTES, np.uint8)


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """The length and the fingerprint of each of some clips."""

    seconds: npt.NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    bits: Bits = field(default_factory=lambda: np.zeros((0, FINGERPRINT_BYTES), np.uint8))

    def __len__(self) -> int:
        return len(self.seconds)

    def __add__(self, other: Fingerprints) -> Fingerprints:
        return Fingerprints(np.concatenate([self.seconds, other.seconds]), np.concatenate([self.bits, other.bits]))

    def select(self, rows: Mask | slice) -> Fingerprints:
        return Fingerprints(self.seconds[rows], self.bits[rows])

    def found_in(self, known: Fingerprints) -> Mask:
        """Which of these clips are the same audio as one of `known`."""
        found = np.zeros(len(self), bool)
        for row, (seconds, bits) in enumerate(zip(self.seconds, self.bits, strict=True)):
            others = known.bits[np.abs(known.seconds - seconds) <= LENGTH_TOLERANCE_SECONDS]
            differing, either = _BITS_SET[others ^ bits].sum(axis=1), _BITS_SET[others | bits].sum(axis=1)
            found[row] = np.any(differing < _MAX_DISTANCE * either)
        return found


class Fingerprinter:
    """Fingerprints clips, and decodes each stretch of audio once, however many links lead to it."""

    def __init__(self) -> None:
        self._known: dict[int, bytes] = {}

    def _bytes_of(self, clip: Clip) -> bytes:
        file: object = clip.source.path
        with suppress(OSError, ValueError):
            status = Path(clip.source.path).stat()
            file = (status.st_dev, status.st_ino or file)
        key = hash((file, clip.source.start_byte, clip.offset, clip.seconds, clip.channel))
        if key not in self._known:
            self._known[key] = fingerprint(clip).tobytes()
        return self._known[key]

    def __call__(self, clips: Iterable[Clip]) -> Fingerprints:
        seconds, bits = [], bytearray()
        for clip in clips:
            seconds.append(clip.seconds)
            bits += self._bytes_of(clip)
        return Fingerprints(np.array(seconds, np.float32), np.frombuffer(bits, np.uint8).reshape(-1, FINGERPRINT_BYTES))


# Copies in a corpus.

MAX_CLIPS_DECODED = 5000
"""In a larger corpus, a clip is decoded only if its transcript (or, without one, its name) suggests a copy."""


def base_name(clip_id: str) -> str:
    """An id without the folder and the number that tell it from another of the same name."""
    return clip_id.rpartition("/")[2].partition("#")[0]


def _label_hashes(corpus: Corpus) -> npt.NDArray[np.int64]:
    labels = corpus.texts if corpus.has_text.all() else map(base_name, corpus.ids)
    return np.fromiter((hash((label or "").lower().strip(".?!")) for label in labels), np.int64, len(corpus))


class CopyFinder:
    def __init__(self, corpus: Corpus, fingerprinter: Fingerprinter | None = None) -> None:
        self.corpus = corpus
        self._fingerprinter = fingerprinter or Fingerprinter()

    @cached_property
    def _labels(self) -> npt.NDArray[np.int64]:
        return _label_hashes(self.corpus)

    def fingerprints(self, rows: Iterable[int]) -> Fingerprints:
        return self._fingerprinter(map(self.corpus.__getitem__, rows))

    def _of_like_length(self, seconds: npt.ArrayLike, rows: Rows) -> Rows:
        wanted, lengths = np.sort(seconds), self.corpus.seconds[rows]
        first = np.searchsorted(wanted, lengths - LENGTH_TOLERANCE_SECONDS)
        last = np.searchsorted(wanted, lengths + LENGTH_TOLERANCE_SECONDS, side="right")
        return rows[first < last]

    def _confirmed(self, candidates: Rows, wanted: Fingerprints) -> Rows:
        return candidates[self.fingerprints(candidates.tolist()).found_in(wanted)]

    def copies_of(self, other: Corpus) -> Rows:
        """The rows that are the same audio as a clip of `other`."""
        rows = np.arange(len(self.corpus))
        if len(self.corpus) > MAX_CLIPS_DECODED:
            rows = rows[np.isin(self._labels, _label_hashes(other))]
        candidates = self._of_like_length(other.seconds, rows)
        return self._confirmed(candidates, self._fingerprinter(other)) if len(candidates) else candidates

    def rows_among(self, known: Fingerprints) -> Rows:
        """The rows that are one of the `known` clips. Every clip of a like length is decoded."""
        return self._confirmed(self._of_like_length(known.seconds, np.arange(len(self.corpus))), known)


def copied_from(corpus: Corpus, other: Corpus) -> Mask:
    """Which clips of `corpus` are the same audio as one of `other`."""
    copied = np.zeros(len(corpus), bool)
    copied[CopyFinder(corpus).copies_of(other)] = True
    return copied


# What a model has been trained on, which is kept in its folder.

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
    """The history file in a model, run or exported folder, or beside one of a model's files."""
    path = Path(model)
    folders = [path.parent] if path.is_file() else [path, path / "model", path / "run" / "model"]
    return next((folder / HISTORY_FILE for folder in folders if (folder / HISTORY_FILE).is_file()), None)


def read_history(model: str | os.PathLike[str] | None) -> ClipHistory:
    """The history is empty for a model that sayhear has not trained."""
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


# Noticing that a corpus's audio has changed under the same names.

_MAX_CLIPS_READ, _SAMPLED_CLIPS = 20_000, 1000
_BLOCK_BYTES, _MAX_BLOCKS = 1 << 16, 64


def _file_checksum(source: AudioSource) -> int:
    """The checksum of a whole file of up to 4 MB, or of blocks that are spread over a larger one."""
    try:
        with source.open() as file:
            checksum, stride = file.size_bytes % 2**32, max(_BLOCK_BYTES, file.size_bytes // _MAX_BLOCKS)
            for position in range(0, file.size_bytes, stride):
                checksum = zlib.crc32(file.peek(position, _BLOCK_BYTES), checksum)
    except AudioError:  # loading the clip reports that
        return 0
    return checksum


def audio_checksum(corpus: Corpus) -> str:
    """A hash of the clips' files, or of an even sample of them in a large corpus. Names and times play no part."""
    count = len(corpus) if len(corpus) <= _MAX_CLIPS_READ else _SAMPLED_CLIPS
    rows = np.linspace(0, len(corpus), count, endpoint=False).astype(int)
    sources = dict.fromkeys(corpus[row].source for row in rows.tolist())
    return hashlib.sha256(np.array(list(map(_file_checksum, sources)), "<u4").tobytes()).hexdigest()
