"""How long a run is: a count of steps, or as many as fit a time limit at the speed measured so far."""

from __future__ import annotations

import math
import time

from sayhear.training.config import TrainerConfig

_STEPS_BEFORE_ANY_IS_TIMED = 1000
_SECONDS_TO_EXIT = 3.0


def step_limit(config: TrainerConfig, steps_per_epoch: int) -> int | None:
    limits = [limit for limit in (config.steps, math.ceil((config.epochs or 0) * steps_per_epoch)) if limit]
    return min(limits, default=None)


class RunLength:
    def __init__(self, config: TrainerConfig) -> None:
        self._seconds = None if config.minutes is None else config.minutes * 60
        self._sitting_seconds = 60 * (config.pause_after_minutes or math.inf)
        self._started = self._zero = time.monotonic()
        self.steps: int | None = None
        self.closing_seconds: float | None = None  # held back for the last validation and for saving, once timed

    def begin(self, started: float, steps: int | None, spent_seconds: float, finished: bool) -> None:
        """A sitting that has been prepared since `started`, of a run that has already spent so much of its time."""
        # Preparation counts against a time limit, but a large corpus must not leave no time to train.
        preparing = min(time.monotonic() - started, 0.1 * ((self._seconds or math.inf) - spent_seconds))
        self.steps, self._started = steps, started
        self._zero = time.monotonic() - spent_seconds - (0 if finished else preparing)

    @property
    def pause_due(self) -> bool:
        return time.monotonic() - self._started > self._sitting_seconds

    @property
    def spent_seconds(self) -> float:
        return time.monotonic() - self._zero

    def total(self, step: int, closing_guess: float = 0.0) -> int:
        """The steps that the run will have taken at its end, as seen after `step` of them.

        Under a time limit the share of steps taken is the share of time spent, so the schedule reaches its end
        with the time, however the machine's speed changes on the way.
        """
        if self._seconds is None:
            return self.steps or 0
        fitting = _STEPS_BEFORE_ANY_IS_TIMED
        if step:
            closing = closing_guess if self.closing_seconds is None else self.closing_seconds
            usable = self._seconds - min(closing + _SECONDS_TO_EXIT, self._seconds / 4)
            fitting = max(math.floor(step * usable / self.spent_seconds), step)
        return min(fitting, self.steps or fitting)
