"""Progress and warnings, on standard error: a bar on a terminal, plain lines elsewhere."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from types import TracebackType
from typing import Self, TextIO

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SECONDS_BETWEEN_LINES = 15.0


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a transcript cannot drive the terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return text.replace("\n", "\\n")


def discard_output(stream: TextIO) -> None:
    """Point a failed stream at the null device, or its buffer would fail again at exit and change the exit status."""
    with suppress(OSError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


def say(message: str) -> None:
    """Print to standard error. If that is closed, the work goes on."""
    try:
        print(printable(message), file=sys.stderr, flush=True)
    except OSError:
        discard_output(sys.stderr)


def warn(message: str) -> None:
    say(f"warning: {message}")


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def some_of(names: Iterable[object], shown: int = 5, between: str = ", ") -> str:
    listed = [str(name) for name in names]
    return between.join(listed[:shown]) + (f" and {len(listed) - shown} more" if len(listed) > shown else "")


def clock(seconds: float) -> str:
    minutes, second = divmod(round(max(seconds, 0)), 60)
    hour, minute = divmod(minutes, 60)
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


class Progress:
    """A context that shows how far a job has come. Off a terminal, a short job prints nothing."""

    def __init__(self, label: str, total: float) -> None:
        self._label, self._total = label, total
        self._started = self._last_line = time.monotonic()
        self._bar = None
        if sys.stderr.isatty():
            from rich import console, progress

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(bar_width=20),
                progress.TextColumn("{task.fields[status]}", markup=False),
                console=console.Console(stderr=True),
                refresh_per_second=2,
                transient=True,
                redirect_stdout=False,
            )
            self._task = self._bar.add_task(label, total=total, status="")

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._bar:
            self._bar.stop()

    def update(self, done: float, status: str = "", seconds_left: float | None = None) -> None:
        """Report `done` out of the total. The time left is estimated unless it is given."""
        now = time.monotonic()
        if not self._bar and now - self._last_line < _SECONDS_BETWEEN_LINES:
            return
        share = min(done / self._total, 1.0) if self._total else 1.0
        if seconds_left is None:
            seconds_left = (now - self._started) * (1 - share) / max(share, 1e-9)
        text = "  ".join(part for part in (f"{share:.0%}", status, f"{clock(seconds_left)} left") if part)
        if self._bar:
            self._bar.update(self._task, completed=done, status=text)
        else:
            self._last_line = now
            say(f"{self._label} {text}")
