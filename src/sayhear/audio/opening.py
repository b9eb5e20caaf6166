"""Choosing a decoder by content."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import soundfile

from sayhear.audio import mp3, ogg, wav
from sayhear.audio.joined import JoinedDecoder, MeasuredPart, measure
from sayhear.audio.sndfile import SndfileDecoder
from sayhear.audio.source import (
    MAX_SAMPLE_RATE,
    MEDIA_FIX,
    MIN_SAMPLE_RATE,
    AudioError,
    AudioSource,
    Decoder,
    Part,
    Window,
    no_such_track,
)

if TYPE_CHECKING:
    from sayhear.audio.media import MediaDecoder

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
    if window.peek(0, 4) == b"OggS" and ogg.is_multiplexed(window):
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
    if counted_samples and counted_samples > (decoder.samples or 0) + mp3.MOST_DELAY_SAMPLES:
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
    head, parts = window.peek(0, 12), []
    if head.startswith(b"RIFF") and head.endswith(b"WAVE"):
        parts = wav.wav_parts(source, window)
    elif head.startswith(b"OggS"):
        parts = ogg.ogg_parts(source, window)
    elif mp3.may_be_mp3(window) and not mp3.matches_header(window):
        parts = mp3.mp3_parts(source, window)
    return parts or [Part(0, window.size_bytes)]


def _layout(source: AudioSource, window: Window) -> Part | list[MeasuredPart]:
    parts, measured = _find_parts(source, window), []
    if len(parts) == 1:
        return parts[0]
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
