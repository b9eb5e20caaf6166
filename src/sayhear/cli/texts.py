"""The text that `speak` is given: an argument, a file or standard input, read a little at a time."""

from __future__ import annotations

import codecs
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.text_files import unicode_encoding_of

_CHUNK_BYTES = 1 << 16


def _decoded(stream: IO[bytes], name: object) -> Iterator[str]:
    content, line = stream.read(_CHUNK_BYTES), 1
    decoder = codecs.getincrementaldecoder(unicode_encoding_of(content))()
    held = ""  # a carriage return, until it is known whether a line feed follows
    while True:
        try:
            text = held + decoder.decode(content, final=not content)
            if "\0" in text:
                raise UnicodeDecodeError("", content, max(content.find(b"\0"), 0), 0, "")
        except UnicodeDecodeError as error:
            line += content.count(b"\n", 0, error.start)
            raise SayhearError(f"{name}:{line}: is not UTF-8 text; save it as UTF-8") from None
        held = "\r" * (text.endswith("\r") and bool(content))
        yield (text := text.removesuffix(held).replace("\r\n", "\n").replace("\r", "\n"))
        if not content:
            return
        content, line = stream.read(_CHUNK_BYTES), line + text.count("\n")


def file_named(text: str | None, file: str | None) -> str | None:
    """An argument that names an existing text file, such as notes.txt, means that file."""
    if text is not None and text.lower().endswith((".txt", ".md")) and os.path.isfile(text):  # noqa: PTH113
        return text
    return None if file == "-" else file


@contextmanager
def text_to_speak(text: str | None, file: str | None) -> Iterator[str | Iterable[str]]:
    if text is not None and file is not None:
        raise SayhearError("both TEXT and --file say what to speak; give one")
    if text is not None and file_named(text, None):
        console.say(f"Speaking what the file {text} holds.")
        text, file = None, text
    elif text is not None and text.lower().endswith(".txt") and len(text.split()) == 1:
        raise SayhearError(f"{text}: no such file; correct the path, or send these very words through standard input")
    if file not in (None, "-"):
        with Path(file or "").open("rb") as stream:
            yield _decoded(stream, file)
    elif text not in (None, "-"):
        yield text or ""
    elif sys.stdin is None or (text is None and file is None and sys.stdin.isatty()):
        raise SayhearError("there is no text to speak; give it as an argument, with --file, or on standard input")
    else:
        yield _decoded(sys.stdin.buffer, "standard input")
