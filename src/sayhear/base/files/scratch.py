"""Scratch files and folders. Each is named after its process, so that what a killed one leaves can be cleared."""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NAME = re.compile(r"\.sayhear-(?P<host>[0-9a-f]{8})-(?P<pid>[0-9]{1,9})-[0-9a-f]{8}\.partial")
# Whether a process on another host still runs cannot be asked, so its scratch is kept until it has lain this long.
_ABANDONED_SECONDS = 7 * 24 * 3600


@functools.cache
def _host() -> str:
    """Tells apart the machines and containers that share a folder, as each numbers its processes by itself."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return hashlib.sha256(os.fsencode(f"{platform.node()} {namespace}")).hexdigest()[:8]


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # another user's
        pass
    return True


def _is_abandoned(path: Path) -> bool:
    if not (name := _NAME.fullmatch(path.name)):
        return False
    if name["host"] == _host() and os.name == "posix":
        return not _is_running(int(name["pid"]))
    return all(time.time() - item.lstat().st_mtime > _ABANDONED_SECONDS for item in (path, *path.rglob("*")))


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def is_scratch(path: Path) -> bool:
    return _NAME.fullmatch(path.name) is not None


def clear_leftovers(folder: Path) -> None:
    """Remove the scratch that killed processes have left in `folder`."""
    with suppress(OSError):
        for path in folder.glob(".sayhear-*.partial"):
            if _is_abandoned(path):
                _remove(path)


# Listing a folder for each of the many files that are written into it would take quadratic time.
_clear_leftovers_once = functools.lru_cache(maxsize=256)(clear_leftovers)


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Yield an unused path in `folder`. Whatever is there when the block ends is removed."""
    _clear_leftovers_once(folder)
    path = folder / f".sayhear-{_host()}-{os.getpid()}-{os.urandom(4).hex()}.partial"
    try:
        yield path
    finally:
        _remove(path)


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
    with scratch_in(path.parent) as partial:
        try:
            yield partial
            _sync(partial)
            partial.replace(path)
        except OSError as error:
            if error.filename in (partial, str(partial)):
                error.filename = str(path)  # the name that the user knows
            raise
        _sync(path.parent)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)
