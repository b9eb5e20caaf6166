"""`transcribe --stream`: a file or a pipe, fed to a stream as it is read."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from sayhear.audio import DEFAULT_SELECTION, AudioError, Samples, Selection, open_audio, to_mono
from sayhear.audio.pipe import Pipe, RawFormat
from sayhear.audio.reading import Downmix
from sayhear.audio.source import no_such_track
from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.results import StreamInfo, StreamResult
from sayhear.commands.live_stop import Stop, UntilStopped
from sayhear.commands.tracks import announce_track
from sayhear.tasks.ctc.recognizer import Recognizer

STANDARD_INPUT = "-"
_RAW_SUFFIXES, _PIECE_SECONDS = (".raw", ".pcm"), 2.0


@dataclass(frozen=True)
class LiveOptions:
    look_ahead_ms: float | None = None
    end_silence_ms: float | None = None
    # Of raw samples.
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


def _piped_blocks(pipe: Pipe, stop: Stop) -> Iterator[Samples]:
    yield from pipe.blocks()
    if not stop:
        pipe.require_whole()


@contextmanager
def _opened(path: str, options: LiveOptions, usual_rate: int, stop: Stop) -> Iterator[tuple[int, Iterator[Samples]]]:
    """The rate, and blocks of (samples, channels). Those of a pipe end at a signal."""
    place, track = Path(path), options.selection.track
    piped = path == STANDARD_INPUT or place.is_fifo() or place.is_char_device()
    if not (piped or (place.suffix.lower() in _RAW_SUFFIXES and place.is_file())):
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
            source = stack.enter_context(stop.wait_for(lambda: place.open("rb")) or io.BytesIO())
        rate = usual_rate if options.rate is None else options.rate
        channels = 1 if options.channels is None else options.channels
        name = "standard input" if path == STANDARD_INPUT else path
        if track:
            raise no_such_track(name, track, [""])
        raw = RawFormat(rate, channels, options.encoding or "s16")
        try:
            pipe = Pipe(io.BufferedReader(UntilStopped(source, stop)), name, raw)
        except AudioError:
            if not stop:
                raise
        if stop:  # before any audio, and perhaps inside a header
            yield usual_rate, iter(())
            return
        if pipe.is_wav:
            options.require_agreement(name, pipe.format.sample_rate, pipe.format.channels, pipe.format.encoding)
        elif options.rate is None:
            console.say(f"{name} is read as raw {raw.encoding} samples at {rate} Hz; --rate gives another rate.")
        yield pipe.format.sample_rate, _piped_blocks(pipe, stop)


def stream_audio(
    recognizer: Recognizer, path: str, options: LiveOptions, stop: Stop, started: Callable[[StreamInfo], None]
) -> Iterator[StreamResult]:
    """The result after each piece; the last is that of the whole. A fault is raised after the text up to it.

    `started` is called once the audio's rate is known, on which the latency depends.
    """
    name, heard, fault = "standard input" if path == STANDARD_INPUT else path, 0, None
    with _opened(path, options, recognizer.sample_rate, stop) as (rate, blocks):
        if stop:
            return
        stream = recognizer.stream(
            sample_rate=rate, look_ahead_ms=options.look_ahead_ms, end_silence_ms=options.end_silence_ms
        )
        started(stream.info)
        size, channel, downmix = int(_PIECE_SECONDS * rate), options.selection.channel, Downmix()
        try:
            for piece in (block[first : first + size] for block in blocks for first in range(0, len(block), size)):
                if not np.isfinite(piece).all():
                    raise AudioError(
                        f"{name}: holds NaN or infinite samples after {heard / rate:.1f} s; check its encoding"
                    )
                mono = downmix(piece) if channel is None else to_mono(piece, channel, name)
                heard += len(mono)
                yield stream.feed(mono)
                if stop:
                    break
        except AudioError as error:
            fault = error
    if heard:
        yield stream.finish()
    if fault or not (heard or stop):
        raise fault or AudioError(f"{name}: holds no samples; check the recording, or the program that sends it")
