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

from sayhear import console
from sayhear.audio import AudioError, Samples, open_audio
from sayhear.audio.pipe import Pipe, RawFormat
from sayhear.errors import SayhearError
from sayhear.inference.recognizer import Recognizer
from sayhear.results import StreamInfo, StreamResult
from sayhear.workflows.live_stop import Stop, UntilStopped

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

    @property
    def describes_raw(self) -> bool:
        return (self.rate, self.channels, self.encoding) != (None, None, None)


@contextmanager
def _opened(path: str, options: LiveOptions, usual_rate: int, stop: Stop) -> Iterator[tuple[int, Iterator[Samples]]]:
    """The rate, and blocks of (samples, channels). Those of a pipe end at a signal."""
    place, unused = Path(path), "states its own format, so --rate, --channels and --encoding have no effect"
    piped = path == STANDARD_INPUT or place.is_fifo() or place.is_char_device()
    if not (piped or (place.suffix.lower() in _RAW_SUFFIXES and place.is_file())):
        with open_audio(path) as decoder:
            if options.describes_raw:
                console.warn(f"{path}: {unused}")
            yield decoder.sample_rate, decoder.blocks()
        return
    if path == STANDARD_INPUT and (sys.stdin is None or sys.stdin.isatty()):
        raise SayhearError("no audio comes on standard input; name a file, or pipe WAV or raw samples in")
    with ExitStack() as stack:
        if path == STANDARD_INPUT:
            source = cast(io.BufferedIOBase, sys.stdin.buffer)
        else:  # opening a named pipe waits for its writer
            source = stack.enter_context(stop.wait_for(lambda: place.open("rb")) or io.BytesIO())
        rate, channels = (
            usual if own is None else own for own, usual in ((options.rate, usual_rate), (options.channels, 1))
        )
        name = "standard input" if path == STANDARD_INPUT else path
        raw = RawFormat(rate, channels, options.encoding or "s16")
        try:
            pipe = Pipe(io.BufferedReader(UntilStopped(source, stop)), name, raw)
        except AudioError:
            if not stop:
                raise
        if stop:  # before any audio, and perhaps inside a header
            yield usual_rate, iter(())
            return
        if pipe.is_wav and options.describes_raw:
            console.warn(f"{name}: {unused}")
        elif not pipe.is_wav and options.rate is None:
            console.say(f"{name} is read as raw {raw.encoding} samples at {rate} Hz; --rate gives another rate.")
        yield pipe.format.sample_rate, pipe.blocks()
        if pipe.spare_bytes and not stop:
            console.warn(f"{name}: ends inside a sample; check --encoding and --channels")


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
        size = int(_PIECE_SECONDS * rate)
        try:
            for piece in (block[first : first + size] for block in blocks for first in range(0, len(block), size)):
                if not np.isfinite(piece).all():
                    raise AudioError(
                        f"{name}: holds NaN or infinite samples after {heard / rate:.1f} s; check its encoding"
                    )
                heard += len(piece)
                yield stream.feed(piece.mean(1, dtype=np.float32))
                if stop:
                    break
        except AudioError as error:
            fault = error
    if heard:
        yield stream.finish()
    if fault or not (heard or stop):
        raise fault or AudioError(f"{name}: holds no samples; check the recording, or the program that sends it")
