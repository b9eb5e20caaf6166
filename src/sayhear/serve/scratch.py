"""The temporary folders of requests, none of which outlives the server."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_in_use: set[str] = set()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="sayhear-") as folder:
        _in_use.add(folder)
        try:
            yield Path(folder)
        finally:
            _in_use.remove(folder)


def remove_all() -> None:
    """For a process that ends while requests still compute."""
    for folder in _in_use.copy():
        shutil.rmtree(folder, ignore_errors=True)
