"""The forms in which a Python caller may give audio, and how each becomes mono samples."""

from __future__ import annotations

import numbers
import os
import tempfile
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import numpy.typing as npt
import torch

from sayhear.audio import DEFAULT_SELECTION, AudioSource, Samples, Selection, open_audio
from sayhear.audio.reading import BLOCK_SAMPLES, mono_blocks, read_blocks, resampled_blocks
from sayhear.base.errors import OptionError, SayhearError


@runtime_checkable
class BinaryFile(Protocol):
    def read(self) -> bytes: ...


Array = npt.NDArray[Any] | torch.Tensor
Audio = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryFile | Array | tuple[Array, int] | Mapping[str, Any]
)

_MAX_CHANNELS = 32
_STEREO_CORRELATION = 0.5  # two rows that correlate at least this much are taken for stereo
_NO_AUDIO = "audio: the samples are empty or not finite; give real audio"
_FORMS = (
    "give a path, an audio file's bytes, a file opened with 'rb', an array of samples, a (samples, sample_rate) pair, "
    "a Hugging Face audio dict, or a list of those"
)
_DICT_FORMS = "give {'array': samples, 'sampling_rate': rate}, {'bytes': content} or {'path': file}"


class Recording(Protocol):
    """One clip of audio, whatever form it was given in. It can be read more than once."""

    @property
    def name(self) -> str | None:
        """The name of its file, if it has one."""

    def native_rate(self) -> int | None:
        """The rate at which it was recorded, or None for an array that was given without one."""

    def blocks(self, sample_rate: int) -> Generator[Samples]:
        """Mono samples at `sample_rate`, in blocks of bounded size."""


def as_recording(audio: Audio, sample_rate: int | None = None, selection: Selection = DEFAULT_SELECTION) -> Recording:
    """`sample_rate` is the rate of a bare array. Without it, the array is taken to have the rate that it is read at."""
    if isinstance(audio, str | os.PathLike):
        return _FileRecording(os.fspath(audio), selection)
    if isinstance(audio, bytes | bytearray | memoryview):
        return _FileRecording(None, selection, bytes(audio))
    if isinstance(audio, Mapping):
        return _from_dict(audio, sample_rate, selection)
    if isinstance(audio, tuple):
        if len(audio) != 2 or not isinstance(audio[1], numbers.Integral):
            raise SayhearError("audio: a tuple must be (samples, sample_rate); give several clips as a list")
        return as_recording(audio[0], int(audio[1]), selection)
    if not isinstance(audio, np.ndarray | torch.Tensor) and isinstance(audio, BinaryFile):
        name = getattr(audio, "name", None)
        return _FileRecording(name if isinstance(name, str) else None, selection, _read_file_object(audio))
    recording = _from_array(audio, sample_rate, selection)
    if selection.channel is None:
        _refuse_batch(audio, recording.samples)
    return recording


def live_chunk(audio: Array) -> Samples:
    """A stream's chunk as (samples, channels). It may be too short to tell the axes apart, so channels come second."""
    return _floats(_time_first(audio, live=True))


@dataclass(frozen=True)
class _TemporarySource(AudioSource):
    """A temporary file, which messages call by its `member` name and not by its path."""

    def __str__(self) -> str:
        return self.member


@dataclass(frozen=True)
class _FileRecording:
    name: str | None
    selection: Selection
    content: bytes | None = None  # None: the file is on disk, at `name`

    @contextmanager
    def _source(self) -> Iterator[AudioSource]:
        """The decoders read through a file descriptor, so bytes go into a temporary file."""
        if self.content is None:
            yield AudioSource(str(Path(self.name or "")))
            return
        with tempfile.TemporaryDirectory(prefix="sayhear-") as folder:
            path = Path(folder, "audio")
            path.write_bytes(self.content)
            yield _TemporarySource(str(path), member=self.name or "audio")

    def native_rate(self) -> int:
        with self._source() as source, open_audio(source, self.selection.track) as decoder:
            return decoder.sample_rate

    def blocks(self, sample_rate: int) -> Generator[Samples]:
        with self._source() as source:
            yield from read_blocks(source, sample_rate, self.selection)


@dataclass(frozen=True)
class _ArrayRecording:
    samples: npt.NDArray[Any]  # (samples, channels), in the caller's type
    rate: int | None
    channel: int | None
    name: str | None

    def native_rate(self) -> int | None:
        return self.rate

    def blocks(self, sample_rate: int) -> Generator[Samples]:
        mono = mono_blocks(_float_blocks(self.samples), self.channel, "audio")
        yield from resampled_blocks(mono, self.rate or sample_rate, sample_rate)


def _read_file_object(file: BinaryFile) -> bytes:
    """The bytes from the file's current position to its end. The file stays open."""
    text_mode = "audio: the file is open as text; open it with 'rb'"
    if hasattr(file, "encoding"):
        raise SayhearError(text_mode)
    try:
        content: object = file.read()
    except (OSError, ValueError) as error:
        raise SayhearError(
            f"audio: the file object cannot be read ({error}); give one that is open with 'rb'"
        ) from None
    if not isinstance(content, bytes | bytearray):
        raise SayhearError(f"audio: the object's read() gave {type(content).__name__}, not bytes; {_FORMS}")
    if not content:
        raise SayhearError("audio: the file object is empty or at its end; rewind it with seek(0)")
    return bytes(content)


def _from_dict(audio: Mapping[str, Any], sample_rate: int | None, selection: Selection) -> Recording:
    """A cell of a Hugging Face dataset's audio column, decoded or not."""
    path = audio.get("path")
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if audio.get("array") is not None:
        rate = audio.get("sampling_rate", sample_rate)
        if not isinstance(rate, numbers.Integral):
            raise SayhearError(f"audio: its sampling_rate is {rate!r:.40}; give the samples per second, such as 16000")
        return _from_array(audio["array"], int(rate), selection, name)
    if audio.get("bytes") is not None:
        if not isinstance(audio["bytes"], bytes | bytearray | memoryview):
            raise SayhearError(f"audio: its 'bytes' are of the type {type(audio['bytes']).__name__}; {_DICT_FORMS}")
        return _FileRecording(name, selection, bytes(audio["bytes"]))
    if name is not None:
        return _FileRecording(name, selection)
    fix = "give its 'audio' value, not the whole row" if "audio" in audio else _DICT_FORMS
    raise SayhearError(f"audio: the dict with the keys {list(audio)!r:.80} holds no audio; {fix}")


def _from_array(
    audio: Array, sample_rate: int | None, selection: Selection, name: str | None = None
) -> _ArrayRecording:
    if sample_rate is not None and sample_rate <= 0:
        raise SayhearError(f"sample_rate: {sample_rate} is no rate; give the samples per second")
    if selection.track is not None:
        raise OptionError("track", "--track", "is for a file, and this audio is an array; leave it out")
    return _ArrayRecording(_time_first(audio, live=False), sample_rate, selection.channel, name)


def _time_first(audio: Array, live: bool) -> npt.NDArray[Any]:
    """The array as (samples, channels)."""
    try:
        samples = audio.detach().cpu().numpy() if isinstance(audio, torch.Tensor) else np.asarray(audio)
    except (TypeError, ValueError) as error:
        raise SayhearError(f"audio: is not an array of samples ({error}); give a numpy array of floats") from None
    if not live and samples.ndim == 0 and samples.dtype.kind == "O":
        raise SayhearError(f"audio: is of the type {type(audio).__name__}; {_FORMS}")
    channel_axis = 1 if live or samples.ndim != 2 else int(np.argmin(samples.shape))
    well_shaped = samples.ndim == 1 or (samples.ndim == 2 and 0 < samples.shape[channel_axis] <= _MAX_CHANNELS)
    if samples.dtype.kind not in "fiu" or not well_shaped:
        others = "; for bytes, use numpy.frombuffer" if live else ", a path, or a list of those"
        raise SayhearError(
            f"audio: got {samples.dtype} values of shape {samples.shape}; give a numpy array of "
            f"(samples,) or (samples, channels){others}"
        )
    if samples.size == 0 and not live:
        raise SayhearError(_NO_AUDIO)
    if samples.ndim == 1:
        return samples[:, None]
    return samples if channel_axis else samples.T


def _is_stereo(samples: npt.NDArray[Any]) -> bool:
    """Whether (samples, channels) has two channels of much the same sound."""
    if samples.shape[1] != 2:
        return False
    products, sums = np.zeros((2, 2)), np.zeros(2)
    for block in _float_blocks(samples):
        exact = block.astype(np.float64)
        products += exact.T @ exact
        sums += exact.sum(axis=0)
    covariance = products - np.outer(sums, sums) / len(samples)
    return bool(covariance[0, 1] ** 2 >= _STEREO_CORRELATION**2 * covariance[0, 0] * covariance[1, 1])


def _refuse_batch(audio: Array, samples: npt.NDArray[Any]) -> None:
    """Only NumPy's (samples, channels) is sure to be one recording. Any other 2-D array may be a batch of clips."""
    shape = tuple(np.shape(audio))
    time_first = shape[0] == len(samples)
    if samples.shape[1] == 1 or (time_first and not isinstance(audio, torch.Tensor)) or _is_stereo(samples):
        return
    rows = "audio.T" if time_first else "audio"
    time_first_array = "numpy.asarray(audio)" if time_first else "numpy.asarray(audio).T"
    raise SayhearError(
        f"audio: the shape {shape} may be {samples.shape[1]} clips or {samples.shape[1]} channels; give clips as "
        f"list({rows}), and for channels choose one with channel=, or give {time_first_array} to mix them"
    )


def _float_blocks(samples: npt.NDArray[Any]) -> Generator[Samples]:
    for start in range(0, len(samples), BLOCK_SAMPLES):
        yield _floats(samples[start : start + BLOCK_SAMPLES])


def _floats(samples: npt.NDArray[Any]) -> Samples:
    if not np.isfinite(samples).all():
        raise SayhearError(_NO_AUDIO)
    if samples.dtype.kind != "f":
        if samples.dtype.itemsize > 4:
            raise SayhearError(
                f"audio: got {samples.dtype} values, as Python's ints become, whose full scale is unknown; give them "
                "the recording's own type, as in numpy.asarray(samples, numpy.int16), or give floats in [-1, 1]"
            )
        half_range = 2.0 ** (8 * samples.dtype.itemsize - 1)
        offset = 1 if samples.dtype.kind == "u" else 0
        samples = samples / half_range - offset
    return np.ascontiguousarray(samples, np.float32)
