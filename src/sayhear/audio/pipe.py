"""WAV or raw samples from a pipe, handed on as soon as they come."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import soundfile

from sayhear.audio.headers import coded_frame
from sayhear.audio.reading import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from sayhear.audio.source import AudioError, Samples

# libsndfile's name for each encoding, and its bytes.
ENCODINGS = {"s16": ("PCM_16", 2), "s24": ("PCM_24", 3), "s32": ("PCM_32", 4), "u8": ("PCM_U8", 1)}
ENCODINGS |= {"f32": ("FLOAT", 4), "f64": ("DOUBLE", 8), "alaw": ("ALAW", 1), "mulaw": ("ULAW", 1)}
_IN_WAV = {(1, 8): "u8", (1, 16): "s16", (1, 24): "s24", (1, 32): "s32", (3, 32): "f32", (3, 64): "f64"}
_IN_WAV |= {(6, 8): "alaw", (7, 8): "mulaw"}
_EXTENSIBLE, _UNKNOWN_SIZE, _MOST_HEADER_BYTES, _MOST_CHANNELS, _BLOCK_BYTES = 0xFFFE, 0x7FFF0000, 1 << 24, 256, 1 << 16
_OTHER_FORMATS = (
    b"fLaC",
    b"OggS",
    b"ID3",
    b"NIST",
    b"FORM",
    b"RIFX",
    b".snd",
    b"caff",
    b"\x1aE\xdf\xa3",
    b"\x1f\x8b\x08",
)
_TELLING_FRAMES = 4
_CONVERT = "name the file instead, or convert it on the way: ffmpeg -i FILE -f wav - | sayhear ..."


@dataclass(frozen=True)
class RawFormat:
    """Little-endian samples without a header."""

    sample_rate: int
    channels: int = 1
    encoding: str = "s16"

    @property
    def frame_bytes(self) -> int:
        """Of one sample in every channel."""
        return ENCODINGS[self.encoding][1] * self.channels

    def decode(self, content: bytes) -> Samples:
        """As (samples, channels)."""
        layout = {"format": "RAW", "subtype": ENCODINGS[self.encoding][0], "endian": "LITTLE"}
        with soundfile.SoundFile(io.BytesIO(content), "r", self.sample_rate, self.channels, **layout) as file:
            samples: Samples = file.read(dtype="float32", always_2d=True)
        return samples


def has_header(start: bytes) -> bool:
    """Whether bytes begin as an audio file does, and not as raw samples."""
    return start.startswith((*_OTHER_FORMATS, b"RIFF", b"RF64")) or start[4:8] == b"ftyp"


class Pipe:
    def __init__(self, stream: io.BufferedIOBase, name: str, raw: RawFormat) -> None:
        """`raw` holds unless the bytes begin with a WAV header."""
        self._stream, self._name, self._left = stream, name, None
        self._held, self.format = stream.read(12), raw
        self.is_wav = self._held[:4] in (b"RIFF", b"RF64") and self._held[8:] == b"WAVE"
        if self.is_wav:
            self._held, (self.format, self._left) = b"", self._header()
        elif has_header(self._held) or self._is_coded():
            raise AudioError(f"{name}: is neither WAV nor raw samples; {_CONVERT}")
        own = self.format
        if not MIN_SAMPLE_RATE <= own.sample_rate <= MAX_SAMPLE_RATE or not 0 < own.channels <= _MOST_CHANNELS:
            raise AudioError(f"{name}: cannot have {own.sample_rate} Hz and {own.channels} channels; correct them")

    def _is_coded(self) -> bool:
        """Whether MP3 or AAC frames follow each other from the start. Samples may look like one header by chance.

        More is waited for only while they do, so other samples are not held up.
        """
        position, kinds = 0, set()
        for _ in range(_TELLING_FRAMES):
            self._held += self._stream.read(max(position + 6 - len(self._held), 0))
            if not (frame := coded_frame(self._held[position : position + 6])):
                return False
            position += frame[0]
            kinds.add(frame[1])
        return len(kinds) == 1

    def _header(self) -> tuple[RawFormat, int | None]:
        """With the bytes of samples, unless the writer could not know them."""
        found, read = None, 0
        while len(head := self._stream.read(8)) == 8:
            name, size = struct.unpack("<4sI", head)
            if name == b"data" and found:
                return found, size if 0 < size < _UNKNOWN_SIZE else None
            if (read := read + size + 8) > _MOST_HEADER_BYTES:
                break
            content = self._stream.read(size + size % 2)
            if name == b"fmt " and len(content) >= 16:
                tag, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", content)
                tag = int.from_bytes(content[24:26], "little") if tag == _EXTENSIBLE else tag
                if (tag, bits) not in _IN_WAV:
                    raise AudioError(f"{self._name}: is a compressed WAV; {_CONVERT}")
                found = RawFormat(rate, channels, _IN_WAV[tag, bits])
        raise AudioError(f"{self._name}: its WAV header is damaged or cut short; send it again")

    def blocks(self) -> Iterator[Samples]:
        """As (samples, channels). `spare_bytes` are then those at the end that made no whole sample."""
        while True:
            if whole := len(self._held) - len(self._held) % self.format.frame_bytes:
                content, self._held = self._held[:whole], self._held[whole:]
                yield self.format.decode(content)
            if self._left == 0 or not (more := self._stream.read1(min(self._left or _BLOCK_BYTES, _BLOCK_BYTES))):
                return
            self._held, self._left = self._held + more, self._left and self._left - len(more)

    @property
    def spare_bytes(self) -> int:
        return len(self._held)
