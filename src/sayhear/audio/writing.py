"""Encoding samples, as a file for people or without loss for an archive."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import numpy.typing as npt
import soundfile

from sayhear.audio.source import Samples
from sayhear.base import files
from sayhear.base.errors import SayhearError

_Append = Callable[[np.ndarray], None]
_ENCODINGS = {
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
    ".ogg": ("OGG", "VORBIS"),
    ".opus": ("OGG", "OPUS"),
}
# libsndfile's Vorbis encoder takes a whole write onto the stack.
_WRITE_SAMPLES = 1 << 16
_LARGEST_WAV_BYTES = 2**32 - 1024


def as_int16(samples: Samples) -> npt.NDArray[np.int16]:
    """Samples beyond full scale are clipped."""
    scaled = np.rint(np.clip(np.asarray(samples, np.float32), -1, 1) * 32768)
    return np.minimum(scaled, 32767).astype(np.int16)


def _append(file: soundfile.SoundFile, samples: np.ndarray) -> None:
    for start in range(0, len(samples), _WRITE_SAMPLES):
        file.write(samples[start : start + _WRITE_SAMPLES])


def _encode(samples: np.ndarray, rate: int, container: str, encoding: str) -> bytes:
    content = io.BytesIO()
    channels = 1 if samples.ndim == 1 else samples.shape[1]
    with soundfile.SoundFile(content, "w", rate, channels, encoding, format=container) as file:
        _append(file, samples)
    return content.getvalue()


class _CheckedFile:
    """A file for libsndfile, which passes over the failure of the writes that it makes while closing."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._errors: list[OSError] = []
        self.seek, self.tell, self.read = file.seek, file.tell, file.read

    def write(self, data: bytes) -> int:
        """An exception cannot pass through the library, so it is kept for `check`."""
        try:
            written = 0
            while written < len(data):
                written += self._file.write(data[written:])
        except OSError as error:
            self._errors.append(error)
        return len(data)

    def check(self) -> None:
        if self._errors:
            raise self._errors[0]


@contextmanager
def _encoder(path: Path, rate: int, channels: int, kind: tuple[str, str], comment: str) -> Iterator[_Append]:
    container, encoding = kind
    # The library calls back into Python, where the main thread would lose a Ctrl-C along with the bytes at hand.
    with path.open("w+b", buffering=0) as raw, ThreadPoolExecutor(1) as thread:
        output = _CheckedFile(raw)
        file = thread.submit(soundfile.SoundFile, output, "w", rate, channels, encoding, format=container).result()

        def append(samples: np.ndarray) -> None:
            thread.submit(_append, file, samples).result()
            output.check()

        try:
            if comment and container != "WAV":
                file.comment = comment
            yield append
            if comment and container == "WAV":  # after the samples, as simple readers expect a header of 44 bytes
                file.comment = comment
        finally:
            thread.submit(file.close).result()
        output.check()


@contextmanager
def audio_writer(
    path: Path, rate: int, channels: int = 1, *, marked: bool = False
) -> Iterator[Callable[[Samples], None]]:
    """Yield a function that appends samples. The file appears, whole, once the block ends well.

    A later command takes a `marked` file for sayhear's own output, which it may replace.
    """
    if path.suffix.lower() not in _ENCODINGS:
        raise SayhearError(f"{path}: cannot write this format; end the name with {', '.join(_ENCODINGS)}")
    container, encoding = kind = _ENCODINGS[path.suffix.lower()]
    frames = 0

    def write(samples: Samples) -> None:
        nonlocal frames
        frames += len(samples)
        if not np.isfinite(samples).all():
            raise SayhearError(f"{path}: not written, because the samples hold NaN or infinite values")
        if container == "WAV" and 2 * channels * frames > _LARGEST_WAV_BYTES:
            raise SayhearError(f"{path}: a WAV file cannot hold over 4 GB; write a .flac instead")
        append(as_int16(samples) if encoding == "PCM_16" else np.clip(np.asarray(samples, np.float32), -1, 1))

    try:
        _encode(np.zeros((0, channels), np.int16), rate, container, encoding)
    except soundfile.SoundFileError:
        raise SayhearError(f"{path}: this format cannot hold {rate} Hz; write a .wav instead") from None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            files.output_file(path, force=True) if marked else files.replacing(path) as partial,
            _encoder(partial, rate, channels, kind, files.BLANK_MARK if marked else "") as append,
        ):
            yield write
    except (OSError, soundfile.SoundFileError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise SayhearError(f"{path}: cannot be written ({why}); choose another place") from None


def write_audio(path: str | Path, samples: Samples, rate: int, *, marked: bool = False) -> None:
    """Write in the format that the extension names. Samples beyond full scale are clipped."""
    with audio_writer(Path(path), rate, 1 if samples.ndim == 1 else samples.shape[1], marked=marked) as write:
        write(samples)


def lossless_bytes(samples: Samples, rate: int) -> tuple[bytes, str]:
    """A file that decodes to exactly these (samples, channels), and its extension."""
    if samples.shape[1] <= 8 and rate <= 65535 and samples.min() >= -1 and samples.max() < 1:
        for bits in (16, 24):
            scaled = samples * np.float32(1 << bits - 1)
            if np.array_equal(scaled, np.rint(scaled)):
                return _encode(scaled.astype(np.int32) << 32 - bits, rate, "FLAC", f"PCM_{bits}"), ".flac"
    content = bytearray(_encode(samples, rate, "WAV", "FLOAT"))
    # libsndfile stamps the PEAK chunk with the time; equal samples should give equal bytes.
    if 0 <= (peak := content.find(b"PEAK")) < content.find(b"data"):
        content[peak + 12 : peak + 16] = bytes(4)
    return bytes(content), ".wav"
