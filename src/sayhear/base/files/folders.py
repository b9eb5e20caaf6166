"""A folder that the user names for a command's result. It must be new or empty, and is filled only on success."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sayhear.base.errors import SayhearError
from sayhear.base.files.scratch import clear_leftovers, is_scratch, scratch_in


def require_writable(folder: Path, output: Path) -> None:
    """Refuse `output` unless `folder` can be written into, or can be made."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        cause = "is read-only" if nearest.is_dir() else "is no folder"
        raise SayhearError(f"{output}: cannot be written, as {nearest} {cause}; choose another place")


def require_free(folder: str | os.PathLike[str], flag: str = "--out") -> Path:
    """Refuse, before any work is done, a place that holds something or cannot be written."""
    path, fix = Path(folder), f"give {flag} a new or empty folder"
    if not os.fspath(folder):
        raise SayhearError(f"{flag} is empty; {fix}")
    if path.exists() and not path.is_dir():
        raise SayhearError(f"{path}: is a file; {fix}")
    if path.is_dir() and (names := [item.name for item in path.iterdir() if not is_scratch(item)]):
        raise SayhearError(f"{path}: already holds other files, such as {min(names)}; {fix}")
    require_writable(Path(os.path.realpath(path)), path)
    return path


@contextmanager
def new_folder(folder: Path, flag: str = "--out") -> Iterator[Path]:
    """Yield a scratch folder whose files appear in `folder`, which must be free, once the block ends well."""
    require_free(folder, flag)
    target = folder.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    clear_leftovers(target.parent)
    clear_leftovers(target)
    # A folder that exists may be a mount, or lie in a read-only one, so its scratch goes inside it.
    with scratch_in(target if target.exists() else target.parent) as scratch:
        scratch.mkdir()
        yield scratch
        require_free(folder, flag)
        if target.exists():
            for item in list(scratch.iterdir()):
                item.rename(target / item.name)
        else:
            scratch.rename(target)
