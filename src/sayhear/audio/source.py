"""Where encoded audio lies, what a decoder offers, and the error that either can give."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from sayhear.errors import SayhearError
from sayhear.extras import install_command

Samples = npt.NDArray[np.float32]

MEDIA_FIX = install_command("media")


class AudioError(SayhearError):
    """Audio that cannot be used. `kind` is the kind of problem that `sayhear check` reports for it."""

    def __init__(self, message: str, kind: str = "unreadable-audio") -> None:
        super().__init__(message)
        self.kind = kind


@dataclass(frozen=True, slots=True)
class AudioSource:
    """A file, or with `size_bytes` a member of the archive at `path`."""

    path: str
    start_byte: int = 0
    size_bytes: int | None = None
    member: str = ""

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path

    def open(self) -> Window:
        try:
            status = Path(self.path).stat()
            if not stat.S_ISREG(status.st_mode):
                what = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
                raise AudioError(f"{self}: is {what}; name an audio file")
            size_bytes = status.st_size if self.size_bytes is None else self.size_bytes
            if size_bytes == 0:
                raise AudioError(f"{self}: the file is empty (0 bytes); copy or record it again", "empty-audio")
            if self.start_byte + size_bytes > status.st_size:
                raise AudioError(f"{self}: the archive is cut short; copy it again")
            return Window(io.FileIO(self.path), self.start_byte, size_bytes)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise AudioError(f"{self}: no such file; correct the path", "missing-audio") from None
        except OSError as error:
            raise AudioError(f"{self}: cannot be opened ({error.strerror}); check the file") from None


class Window(io.RawIOBase):
    """A range of a file's bytes, read as a file of its own. It has no name for a decoder to judge it by."""

    def __init__(self, file: io.FileIO, start_byte: int, size_bytes: int) -> None:
        self._file, self._start_byte, self.size_bytes = file, start_byte, size_bytes
        self._position = 0
        self.corrections: dict[int, int] = {}
        """Bytes to show in place of the stored ones, by position."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size_bytes)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), self.size_bytes - self._position)
        if wanted <= 0:
            return 0
        view = memoryview(buffer)[:wanted]
        self._file.seek(self._start_byte + self._position)
        count = self._file.readinto(view) or 0
        for position, byte in self.corrections.items():
            if 0 <= position - self._position < count:
                view[position - self._position] = byte
        self._position += count
        return count

    def peek(self, position: int, count: int) -> bytes:
        """The bytes at `position`. The next read starts at the beginning."""
        self.seek(position)
        content = self.read(count) or b""
        self.seek(0)
        return content

    def close(self) -> None:
        self._file.close()
        super().close()


class Decoder(Protocol):
    """Open audio. `samples` is the length per channel that the header states, if it states one."""

    sample_rate: int
    channels: int
    samples: int | None
    suffix: str | None
    """The usual extension, where any libsndfile would decode these bytes as they are."""

    def blocks(self, first_sample: int = 0, samples: int | None = None) -> Iterator[Samples]:
        """Decode a stretch, once, as arrays of (samples, channels)."""
