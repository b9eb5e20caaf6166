"""Printing a result as text or JSON, also to a pipe whose reader leaves early, as `head` does."""

from __future__ import annotations

import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from sayhear.base import console

# Exit statuses.
SOME_FAILED = 1
MISTAKE = 2
KILLED_BY_SIGNAL = 128  # plus the signal's number


def show(options: Namespace, as_json: object, *lines: str) -> None:
    """Print `as_json` if `--json` was given, and otherwise the lines."""
    if options.json:
        print(json.dumps(as_json, indent=2))
    else:
        print(console.printable("\n".join(lines)))


class _TolerantStream:
    """A text stream that drops what is written once its reader has gone."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.reader_has_gone = False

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
def tolerating_closed_pipes() -> Iterator[None]:
    """Let a command finish its work even if nobody reads its standard output or error any more."""
    with ExitStack() as stack:
        for redirect, stream in ((redirect_stdout, sys.stdout), (redirect_stderr, sys.stderr)):
            # A stream is None if the shell closed it, as with `>&-`.
            tolerant = _TolerantStream(stream or stack.enter_context(open(os.devnull, "w")))  # noqa: PTH123
            stack.enter_context(redirect(tolerant))
            stack.callback(tolerant.flush)
        yield


def reader_has_gone() -> bool:
    """Whether standard output is a closed pipe. A command whose only result is what it prints may then stop."""
    return isinstance(sys.stdout, _TolerantStream) and sys.stdout.reader_has_gone
