"""Encoding AAC with FFmpeg, through the optional `av` package."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np

from sayhear.audio.source import Samples


@contextmanager
def aac_writer(path: Path, rate: int) -> Iterator[Callable[[Samples], None]]:
    """Yield a function that appends mono samples, as ADTS frames."""
    with path.open("wb") as file, av.open(file, "w", format="adts") as container:
        stream = container.add_stream("aac", rate, layout="mono")

        def write(samples: Samples) -> None:
            if len(samples):
                frame = av.AudioFrame.from_ndarray(np.clip(samples, -1, 1)[None], "fltp", "mono")
                frame.sample_rate = rate
                container.mux(stream.encode(frame))

        yield write
        container.mux(stream.encode(None))
