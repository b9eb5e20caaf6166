"""One process at a time in a run's folder, also on file systems that have no locks."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from sayhear.base import console, files
from sayhear.base.errors import SayhearError

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # from Lustre, and from NFS without its lock service
_LEASE_SECONDS = 30.0


def _lease(folder: Path) -> filelock.BaseFileLock:
    """A file that its holder keeps renewing, so that a job that was killed on another machine blocks nobody."""

    def on_compromise(compromise: filelock.LeaseCompromise) -> None:
        if compromise.reason in ("owner-changed", "evicted"):  # to save now would overwrite the other's checkpoints
            console.say(f"error: {folder}: another process took this run over while this one was suspended")
            os._exit(2)

    lease = filelock.SoftFileLease(folder / ".lease", lease_duration=_LEASE_SECONDS, on_compromise=on_compromise)
    try:
        lease.acquire(timeout=0)
    except filelock.Timeout:
        console.say(f"Waiting {_LEASE_SECONDS:.0f} s to see whether another process still trains in {folder}.")
        lease.acquire(timeout=1.2 * _LEASE_SECONDS)
    return lease


def _acquire(folder: Path) -> filelock.BaseFileLock:
    lock = filelock.FileLock(folder / ".lock", fallback_to_soft=False)
    try:
        lock.acquire(timeout=0)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return _lease(folder)
    return lock


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder, and clear what a killed run has left in it."""
    try:
        lock = _acquire(folder)
    except filelock.Timeout:
        raise SayhearError(f"{folder}: another process is training here; wait for it, or give another --out") from None
    try:
        for below, _, _ in os.walk(folder):
            files.clear_leftovers(Path(below))
        yield
    finally:
        lock.release()
