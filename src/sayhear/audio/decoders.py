"""Opening audio: the libsndfile decoder, the decoder of joined files, and the choice of a decoder by content."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import soundfile
import soxr

from sayhear.audio.containers import (
    MOST_DELAY_SAMPLES,
    id3_bytes,
    is_cut_short,
    is_multiplexed,
    matches_header,
    may_be_mp3,
    mp3_parts,
    ogg_parts,
    refuse_joined_aiff_or_mp4,
    wav_parts,
)
from sayhear.audio.source import (
    MAX_SAMPLE_RATE,
    MEDIA_FIX,
    MIN_SAMPLE_RATE,
    AudioError,
    AudioSource,
    DamagedAudio,
    Decoder,
    Part,
    Samples,
    Window,
    cropped,
    no_such_track,
)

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


class _StderrSilencer:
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


_silence_stderr = _StderrSilencer()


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
    """Decodes WAV, FLAC, MP3, Ogg Vorbis, Opus, SPHERE, AIFF and more with libsndfile."""

    tracks: Sequence[str] = ("",)
    track = 0

    def __init__(self, source: AudioSource, window: Window) -> None:
        """Raises `soundfile.SoundFileError` for content that libsndfile does not know."""
        self._source, self._window = source, window
        magic = window.peek(0, 4)
        self._quiet = nullcontext if magic in _CONTAINERS else _silence_stderr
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
        first_start = id3_bytes(self._window.peek(0, 10))
        unread = max(self._window.last_read_end - _FLAC_READ_AHEAD_BYTES, first_start + 1)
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


if TYPE_CHECKING:
    from sayhear.audio.media import MediaDecoder


class MeasuredPart(NamedTuple):
    part: Part
    sample_rate: int
    channels: int
    samples: int


def measure(part: Part, decoder: Decoder) -> MeasuredPart:
    samples = sum(map(len, decoder.blocks())) if decoder.samples is None else decoder.samples
    return MeasuredPart(part, decoder.sample_rate, decoder.channels, samples)


class JoinedDecoder:
    """Decodes files that were joined end to end as one, at the highest rate and the most channels of any part."""

    suffix: str | None = None
    tracks: Sequence[str] = ("",)
    track = 0

    def __init__(self, parts: Sequence[MeasuredPart], open_part: Callable[[Part], Decoder]) -> None:
        self._parts, self._open_part = parts, open_part
        self.sample_rate = max(part.sample_rate for part in parts)
        self.channels = max(part.channels for part in parts)
        self._lengths = [round(part.samples * self.sample_rate / part.sample_rate) for part in parts]
        self.samples: int | None = sum(self._lengths)

    def _resampled(self, decoder: Decoder, first_sample: int) -> Iterator[tuple[int, Samples]]:
        """Blocks from somewhere before `first_sample`, each with its position."""
        # Samples of both rates coincide at each whole second, and the filter needs a run-up.
        second = max(first_sample // self.sample_rate - 1, 0)
        position = second * self.sample_rate
        resampler = soxr.ResampleStream(decoder.sample_rate, self.sample_rate, decoder.channels)
        for block in decoder.blocks(second * decoder.sample_rate):
            resampled = resampler.resample_chunk(block)
            yield position, resampled
            position += len(resampled)
        yield position, resampler.resample_chunk(np.zeros((0, decoder.channels), np.float32), last=True)

    def _widened(self, block: Samples) -> Samples:
        if block.shape[1] == 1:
            return block.repeat(self.channels, axis=1)
        return np.pad(block, ((0, 0), (0, self.channels - block.shape[1])))

    def blocks(self, first_sample: int = 0, samples: int | None = None) -> Iterator[Samples]:
        end = sum(self._lengths) if samples is None else first_sample + samples
        part_start = 0
        for measured, length in zip(self._parts, self._lengths, strict=True):
            first, last = max(first_sample - part_start, 0), min(end - part_start, length)
            part_start += length
            if first >= last:
                continue
            with closing(self._open_part(measured.part)) as decoder:
                if decoder.sample_rate == self.sample_rate:
                    blocks = decoder.blocks(first, last - first)
                else:
                    blocks = cropped(self._resampled(decoder, first), first, last)
                yield from map(self._widened, blocks)

    def close(self) -> None:
        """A part is open only while it is read."""


_LONG_RECORDING_BYTES = 1 << 20

_NOT_AUDIO = {
    (b"version https://git-lfs",): "is a Git LFS pointer, not audio; run `git lfs pull`",
    (b"<!doctype", b"<html", b"<?xml", b"<head"): "is a saved web page, not audio; download it again",
    (b"#extm3u", b"ffconcat", b"[playlist]"): "is a playlist, which is never followed; name the audio files",
    (b"pk\x03\x04", b"\x1f\x8b"): "is a compressed archive, not audio; unpack it",
}


def _media_decoder(source: AudioSource, window: Window, track: int | None, why_needed: str) -> MediaDecoder:
    try:
        from av import FFmpegError

        from sayhear.audio.media import MediaDecoder
    except ImportError:
        raise AudioError(f"{source}: {why_needed} {MEDIA_FIX}") from None
    try:
        return MediaDecoder(source, window, track)
    except (FFmpegError, ValueError, OSError):
        if window.peek(4, 4) == b"ftyp":
            raise AudioError(f"{source}: is an MP4 or m4a that is cut short or damaged; copy it again") from None
        raise AudioError(f"{source}: is not audio in any known format, or is damaged; replace it") from None


def _stream_decoder(
    source: AudioSource, window: Window, track: int | None, counted_samples: int | None = None
) -> SndfileDecoder | MediaDecoder:
    """libsndfile where it reads all of the audio, as it opens a file much faster, and otherwise FFmpeg."""
    if window.peek(0, 4) == b"OggS" and is_multiplexed(window):
        return _media_decoder(source, window, track, "is an Ogg file with several tracks;")
    try:
        decoder = SndfileDecoder(source, window)
    except soundfile.SoundFileError:
        head = window.peek(0, 1024)
        for starts, message in _NOT_AUDIO.items():
            if head.lstrip().lower().startswith(starts):
                raise AudioError(f"{source}: {message}") from None
        what = "is shorten-compressed SPHERE;" if b"shorten" in head else "is in no built-in format; for m4a or video"
        return _media_decoder(source, window, track, what)
    # libsndfile guesses the length of such an MP3 from its first frame, and stops reading there.
    if counted_samples and counted_samples > (decoder.samples or 0) + MOST_DELAY_SAMPLES:
        decoder.close()
        return _media_decoder(source, window, track, "is an MP3 that does not state its length;")
    if counted_samples:
        decoder.samples = min(counted_samples, decoder.samples or counted_samples)
    return decoder


def _part_decoder(source: AudioSource, window: Window, track: int | None, part: Part) -> Decoder:
    inner = window if part.size_bytes == window.size_bytes else window.part(part)
    decoder = _stream_decoder(source, inner, track, part.counted_samples)
    try:
        _require_usable(source, decoder, track)
    except AudioError:
        decoder.close()
        raise
    return decoder


def _require_usable(source: AudioSource, decoder: Decoder, track: int | None) -> None:
    if track not in (None, decoder.track):
        raise no_such_track(source, track or 0, decoder.tracks)
    if not MIN_SAMPLE_RATE <= decoder.sample_rate <= MAX_SAMPLE_RATE or decoder.channels < 1:
        raise AudioError(
            f"{source}: its header states {decoder.sample_rate} Hz and {decoder.channels} channels; "
            f"convert it to a rate from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz"
        )


def _find_parts(source: AudioSource, window: Window) -> list[Part]:
    """The files that were joined in this one, which is mostly just itself. Refuses one whose framing is broken."""
    head = window.peek(0, 12)
    parts = []
    if head.startswith(b"RIFF") and head.endswith(b"WAVE"):
        parts = wav_parts(source, window)
    elif head.startswith(b"OggS"):
        parts = ogg_parts(source, window)
    elif head.startswith(b"FORM") or head[4:8] == b"ftyp":
        refuse_joined_aiff_or_mp4(source, window)
    elif may_be_mp3(window) and not matches_header(window):
        parts = mp3_parts(source, window)
    return parts or [Part(0, window.size_bytes)]


def _layout(source: AudioSource, window: Window) -> Part | list[MeasuredPart]:
    parts = _find_parts(source, window)
    if len(parts) == 1:
        return parts[0]
    measured = []
    for part in parts:
        with closing(_part_decoder(source, window, None, part)) as decoder:
            measured.append(measure(part, decoder))
    return measured


@functools.lru_cache(256)
def _remembered_layout(source: AudioSource, modified_ns: int, size_bytes: int) -> Part | list[MeasuredPart]:
    """A long recording is opened once for each of its segments, and finding its parts may read all of it."""
    with source.open() as window:
        return _layout(source, window)


def _decoder(source: AudioSource, window: Window, track: int | None) -> Decoder:
    # These take only a header to tell, and a WAV's may have to be corrected in this window.
    if window.size_bytes < _LONG_RECORDING_BYTES or window.peek(0, 4) in (b"RIFF", b"fLaC"):
        layout = _layout(source, window)
    else:
        layout = _remembered_layout(source, window.modified_ns, window.size_bytes)
    if isinstance(layout, Part):
        return _part_decoder(source, window, track, layout)
    return JoinedDecoder(layout, functools.partial(_part_decoder, source, window, track))


def as_source(path: str | Path | AudioSource) -> AudioSource:
    return path if isinstance(path, AudioSource) else AudioSource(os.fspath(path))


@contextmanager
def open_audio(path: str | Path | AudioSource, track: int | None = None) -> Iterator[Decoder]:
    """Open audio to decode it block by block, in bounded memory. `track` chooses among a film's sound tracks."""
    source = as_source(path)
    try:
        with source.open() as window, closing(_decoder(source, window, track)) as decoder:
            yield decoder
    except OSError as error:
        raise AudioError(f"{source}: cannot be read ({error.strerror}); check the file") from None
