"""WAV or raw samples from a pipe, handed on as soon as they come."""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import soundfile

from sayhear.audio.containers import is_cut_short, is_placeholder, mp3_frame
from sayhear.audio.source import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, AudioError, Samples

# libsndfile's name for each encoding, and its bytes.
ENCODINGS = {"s16": ("PCM_16", 2), "s24": ("PCM_24", 3), "s32": ("PCM_32", 4), "u8": ("PCM_U8", 1)}
ENCODINGS |= {"f32": ("FLOAT", 4), "f64": ("DOUBLE", 8), "alaw": ("ALAW", 1), "mulaw": ("ULAW", 1)}
_IN_WAV = {(1, 8): "u8", (1, 16): "s16", (1, 24): "s24", (1, 32): "s32", (3, 32): "f32", (3, 64): "f64"}
_IN_WAV |= {(6, 8): "alaw", (7, 8): "mulaw"}
_EXTENSIBLE = 0xFFFE
_MOST_HEADER_BYTES = 1 << 24
_MOST_CHANNELS = 256
_BLOCK_BYTES = 1 << 16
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
    b"#!AMR",
    b"FLV\x01",
    b"0&\xb2u\x8ef",  # ASF
    b"G@\x11\x10\0",  # MPEG-TS, with either table first
    b"G@\0\x10\0",
)
_SYNC = re.compile(rb"\xff[\xe2\xe3\xf0-\xf3\xf8-\xfb]")
_TELLING_FRAMES = 4
_SEARCHED_BYTES = 1 << 14  # holds that many frames of the largest size, after a broken one
_CONVERT = "name the file instead, or convert it on the way: ffmpeg -i FILE -f wav - | sayhear ..."


@dataclass(frozen=True)
class RawFormat:
    """Little-endian samples without a header."""

    sample_rate: int
    channels: int = 1
    encoding: str = "s16"

    @property
    def frame_bytes(self) -> int:
        """The size of one sample in every channel."""
        return ENCODINGS[self.encoding][1] * self.channels

    def decode(self, content: bytes) -> Samples:
        """As (samples, channels)."""
        layout = {"format": "RAW", "subtype": ENCODINGS[self.encoding][0], "endian": "LITTLE"}
        with soundfile.SoundFile(io.BytesIO(content), "r", self.sample_rate, self.channels, **layout) as file:
            samples: Samples = file.read(dtype="float32", always_2d=True)
        return samples


def _coded_frame(head: bytes) -> tuple[int, object] | None:
    """The bytes of the MP3 or ADTS AAC frame that six bytes start, and the fields that a stream's frames share."""
    if frame := mp3_frame(head):
        return frame.size_bytes, frame.format
    if len(head) < 6 or head[0] != 0xFF or head[1] & 0xF6 != 0xF0 or head[2] >> 2 & 15 > 12:
        return None
    size = int.from_bytes(head[3:6], "big") >> 5 & 0x1FFF
    return (size, (head[1], head[2])) if size > 7 else None


def _frames_follow(content: bytes, position: int) -> bool:
    """Whether several frames of one format lie end to end. Samples may look like one header by chance."""
    formats = set()
    for _ in range(_TELLING_FRAMES):
        if not (frame := _coded_frame(content[position : position + 6])):
            return False
        position += frame[0]
        formats.add(frame[1])
    return len(formats) == 1


def _holds_coded_frames(start: bytes) -> bool:
    """Whether bytes are MP3 or AAC. A broadcast is joined anywhere, so they may begin inside a frame."""
    return any(_frames_follow(start, sync.start()) for sync in _SYNC.finditer(start[:_SEARCHED_BYTES]))


def has_header(start: bytes) -> bool:
    """Whether bytes begin as an audio file does, and not as raw samples."""
    return start.startswith((*_OTHER_FORMATS, b"RIFF", b"RF64")) or start[4:8] == b"ftyp" or _holds_coded_frames(start)


class Pipe:
    def __init__(self, stream: io.BufferedIOBase, name: str, raw: RawFormat) -> None:
        """`raw` holds unless the bytes begin with a WAV header."""
        self._stream, self._name, self.format = stream, name, raw
        self._left: int | None = None  # the bytes of samples still to come, if the header states them
        self._held = stream.read(12)  # read, and not yet decoded
        self.is_wav = self._held[:4] in (b"RIFF", b"RF64") and self._held[8:] == b"WAVE"
        if self.is_wav:
            self._held = b""
            self.format, self._left = self._header()
        elif has_header(self._held):
            raise self._not_samples()
        rate, channels = self.format.sample_rate, self.format.channels
        if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE or not 0 < channels <= _MOST_CHANNELS:
            raise AudioError(f"{name}: cannot have {rate} Hz and {channels} channels; correct them")

    def _not_samples(self) -> AudioError:
        return AudioError(f"{self._name}: is neither WAV nor raw samples; {_CONVERT}")

    def _header(self) -> tuple[RawFormat, int | None]:
        """Read a WAV header: the format, and the bytes of samples unless the writer could not know them."""
        found, read = None, 0
        while len(head := self._stream.read(8)) == 8:
            name, size = struct.unpack("<4sI", head)
            if name == b"data" and found:
                return found, None if is_placeholder(size) else size
            read += size + 8
            if read > _MOST_HEADER_BYTES:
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
        """As (samples, channels)."""
        start = self._held
        while self._left != 0 and (more := self._stream.read1(min(self._left or _BLOCK_BYTES, _BLOCK_BYTES))):
            # Samples are not held up until enough have come to tell them from frames.
            if not self.is_wav and len(start) < _SEARCHED_BYTES:
                start += more
                if _holds_coded_frames(start):
                    raise self._not_samples()
            self._held += more
            if self._left is not None:
                self._left -= len(more)
            yield from self._whole_samples()
        yield from self._whole_samples()

    def _whole_samples(self) -> Iterator[Samples]:
        if whole := len(self._held) - len(self._held) % self.format.frame_bytes:
            content, self._held = self._held[:whole], self._held[whole:]
            yield self.format.decode(content)

    def require_whole(self) -> None:
        """Refuse a stream that was cut short. Call this once the blocks have ended."""
        if self._left and is_cut_short(self._left, 0):
            seconds = self._left / self.format.frame_bytes / self.format.sample_rate
            raise AudioError(f"{self._name}: is cut short, {seconds:.2f} s before its header's end; send it again")
        if self._held and not self.is_wav:  # a WAV may end in a byte of padding
            raise AudioError(f"{self._name}: ends inside a sample; check --encoding and --channels")
