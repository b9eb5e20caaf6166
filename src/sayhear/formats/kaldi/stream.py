"""Kaldi's serialisation, in its binary and text forms: tokens, numbers, lists and arrays."""

from __future__ import annotations

import codecs
import gzip
import re
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt

from sayhear.base.errors import SayhearError

Array = npt.NDArray[np.float32]
BINARY, GZIP = b"\0B", b"\x1f\x8b"

_TOKEN, _SPACE = re.compile(rb"\s*(\S{1,1000})\s?"), re.compile(rb"\s*")
_ARRAY, _LINE = re.compile(rb"[FD][MV] |CM[ 23]"), re.compile(rb"[^\r\n]*")
_SIZED = np.dtype([("size", "i1"), ("value", "<i4")])
_FULL_INDEX = 127


def unzipped(path: Path) -> bytes:
    content = path.read_bytes()
    try:
        return gzip.decompress(content) if content.startswith(GZIP) else content
    except (OSError, EOFError, zlib.error):
        raise SayhearError(f"{path}: is damaged or cut short; restore it from a copy") from None


class Reader:
    def __init__(self, content: bytes, source: object, start: int = 0) -> None:
        self.binary = content.startswith(BINARY, start)
        self._content, self._source = content, source
        self._position = start
        if self.binary:
            self._position += len(BINARY)
        elif content.startswith(codecs.BOM_UTF8, start):
            self._position += len(codecs.BOM_UTF8)

    @property
    def position(self) -> int:
        return self._position

    def error(self, expected: str) -> SayhearError:
        feeds, returns, both = (self._content.count(end, 0, self._position) for end in (b"\n", b"\r", b"\r\n"))
        line = feeds + returns - both + 1
        where = f"{self._source}: at byte {self._position}" if self.binary else f"{self._source}:{line}"
        found = "is damaged" if self._position < len(self._content) else "is cut short"
        return SayhearError(f"{where}: {found}, as {expected} should follow; restore it from a copy")

    def peek(self, count: int = 1) -> bytes:
        if not self.binary and (space := _SPACE.match(self._content, self._position)):
            self._position = space.end()
        return self._content[self._position : self._position + count]

    def _take(self, count: int, expected: str) -> bytes:
        if not 0 <= count <= len(self._content) - self._position:
            self._position = len(self._content) if count > 0 else self._position
            raise self.error(expected)
        self._position += count
        return self._content[self._position - count : self._position]

    def token(self, *expected: str) -> str:
        """The next word, which must be one of `expected` if any are given."""
        match = _TOKEN.match(self._content, self._position)
        word = match[1].decode(errors="replace") if match else ""
        if not match or (expected and word not in expected):
            raise self.error(" or ".join(expected) or "a token")
        self._position = match.end()
        return word

    def accept(self, token: str) -> bool:
        """Read `token` if it comes next, and say whether it did."""
        match = _TOKEN.match(self._content, self._position)
        return bool(match and match[1] == token.encode() and self.token())

    def lines(self) -> list[str]:
        """Text up to an empty line."""
        if not (match := re.compile(rb"\s*(.*?)\n\r?\n", re.DOTALL).match(self._content, self._position)):
            raise self.error("an empty line")
        self._position = match.end()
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

    def _rest_of_line(self) -> bytes:
        line = _LINE.match(self._content, self._position)
        return self._take(len(line[0]) if line else 0, "a line")

    def vector(self) -> npt.NDArray[np.int32]:
        """Whole numbers as an archive holds them: each with its size, or as text up to the end of the line."""
        if self.binary:
            sized = np.frombuffer(self._take(_SIZED.itemsize * self.integer(), "a vector"), _SIZED)
            if (sized["size"] != 4).any():
                raise self.error("whole numbers")
            return np.array(sized["value"], np.int32)
        try:
            return np.array(self._rest_of_line().strip(b"[] \t\r").split(), np.int32)
        except (ValueError, OverflowError):
            raise self.error("whole numbers") from None

    def _pairs(self) -> list[tuple[int, float]]:
        return [(self.integer(), self.number()) for _ in range(self.integer())]

    def posteriors(self) -> list[list[tuple[int, float]]]:
        """For each frame, some classes with their weights."""
        if self.binary:
            return [self._pairs() for _ in range(self.integer())]
        frames = [words.split() for words in re.findall(rb"\[([^\]]*)\]", self._rest_of_line())]
        try:
            return [list(zip(map(int, words[::2]), map(float, words[1::2]), strict=True)) for words in frames]
        except ValueError:
            raise self.error("classes with their weights") from None

    def sparse_matrix(self) -> tuple[int, list[list[tuple[int, float]]]]:
        """The width, and each row's columns with their values. Binary form only."""
        self.token("SM")
        width, rows = 0, []
        for _ in range(self.integer()):
            self.token("SV")
            width = self.integer()
            rows.append(self._pairs())
        return width, rows

    def first_time(self) -> int:
        """Read an example's list of row indexes, which must be consecutive, and return the first. Binary form only."""
        self.token("<I1V>")
        count, first = self.integer(), struct.unpack("b", self._take(1, "an index"))[0]
        if first == _FULL_INDEX:
            _, first, _ = self.integer(), self.integer(), self.integer()
        if self._take(count - 1, "indexes").strip(b"\1"):
            raise self.error("the frames of one example, in order,")
        return int(first)

    def _compressed(self, form: str) -> Array:
        minimum, span, rows, columns = struct.unpack("<ffii", self._take(16, "a matrix"))

        def levels(dtype: str, *shape: int) -> Array:
            size = shape[0] * shape[1] * np.dtype(dtype).itemsize if min(shape) >= 0 else -1
            return np.frombuffer(self._take(size, "the values"), dtype).reshape(shape).astype(np.float32)

        if form != "CM":
            dtype, steps = ("<u2", 65535) if form == "CM2" else ("u1", 255)
            return np.asarray(minimum + span / steps * levels(dtype, rows, columns))
        # Each column has its quartiles, and its bytes interpolate linearly between them.
        lowest, low, high, highest = minimum + span / 65535 * levels("<u2", columns, 4).T
        codes = levels("u1", columns, rows).T
        values = (
            lowest + (low - lowest) / 64 * np.minimum(codes, 64) + (highest - high) / 63 * np.maximum(codes - 192, 0)
        )
        values += (high - low) / 128 * np.minimum(np.maximum(codes - 64, 0), 128)
        return np.ascontiguousarray(values)

    def at_array(self) -> bool:
        return bool(_ARRAY.match(self.peek(3))) if self.binary else self.peek() == b"["

    def array(self) -> Array:
        """A vector, or a matrix, which as text has a line for each row."""
        if not self.at_array():
            raise self.error("a vector or a matrix")
        if self.binary:
            if (form := self.token()).startswith("CM"):
                return self._compressed(form)
            shape = [self.integer() for _ in range(2 if form.endswith("M") else 1)]
            dtype = np.dtype("<f4" if form.startswith("F") else "<f8")
            content = self._take(int(np.prod(shape)) * dtype.itemsize if min(shape) >= 0 else -1, "the values")
            return np.frombuffer(content, dtype).astype(np.float32).reshape(shape)
        inside = self._take(self._content.find(b"]", self._position) + 1 - self._position, "]")[1:-1]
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
