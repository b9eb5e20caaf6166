"""Writing files and folders so that a crash leaves the old state and nobody's work is overwritten."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sayhear.errors import SayhearError


def _sync(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path. Once the block ends well, that file is synced and takes the place of `path`."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        _sync(partial)
        partial.replace(path)
        _sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def require_free(folder: Path) -> None:
    """Refuse a place that already holds something."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        found = f"already holds other files, such as {min(folder.iterdir()).name}" if folder.is_dir() else "is a file"
        raise SayhearError(f"{folder}: {found}; give --out a new or empty folder")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose files appear in `folder`, which must be free, once the block ends well."""
    require_free(folder)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{folder.name}.", suffix=".partial", dir=folder.parent))
    try:
        # mkdtemp's own folder is private to the user; one made inside it gets the usual permissions.
        (content := scratch / "content").mkdir()
        yield content
        require_free(folder)
        if folder.exists():
            for item in content.iterdir():
                shutil.move(item, folder)
        else:
            content.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
