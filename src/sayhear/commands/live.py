"""`transcribe --stream`: a file or a pipe, fed to a stream as it is read, until it ends or a signal stops it."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar, cast

import numpy as np

from sayhear.audio import DEFAULT_SELECTION, AudioError, Samples, Selection, open_audio, to_mono
from sayhear.audio.pipe import Pipe, RawFormat
from sayhear.audio.reading import Downmix
from sayhear.audio.source import no_such_track
from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.results import StreamInfo, StreamResult
from sayhear.commands.transcribe import announce_track
from sayhear.runtime.recognizer import Recognizer
from sayhear.training.interrupts import on_stop_signals

T = TypeVar("T")

STANDARD_INPUT = "-"
_RAW_SUFFIXES = (".raw", ".pcm")
_PIECE_SECONDS = 2.0  # the most audio that is fed at once


@dataclass(frozen=True)
class LiveOptions:
    look_ahead_ms: float | None = None
    end_silence_ms: float | None = None
    # The next three describe raw samples.
    rate: int | None = None
    channels: int | None = None
    encoding: str | None = None
    selection: Selection = DEFAULT_SELECTION

    def require_agreement(self, name: str, rate: int, channels: int, encoding: str | None) -> None:
        """Refuse a description of raw samples that a header contradicts."""
        for flag, given, stated in (
            ("--rate", self.rate, rate),
            ("--channels", self.channels, channels),
            ("--encoding", self.encoding, encoding),
        ):
            if given not in (None, stated):
                what = "its own format" if stated is None else stated
                raise SayhearError(f"{name}: states {what}, and {flag} {given} is for raw samples; leave {flag} out")


class _WaitEnded(BaseException):
    """Python resumes a blocked call after a signal, unless the handler raises."""


class Stop:
    """Makes Ctrl-C and SIGTERM the end of live audio, even while none is coming. It is true once one has come.

    The first signal ends a wait at once, but lets computing go on. A second one interrupts anything.
    """

    def __init__(self) -> None:
        self.signal_number = 0
        self._waiting = False

    def __bool__(self) -> bool:
        return bool(self.signal_number)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self:
            raise KeyboardInterrupt
        self.signal_number = number
        if self._waiting:
            raise _WaitEnded

    def on_signals(self) -> AbstractContextManager[None]:
        return on_stop_signals(self._on_signal)

    def wait_for(self, call: Callable[[], T]) -> T | None:
        """The result of a call that may block, or None if a signal comes first."""
        try:
            try:
                self._waiting = True
                return None if self else call()
            finally:
                self._waiting = False
        except _WaitEnded:
            return None


class _UntilStopped(io.RawIOBase):
    """The bytes of `source`, which end at a signal."""

    def __init__(self, source: io.BufferedIOBase, stop: Stop) -> None:
        self._source, self._stop = source, stop

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._stop.wait_for(lambda: self._source.read1(len(buffer))) or b""
        buffer[: len(content)] = content
        return len(content)


def stream_audio(
    recognizer: Recognizer, path: str, options: LiveOptions, stop: Stop, started: Callable[[StreamInfo], None]
) -> Iterator[StreamResult]:
    """The result after each piece, and last the final one. A fault in the audio is raised after the text before it.

    `started` is called once the audio's rate is known, on which the latency depends.
    """
    name = _name_of(path)
    samples_fed = 0
    fault = None
    with _opened(path, options, recognizer.sample_rate, stop) as (rate, blocks):
        if stop:
            return
        stream = recognizer.stream(
            sample_rate=rate, look_ahead_ms=options.look_ahead_ms, end_silence_ms=options.end_silence_ms
        )
        started(stream.info)
        size = int(_PIECE_SECONDS * rate)
        channel = options.selection.channel
        downmix = Downmix()
        try:
            for piece in (block[first : first + size] for block in blocks for first in range(0, len(block), size)):
                if not np.isfinite(piece).all():
                    raise AudioError(
                        f"{name}: holds NaN or infinite samples after {samples_fed / rate:.1f} s; check its encoding"
                    )
                mono = downmix(piece) if channel is None else to_mono(piece, channel, name)
                samples_fed += len(mono)
                yield stream.feed(mono)
                if stop:
                    break
        except AudioError as error:
            fault = error
    if samples_fed:
        yield stream.finish()
    if fault or not (samples_fed or stop):
        raise fault or AudioError(f"{name}: holds no samples; check the recording, or the program that sends it")


def _name_of(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


@contextmanager
def _opened(path: str, options: LiveOptions, model_rate: int, stop: Stop) -> Iterator[tuple[int, Iterator[Samples]]]:
    """The sample rate, and blocks of (samples, channels). A pipe's blocks end at a signal."""
    file = Path(path)
    track = options.selection.track
    piped = path == STANDARD_INPUT or file.is_fifo() or file.is_char_device()
    if not (piped or (file.suffix.lower() in _RAW_SUFFIXES and file.is_file())):
        with open_audio(path, track) as decoder:
            options.require_agreement(path, decoder.sample_rate, decoder.channels, None)
            announce_track(path, decoder, options.selection)
            yield decoder.sample_rate, decoder.blocks()
        return
    if path == STANDARD_INPUT and (sys.stdin is None or sys.stdin.isatty()):
        raise SayhearError("no audio comes on standard input; name a file, or pipe WAV or raw samples in")
    with ExitStack() as stack:
        if path == STANDARD_INPUT:
            source = cast(io.BufferedIOBase, sys.stdin.buffer)
        else:  # opening a named pipe waits for its writer
            source = stack.enter_context(stop.wait_for(lambda: file.open("rb")) or io.BytesIO())
        rate = model_rate if options.rate is None else options.rate
        channels = 1 if options.channels is None else options.channels
        name = _name_of(path)
        if track:
            raise no_such_track(name, track, [""])
        raw = RawFormat(rate, channels, options.encoding or "s16")
        try:
            pipe = Pipe(io.BufferedReader(_UntilStopped(source, stop)), name, raw)
        except AudioError:
            if not stop:
                raise
        if stop:  # before any audio, and perhaps inside a header
            yield model_rate, iter(())
            return
        if pipe.is_wav:
            options.require_agreement(name, pipe.format.sample_rate, pipe.format.channels, pipe.format.encoding)
        elif options.rate is None:
            console.say(f"{name} is read as raw {raw.encoding} samples at {rate} Hz; --rate gives another rate.")
        yield pipe.format.sample_rate, _piped_blocks(pipe, stop)


def _piped_blocks(pipe: Pipe, stop: Stop) -> Iterator[Samples]:
    yield from pipe.blocks()
    if not stop:
        pipe.require_whole()
