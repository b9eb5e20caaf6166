"""An uploaded recording, as a file under a name of the server's own that is known to decode within the limit."""

from __future__ import annotations

import shutil
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sayhear.audio import AudioError, AudioSource, open_audio
from sayhear.audio.reading import no_samples, not_finite
from sayhear.base.errors import SayhearError
from sayhear.serve.replies import Refusal

_STEP_SECONDS = 0.05
_MOST_VALUES_PER_SECOND = 32 * 48_000  # or a short, small file could still take minutes to decode
_LOUDEST = 2.0**32  # floats may be stored at the scale of integers; far more would overflow in a model


def audio_too_long(most_seconds: float, param: str | None) -> Refusal:
    message = f"the audio is over this server's limit of {most_seconds:,g} seconds; send it in parts"
    return Refusal(413, "audio_too_long", message, param)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """An error that is about this file is the client's to mend, and is told without the path."""
    try:
        yield
    except SayhearError as error:
        if not str(error).startswith(str(path)):
            raise
        raise Refusal(400, "invalid_audio", str(error).replace(str(path), "file"), "file") from None


def store_and_measure(upload: BinaryIO, path: Path, most_seconds: float) -> Generator[float]:
    """The seconds decoded so far, in short steps. All is decoded, as a header's length may be missing or false."""
    with upload, path.open("wb") as file:
        shutil.copyfileobj(upload, file)
    with open_audio(source := AudioSource(str(path))) as decoder:
        if decoder.sample_rate * decoder.channels > _MOST_VALUES_PER_SECOND:
            raise AudioError(f"{source}: has {decoder.channels} channels at {decoder.sample_rate} Hz; mix it down")
        most_samples, samples, stepped = most_seconds * decoder.sample_rate, 0, time.monotonic()
        if (decoder.samples or 0) > most_samples:
            raise audio_too_long(most_seconds, "file")
        for block in decoder.blocks():
            if (samples := samples + len(block)) > most_samples:
                raise audio_too_long(most_seconds, "file")
            if not np.abs(block).max() <= _LOUDEST:
                raise not_finite(source)
            if time.monotonic() - stepped > _STEP_SECONDS:
                yield samples / decoder.sample_rate
                stepped = time.monotonic()
        if not samples:
            raise no_samples(source)
        yield samples / decoder.sample_rate
