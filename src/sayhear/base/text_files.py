"""Reading the user's text files, in whatever encoding and with whatever line ends they were saved."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import chardet

from sayhear.base.errors import OptionError, SayhearError

# What editors and spreadsheets save today, each with its prior. A few Western words often score a little higher in
# another code page, whereas real text of that code page scores far higher.
_PRIORS = {
    **dict.fromkeys(("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"), 1.0),
    **dict.fromkeys(("cp1250", "cp1254", "cp1257", "iso8859-2"), 0.8),
    **dict.fromkeys(("cp874", "cp1251", "cp1253", "cp1255", "cp1256", "koi8-r"), 0.3),
    **dict.fromkeys(("big5", "cp932", "cp949", "euc-jp", "gb18030"), 0.8),
}
_LEAST_BYTES = 10
"""chardet does not look for UTF-16 in fewer bytes."""


def encoding_of(content: bytes) -> str:
    """The name of Python's codec for a text that starts with `content`."""
    sample = content * _LEAST_BYTES if len(content) < _LEAST_BYTES and len(content) % 2 == 0 else content
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, max_bytes=len(sample) + 1, include_encodings=_PRIORS, compat_names=False
    )
    name = max(guesses, key=lambda guess: guess["confidence"] * _PRIORS.get(guess["encoding"] or "", 1))["encoding"]
    return "utf-8" if name is None or name == "ascii" or (is_code_page(name) and _is_damaged_utf8(content)) else name


def is_code_page(encoding: str) -> bool:
    """Whether this is a legacy encoding, which bytes can suggest but not prove."""
    return not encoding.startswith("utf")


def unicode_encoding_of(content: bytes) -> str:
    """The encoding of a text that must be Unicode, as no option could correct a guess. A code page fails to decode."""
    encoding = encoding_of(content)
    return "utf-8" if is_code_page(encoding) else encoding


def code_page_warnings(name: object, encoding: str) -> list[str]:
    guessed = f"{name}: is not UTF-8, and is read as {encoding}; if its letters come out wrong, save it as UTF-8"
    return [guessed] if is_code_page(encoding) else []


def _is_damaged_utf8(content: bytes) -> bool:
    """One stray byte makes a detector rule out UTF-8, which would garble every sound line in silence."""
    lines = [line.decode(errors="replace") for line in content.splitlines() if not line.isascii()]
    return sum("\ufffd" not in line for line in lines) * 4 > len(lines)


def codec_named(encoding: str | None) -> str | None:
    if encoding is None:
        return None
    try:
        "a".encode(encoding)  # Unlike a look-up, this refuses codecs such as base64.
    except (LookupError, TypeError, ValueError):
        problem = f"{encoding!r:.40} is unknown; give one such as utf-8, utf-16, cp1250 or gb18030"
        raise OptionError("encoding", "--encoding", problem) from None
    return codecs.lookup(encoding).name


MAX_LINE_CHARACTERS = 10_000_000

_UNDECODED = re.compile("[\ud800-\udfff]")
_CHUNK_CHARACTERS = 1 << 17
_SAMPLE_BYTES = 1 << 24

codecs.register_error("sayhear-mark", lambda error: ("\udcff", error.end))


def decode(content: bytes, encoding: str | None) -> str:
    """Bytes that do not decode become surrogates, which `is_decoded` finds."""
    return content.decode(encoding or encoding_of(content), "sayhear-mark").removeprefix("\ufeff")


def is_decoded(text: str) -> bool:
    return text.isascii() or not _UNDECODED.search(text)


class TextFile:
    """A text file, gzipped or not. Bytes that do not decode become surrogates, which `is_decoded` finds."""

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
