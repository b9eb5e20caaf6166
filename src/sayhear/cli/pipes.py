"""Standard output and error, whose reader may leave early, as `head` does. The command still does its work."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from sayhear.base import console


class _Stream:
    """Drops what is written once the reader has gone."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self.reader_has_gone = stream, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _on_error(self, error: OSError) -> None:
        console.discard_output(self._stream)
        if not isinstance(error, BrokenPipeError | ConnectionResetError):
            raise error
        self.reader_has_gone = True

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError as error:
            self._on_error(error)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._on_error(error)


@contextmanager
def outliving_readers() -> Iterator[None]:
    with ExitStack() as stack:
        for redirect, stream in ((redirect_stdout, sys.stdout), (redirect_stderr, sys.stderr)):
            # A stream is None if the shell closed it, as with `>&-`.
            lasting = _Stream(stream or stack.enter_context(open(os.devnull, "w")))  # noqa: PTH123
            stack.enter_context(redirect(lasting))
            stack.callback(lasting.flush)
        yield


def reader_has_gone() -> bool:
    """For a command whose only result is what it prints, and which may therefore stop."""
    return isinstance(sys.stdout, _Stream) and sys.stdout.reader_has_gone
