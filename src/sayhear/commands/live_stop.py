"""Ctrl-C and SIGTERM as the end of live audio, even while none is coming."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any, TypeVar

from sayhear.training.interrupts import on_stop_signals

T = TypeVar("T")


class _WaitEnded(BaseException):
    """Python resumes a blocked call after a signal, unless the handler raises."""


class Stop:
    """The first signal ends a wait at once, but lets computing go on. A second one interrupts anything."""

    def __init__(self) -> None:
        self.signal_number, self._waiting = 0, False

    def __bool__(self) -> bool:
        return bool(self.signal_number)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self:
            raise KeyboardInterrupt
        self.signal_number = number
        if self._waiting:
            raise _WaitEnded

    def on_signals(self) -> AbstractContextManager[None]:
        return on_stop_signals(self._note)

    def wait_for(self, call: Callable[[], T]) -> T | None:
        """What a call that may block gives, or None if a signal comes first."""
        try:
            try:
                self._waiting = True
                return None if self else call()
            finally:
                self._waiting = False
        except _WaitEnded:
            return None


class UntilStopped(io.RawIOBase):
    """The bytes of `source`, which end at a signal."""

    def __init__(self, source: io.BufferedIOBase, stop: Stop) -> None:
        self._source, self._stop = source, stop

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._stop.wait_for(lambda: self._source.read1(len(buffer))) or b""
        buffer[: len(content)] = content
        return len(content)
