"""The lines of a text file, in whatever encoding and with whatever line ends it was saved."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sayhear.base.encoding import code_page_warnings, encoding_of
from sayhear.base.errors import SayhearError
from sayhear.data.limits import Fault

MAX_LINE_CHARACTERS = 10_000_000

_UNDECODED = re.compile("[\ud800-\udfff]")
_CHUNK_CHARACTERS = 1 << 17
_SAMPLE_BYTES = 1 << 24

codecs.register_error("sayhear-mark", lambda error: ("\udcff", error.end))


def decode(content: bytes, encoding: str | None) -> str:
    """Bytes that do not decode become surrogates, for `check_decoded`."""
    return content.decode(encoding or encoding_of(content), "sayhear-mark").removeprefix("\ufeff")


def is_decoded(text: str) -> bool:
    return text.isascii() or not _UNDECODED.search(text)


def check_decoded(text: str) -> None:
    if not is_decoded(text):
        raise Fault(
            "bad-line",
            "this line is not valid UTF-8, or is not in the encoding of the others; correct it, or give --encoding",
        )


class TextFile:
    """A text file, gzipped or not. Bytes that do not decode become surrogates, for `check_decoded`."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self.name, self._is_detected = path, str(path), encoding is None
        with self._bytes() as stream:
            self.encoding = encoding or encoding_of(stream.read(_SAMPLE_BYTES))

    @contextmanager
    def _bytes(self) -> Iterator[io.BufferedReader | gzip.GzipFile]:
        try:
            with self.path.open("rb") as stream:
                yield gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise SayhearError(f"{self.path}: this gzip file is damaged or cut short; copy it again") from None
        except UnicodeError as error:
            raise SayhearError(f"{self.path}: is not in that encoding ({error}); correct --encoding") from None
        except OSError as error:
            raise SayhearError(f"{self.path}: cannot be read ({error.strerror}); check the file") from None

    def warnings(self) -> list[str]:
        return code_page_warnings(self.name, self.encoding) if self._is_detected else []

    def read(self, characters: int) -> str:
        """The start of the text, with plain line ends."""
        with self._bytes() as stream, io.TextIOWrapper(stream, self.encoding, "sayhear-mark") as text:
            return text.read(characters).removeprefix("\ufeff")

    def chunks(self) -> Iterator[tuple[int, list[str]]]:
        """Runs of lines, each with its first line's number. Only CR and LF end a line, not U+2028."""
        number = 1
        with self._bytes() as stream, io.TextIOWrapper(stream, self.encoding, "sayhear-mark") as text:
            while chunk := text.read(_CHUNK_CHARACTERS) + text.readline(MAX_LINE_CHARACTERS + 1):
                lines = chunk.removesuffix("\n").split("\n")
                if len(lines[-1]) > MAX_LINE_CHARACTERS:
                    raise SayhearError(
                        f"{self.path}:{number + len(lines) - 1}: the line is over {MAX_LINE_CHARACTERS:,} "
                        "characters long; a listing has one clip to a line"
                    )
                # Files joined with `cat` keep their byte order marks; `copy` appends a Ctrl-Z.
                if "\ufeff" in chunk or "\x1a" in chunk:
                    lines = [line.lstrip("\ufeff").rstrip("\x1a") for line in lines]
                yield number, lines
                number += len(lines)

    def lines(self) -> Iterator[tuple[int, str]]:
        return (item for number, lines in self.chunks() for item in enumerate(lines, number))

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        return ((number, line) for number, line in self.lines() if line and not line.isspace())
