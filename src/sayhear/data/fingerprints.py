"""Knowing a clip by its sound, whatever its name, format, level or sample rate, and whatever silence surrounds it.

A fingerprint holds two patterns of 256 bits, one over the whole clip and one over its loud part. Following Haitsma and
Kalker (2002), the sound is cut into 17 spans of time and 17 bands, and each bit says whether the step in energy from
one band to the next grows from one span to the next. Speech cannot be recovered from it. Segments of one recording are
also compared by their times.
"""

from __future__ import annotations

import dataclasses
import hashlib
import os
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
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

RECORD = np.dtype(
    [
        ("recording", "<u8"),  # a checksum of the clip's file and channel
        ("start", "<f4"),  # in that file, in seconds
        ("end", "<f4"),
        ("spread", "<f4"),  # the standard deviation of the loudness over time, in frames
        ("clip_bits", "u1", 32),  # over the whole clip, which best survives compression
        ("speech_bits", "u1", 32),  # around the centre of the loudness, which survives added or trimmed silence
    ]
)

_SAMPLE_RATE, _WINDOW_SAMPLES, _HOP_SAMPLES = 8000, 256, 128
_SPANS = _BANDS = 17
_BAND_EDGES = np.rint(np.geomspace(300, 3400, _BANDS + 1) * _WINDOW_SAMPLES / _SAMPLE_RATE).astype(int)
_WINDOW = np.hanning(_WINDOW_SAMPLES).astype(np.float32)
_EXCERPT_SECONDS = 15.0  # from the start of a longer clip
_SPREADS_COVERED = 1.7  # on each side of the centre of the loudness
_BACKGROUND = 0.2  # of the highest loudness, which is 28 dB below it
_SILENCE = 1e-8  # of the highest energy
_SPREAD_TOLERANCE, _LENGTH_TOLERANCE_SECONDS = 0.05, 0.12
_MAX_DISTANCE = 0.3  # the share of set bits that differ; unrelated clips are near 0.67
_BITS_SET = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(axis=1).astype(np.uint8)


def _bits(bands: npt.NDArray[np.float64], first_frame: float, last_frame: float) -> Bits:
    """The spans are triangular and overlap, so that a small shift in time changes them little."""
    position = (np.arange(len(bands)) - first_frame) / (last_frame - first_frame) * (_SPANS + 1) - 1
    energy = np.maximum(1 - np.abs(position - np.arange(_SPANS)[:, None]), 0) @ bands
    level = np.log(np.maximum(energy, energy.max() * _SILENCE + 1e-30))
    return np.packbits(np.diff(np.diff(level, axis=0), axis=1) > 0)


def fingerprint(samples: Samples) -> tuple[float, Bits, Bits]:
    """The `spread`, `clip_bits` and `speech_bits` of 8 kHz audio. Silence has no bit set, and so matches nothing."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, _WINDOW_SAMPLES), _WINDOW_SAMPLES)[::_HOP_SAMPLES]
    power = np.abs(np.fft.rfft(frames * _WINDOW)[:, : _BAND_EDGES[-1]]).astype(np.float64) ** 2
    bands = np.add.reduceat(power, _BAND_EDGES[:-1], axis=1)
    loudness = bands.sum(axis=1) ** 0.25
    weights, times = np.maximum(loudness - _BACKGROUND * loudness.max(), 1e-30), np.arange(len(bands))
    centre = np.average(times, weights=weights)
    spread = float(np.sqrt(np.average((times - centre) ** 2, weights=weights)))
    reach = max(_SPREADS_COVERED * spread, _SPANS / 2)
    end = max(len(samples), 1) / _HOP_SAMPLES + 1
    return spread, _bits(bands, 1, end), _bits(bands, centre - reach, centre + reach)


def _sound_alike(bits: Bits, others: Bits) -> Mask:
    differing, either = _BITS_SET[others ^ bits].sum(axis=1), _BITS_SET[others | bits].sum(axis=1)
    alike: Mask = differing < _MAX_DISTANCE * either
    return alike


def _same_audio(clip: np.void, others: npt.NDArray[np.void]) -> Mask:
    """Which of `others` sound like `clip`, or share over half of the shorter one's time in the same recording."""
    length, lengths = clip["end"] - clip["start"], others["end"] - others["start"]
    overlap = np.minimum(others["end"], clip["end"]) - np.maximum(others["start"], clip["start"])
    same: Mask = (others["recording"] == clip["recording"]) & (overlap > np.minimum(lengths, length) / 2)
    like_length = np.abs(lengths - length) <= _LENGTH_TOLERANCE_SECONDS
    same[like_length] |= _sound_alike(clip["clip_bits"], others["clip_bits"][like_length])
    like_spread = np.abs(others["spread"] - clip["spread"]) <= _SPREAD_TOLERANCE * clip["spread"]
    same[like_spread] |= _sound_alike(clip["speech_bits"], others["speech_bits"][like_spread])
    return same


@dataclass(frozen=True, eq=False)
class Fingerprints:
    records: npt.NDArray[np.void] = field(default_factory=lambda: np.zeros(0, RECORD))

    def __len__(self) -> int:
        return len(self.records)

    def __add__(self, other: Fingerprints) -> Fingerprints:
        return Fingerprints(np.concatenate([self.records, other.records]))

    def found_in(self, known: Fingerprints) -> Mask:
        """Which of these clips are the same audio as one of `known`."""
        if len(self) < len(known):
            return np.array([_same_audio(clip, known.records).any() for clip in self.records], bool)
        found = np.zeros(len(self), bool)
        for clip in known.records:
            found |= _same_audio(clip, self.records)
        return found


class Fingerprinter:
    """Fingerprints clips, and decodes each stretch of audio once, however many links lead to it."""

    def __init__(self) -> None:
        self._known: dict[int, bytes] = {}
        self._checksum: Callable[[AudioSource], int] = lru_cache(4096)(_file_checksum)

    def _measure(self, clip: Clip) -> bytes:
        start, end = clip.offset, clip.offset + clip.seconds
        if clip.seconds > _EXCERPT_SECONDS:
            clip = dataclasses.replace(clip, span=Span.SEGMENT, seconds=_EXCERPT_SECONDS)
        try:
            sound = fingerprint(clip.load(_SAMPLE_RATE))
        except AudioError:  # whatever trains on the clip or scores it reports that
            return bytes(RECORD.itemsize)
        recording = self._checksum(clip.source) ^ (0 if clip.channel is None else clip.channel + 1)
        return np.array((recording, start, end, *sound), RECORD).tobytes()

    def _record(self, clip: Clip) -> bytes:
        file: object = clip.source.path
        with suppress(OSError, ValueError):
            status = Path(clip.source.path).stat()
            file = (status.st_dev, status.st_ino or file)
        key = hash((file, clip.source.start_byte, clip.offset, clip.seconds, clip.channel))
        if key not in self._known:
            self._known[key] = self._measure(clip)
        return self._known[key]

    def __call__(self, clips: Iterable[Clip]) -> Fingerprints:
        return Fingerprints(np.frombuffer(b"".join(map(self._record, clips)), RECORD))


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

    @cached_property
    def _all(self) -> Fingerprints:
        return self._fingerprinter(self.corpus)

    def copies_of(self, other: Corpus) -> Rows:
        """The rows that are the same audio as a clip of `other`."""
        if len(self.corpus) <= MAX_CLIPS_DECODED:
            return self.rows_among(self._fingerprinter(other))
        rows = np.flatnonzero(np.isin(self._labels, _label_hashes(other)))
        return rows[self.fingerprints(rows.tolist()).found_in(self._fingerprinter(other))] if len(rows) else rows

    def rows_among(self, known: Fingerprints) -> Rows:
        """The rows that are one of the `known` clips. Every clip is decoded."""
        return np.flatnonzero(self._all.found_in(known)) if len(known) else np.zeros(0, np.int64)


def copied_from(corpus: Corpus, other: Corpus, fingerprinter: Fingerprinter | None = None) -> Mask:
    """Which clips of `corpus` are the same audio as one of `other`."""
    copied = np.zeros(len(corpus), bool)
    copied[CopyFinder(corpus, fingerprinter).copies_of(other)] = True
    return copied


# What a model has been trained on, which is kept in its folder.

HISTORY_FILE = "clips.fingerprints"


@dataclass(frozen=True)
class ClipHistory:
    """The clips of a model's run, and of the runs that it was fine-tuned from."""

    trained: Fingerprints = field(default_factory=Fingerprints)
    held_out: Fingerprints = field(default_factory=Fingerprints)

    def trained_on(self, corpus: Corpus, fingerprinter: Fingerprinter | None = None) -> Mask:
        trained = np.zeros(len(corpus), bool)
        trained[CopyFinder(corpus, fingerprinter).rows_among(self.trained)] = True
        return trained

    def save(self, folder: Path) -> None:
        arrays = {"trained": self.trained.records.view(np.uint8), "held_out": self.held_out.records.view(np.uint8)}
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
        trained, held_out = (Fingerprints(arrays[name].view(RECORD)) for name in ("trained", "held_out"))
    except (safetensors.SafetensorError, KeyError, ValueError):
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
            checksum, stride = 0, max(_BLOCK_BYTES, file.size_bytes // _MAX_BLOCKS)
            for position in range(0, file.size_bytes, stride):
                checksum = zlib.crc32(file.peek(position, _BLOCK_BYTES), checksum)
    except AudioError:  # loading the clip reports that
        return 0
    return file.size_bytes % 2**32 << 32 | checksum


def audio_checksum(corpus: Corpus) -> str:
    """A hash of the clips' files, or of an even sample of them in a large corpus. Names and times play no part."""
    count = len(corpus) if len(corpus) <= _MAX_CLIPS_READ else _SAMPLED_CLIPS
    rows = np.linspace(0, len(corpus), count, endpoint=False).astype(int)
    sources = dict.fromkeys(corpus[row].source for row in rows.tolist())
    return hashlib.sha256(np.array(list(map(_file_checksum, sources)), "<u8").tobytes()).hexdigest()
