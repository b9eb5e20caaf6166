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
    def __init__(self, steps: int | None, minutes: float | None, spent_seconds: float) -> None:
        self.steps, self._seconds = steps, None if minutes is None else minutes * 60
        self._zero = time.monotonic() - spent_seconds
        self.closing_seconds = 0.0  # held back for the last validation and for saving

    @property
    def spent_seconds(self) -> float:
        return time.monotonic() - self._zero

    def total(self, step: int) -> int:
        """The steps that the run will have taken at its end, as seen after `step` of them.

        Under a time limit the share of steps taken is the share of time spent, so the schedule reaches its end
        with the time, however the machine's speed changes on the way.
        """
        if self._seconds is None:
            return self.steps or 0
        fitting = _STEPS_BEFORE_ANY_IS_TIMED
        if step:
            usable = self._seconds - min(self.closing_seconds + _SECONDS_TO_EXIT, self._seconds / 4)
            fitting = max(math.floor(step * usable / self.spent_seconds), step)
        return min(fitting, self.steps or fitting)
