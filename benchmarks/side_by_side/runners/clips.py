"""A manifest's clips, in the same portions for every tool."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path


def read_clips(manifest: str) -> list[dict]:
    return [json.loads(line) for line in Path(manifest).read_text("utf-8").splitlines()]


def portions(manifest: str, size: int) -> Iterator[list[dict]]:
    """Two clips to warm up on, and then `size` at a time without end."""
    yield (clips := read_clips(manifest))[:2]
    endless = itertools.cycle(clips)
    while True:
        yield list(itertools.islice(endless, size))
