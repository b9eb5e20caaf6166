"""Decoding with libsndfile: WAV, FLAC, MP3, Ogg Vorbis, Opus, SPHERE, AIFF and more."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import soundfile

from sayhear.audio.mp3 import MOST_DELAY_SAMPLES, id3_bytes, mp3_parts
from sayhear.audio.source import AudioError, AudioSource, DamagedAudio, Samples, Window
from sayhear.audio.wav import is_cut_short

_BLOCK_VALUES = 1 << 20
_UNKNOWN_LENGTH = 1 << 62
_SUFFIXES = {"WAV": ".wav", "WAVEX": ".wav", "FLAC": ".flac", "MP3": ".mp3", "OGG": ".ogg"}
_CONTAINERS = (b"RIFF", b"RF64", b"fLaC", b"OggS", b"NIST", b"FORM")
# libsndfile shortens these formats to the bytes that are there, and says so only in its log.
_LOGS_ITS_SIZE = ("AIFF", "AU", "W64", "RF64")
_WRONG_SIZE = re.compile(r"(?:SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)")
# The formats that state their samples, and how many fewer a whole file may decode to.
_SLACK_SAMPLES = {"FLAC": 0, "MP3": MOST_DELAY_SAMPLES, "OGG": MOST_DELAY_SAMPLES}
_SPHERE_HEADER_BYTES = 1024
_FLAC_READ_AHEAD_BYTES = 1 << 14
_FLAC_START = b"fLaC\0\0\0\x22"


class _Hush:
    """Points C's `stderr` at the null device while any thread is inside the MP3 decoder.

    That decoder prints notes that name no file. Python writes to the descriptor, so its output is untouched.
    Only glibc documents `stderr` as assignable; elsewhere the notes show.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @functools.cached_property
    def _streams(self) -> tuple[ctypes.c_void_p, int | None, int] | None:
        libc = ctypes.CDLL(None) if sys.platform == "linux" else None
        if libc is None or not hasattr(libc, "gnu_get_libc_version"):
            return None
        libc.fopen.restype = ctypes.c_void_p
        variable, null = ctypes.c_void_p.in_dll(libc, "stderr"), libc.fopen(os.devnull.encode(), b"we")
        return (variable, variable.value, null) if null else None

    def _count(self, change: int) -> None:
        with self._lock:
            self._users += change
            if self._streams:
                variable, usual, null = self._streams
                variable.value = null if self._users else usual

    @contextmanager
    def __call__(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)


_hush = _Hush()


class _Sequential(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Stops soundfile from seeking after every read, which resets the MP3 decoder's state."""
        return False


@functools.lru_cache(256)
def _require_unbroken_mp3(source: AudioSource, modified_ns: int) -> None:
    """A seek counts frames, so it would land too late after a hole."""
    with source.open() as window:
        mp3_parts(source, window)


class SndfileDecoder:
    tracks: Sequence[str] = ("",)
    track = 0

    def __init__(self, source: AudioSource, window: Window) -> None:
        """Raises `soundfile.SoundFileError` for content that libsndfile does not know."""
        self._source, self._window = source, window
        magic = window.peek(0, 4)
        self._quiet = nullcontext if magic in _CONTAINERS else _hush
        self._sphere_header = window.peek(0, _SPHERE_HEADER_BYTES) if magic == b"NIST" else b""
        # Through a descriptor libsndfile reads without calling back into Python.
        is_plain_file = source.size_bytes is None and not window.is_part and not window.corrections
        window.seek(0)
        with self._quiet():
            self._file = _Sequential(window.descriptor() if is_plain_file and magic in _CONTAINERS else window)
        self._format: str = self._file.format
        self.suffix = None if window.corrections else _SUFFIXES.get(self._format)
        self.sample_rate: int = self._file.samplerate
        self.channels: int = self._file.channels
        self.samples: int | None = self._file.frames
        if self._file.frames >= _UNKNOWN_LENGTH:
            self.samples = self.suffix = None
        if (sizes := self._stated_and_present_bytes()) and is_cut_short(*sizes):
            self.close()
            raise DamagedAudio(source, f"its header states {sizes[0]:,} bytes, and {sizes[1]:,} are there")

    def _stated_and_present_bytes(self) -> tuple[int, int] | None:
        if self._format in _LOGS_ITS_SIZE and (found := _WRONG_SIZE.search(self._file.extra_info)):
            return int(found[1]), int(found[2])
        if count := re.search(rb"sample_count -i (\d+)", self._sphere_header):
            present = self._window.size_bytes - _SPHERE_HEADER_BYTES
            # Some writers count the samples of all channels together.
            if self._file.frames and int(count[1]) != self._file.frames * self.channels:
                return present * int(count[1]) // self._file.frames, present
        return None

    def _read(self, samples: int) -> Samples:
        with self._quiet():
            block: Samples = self._file.read(samples, dtype="float32", always_2d=True)
        return block

    def _go_to(self, sample: int) -> int:
        """Seek where the format allows it, and return the position reached."""
        if not sample or self.samples is None or not soundfile.SoundFile.seekable(self._file):
            return 0
        target = sample
        if self._format == "MP3":
            _require_unbroken_mp3(self._source, self._window.modified_ns)
            # An MP3 frame borrows bits from earlier ones, so decoding starts a second early.
            target = max(0, sample - self.sample_rate)
        with self._quiet():
            return int(self._file.seek(target))

    def _require_stated_length(self, decoded: int) -> None:
        slack = _SLACK_SAMPLES.get(self._format)
        if slack is not None and self.samples is not None and decoded + slack < self.samples:
            stated, found = self.samples / self.sample_rate, decoded / self.sample_rate
            raise DamagedAudio(self._source, f"it states {stated:.2f} s, and {found:.2f} s can be decoded")

    def _require_single_flac(self) -> None:
        """The decoder stops at the length that the first of several joined files states."""
        own_start = id3_bytes(self._window.peek(0, 10))
        unread = max(self._window.last_read_end - _FLAC_READ_AHEAD_BYTES, own_start + 1)
        if self._window.find(_FLAC_START, unread) is not None:
            raise AudioError(
                f"{self._source}: is several FLAC files copied end to end, which FLAC does not allow; "
                "join them with: sox FIRST SECOND joined.flac"
            )

    def blocks(self, first_sample: int = 0, samples: int | None = None) -> Iterator[Samples]:
        end = _UNKNOWN_LENGTH if samples is None else first_sample + samples
        end = end if self.samples is None else min(end, self.samples)
        if first_sample >= end:
            return
        try:
            position = self._go_to(first_sample)
            while position < end:
                goal = first_sample if position < first_sample else end
                block = self._read(min(goal - position, _BLOCK_VALUES // self.channels))
                if not len(block):
                    self._require_stated_length(position)
                    return
                if position >= first_sample:
                    yield block
                position += len(block)
        except soundfile.SoundFileError as error:
            raise DamagedAudio(self._source, str(error).removeprefix("Error : ").rstrip(".")) from None
        if self._format == "FLAC" and position == self.samples:
            self._require_single_flac()

    def close(self) -> None:
        self._file.close()
