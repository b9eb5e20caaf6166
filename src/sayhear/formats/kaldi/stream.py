"""Kaldi's way of writing an object, in its binary and its text form: tokens, numbers, lists and arrays."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from sayhear.errors import SayhearError

Array = npt.NDArray[np.float32]
BINARY = b"\0B"

_TOKEN, _SPACE = re.compile(rb"\s*(\S{1,1000})\s?"), re.compile(rb"\s*")
_ARRAY = re.compile(rb"[FD][MV] ")


class Reader:
    def __init__(self, content: bytes, source: object, start: int = 0) -> None:
        self.binary = content.startswith(BINARY, start)
        self._content, self._source = content, source
        self._at = start + (len(BINARY) if self.binary else 3 * content.startswith(b"\xef\xbb\xbf", start))

    @property
    def position(self) -> int:
        return self._at

    def error(self, expected: str) -> SayhearError:
        line = self._content.count(b"\n", 0, self._at) + 1
        where = f"{self._source}: at byte {self._at}" if self.binary else f"{self._source}:{line}"
        found = "is damaged" if self._at < len(self._content) else "is cut short"
        return SayhearError(f"{where}: {found}, as {expected} should follow; restore it from a copy")

    def peek(self, count: int = 1) -> bytes:
        if not self.binary and (space := _SPACE.match(self._content, self._at)):
            self._at = space.end()
        return self._content[self._at : self._at + count]

    def _take(self, count: int, expected: str) -> bytes:
        if not 0 <= count <= len(self._content) - self._at:
            self._at = len(self._content) if count > 0 else self._at
            raise self.error(expected)
        self._at += count
        return self._content[self._at - count : self._at]

    def token(self, *expected: str) -> str:
        """The next word, which must be one of `expected` if any are given."""
        match = _TOKEN.match(self._content, self._at)
        word = match[1].decode(errors="replace") if match else ""
        if not match or (expected and word not in expected):
            raise self.error(" or ".join(expected) or "a token")
        self._at = match.end()
        return word

    def takes(self, token: str) -> bool:
        """Read `token` if it comes next."""
        match = _TOKEN.match(self._content, self._at)
        return bool(match and match[1] == token.encode() and self.token())

    def lines(self) -> list[str]:
        """Text up to an empty line."""
        if not (match := re.compile(rb"\s*(.*?)\n\r?\n", re.DOTALL).match(self._content, self._at)):
            raise self.error("an empty line")
        self._at = match.end()
        return match[1].decode(errors="replace").splitlines()

    def integer(self) -> int:
        if not self.binary:
            if not re.fullmatch(r"-?\d{1,10}", word := self.token()):
                raise self.error("a whole number")
            return int(word)
        size, value = struct.unpack("<bi", self._take(5, "a whole number"))
        if size != 4:
            raise self.error("a whole number")
        return int(value)

    def number(self) -> float:
        try:
            if not self.binary:
                return float(self.token())
            size = self._take(1, "a number")[0]
            return float(struct.unpack({4: "<f", 8: "<d"}[size], self._take(size, "a number"))[0])
        except (KeyError, ValueError):
            raise self.error("a number") from None

    def flag(self) -> bool:
        return (self._take(1, "T or F") == b"T") if self.binary else self.token("T", "F") == "T"

    def integers(self) -> list[int]:
        if not self.binary:
            return [int(value) for value in self.array()]
        return list(np.frombuffer(self._take(4 * self.integer(), "a list"), "<i4").tolist())

    def at_array(self) -> bool:
        return bool(_ARRAY.match(self.peek(3))) if self.binary else self.peek() == b"["

    def array(self) -> Array:
        """A vector, or a matrix, which as text has a line for each row."""
        if not self.at_array():
            raise self.error("a vector or a matrix")
        if self.binary:
            form = self.token()
            shape = [self.integer() for _ in range(1 + form.endswith("M"))]
            dtype = np.dtype("<f4" if form.startswith("F") else "<f8")
            content = self._take(int(np.prod(shape)) * dtype.itemsize if min(shape) >= 0 else -1, "the values")
            return np.frombuffer(content, dtype).astype(np.float32).reshape(shape)
        inside = self._take(self._content.find(b"]", self._at) + 1 - self._at, "]")[1:-1]
        rows = [line.split() for line in inside.splitlines() if line.strip()]
        try:
            return np.array(rows if b"\n" in inside and rows else inside.split(), np.float32)
        except ValueError:
            raise self.error("rows of numbers of one length") from None


class Writer:
    """Writes the binary form."""

    def __init__(self) -> None:
        self.content = bytearray(BINARY)

    def put(self, *values: str | bytes | bool | float | Sequence[int] | Array) -> None:
        """Strings are tokens, bytes go in as they are, and only NumPy's float64 is written in double precision."""
        for value in values:
            if isinstance(value, str | bytes):
                self.content += value if isinstance(value, bytes) else value.encode() + b" "
            elif isinstance(value, bool):
                self.content += b"T" if value else b"F"
            elif isinstance(value, np.float64):
                self.content += struct.pack("<bd", 8, value)
            elif isinstance(value, int | float):
                self.content += struct.pack("<bi" if isinstance(value, int) else "<bf", 4, value)
            elif isinstance(value, np.ndarray):
                self.put("FM" if value.ndim == 2 else "FV", *value.shape, value.astype("<f4").tobytes())
            else:
                self.put(len(value), np.array(value, "<i4").tobytes())
