"""Where a recording is quiet. A CTC model marks only a moment of each sound, so its blanks do not tell."""

from __future__ import annotations

from array import array

import numpy as np
import numpy.typing as npt

from sayhear.audio import Samples

KEPT_SECONDS = 0.75  # the most of a pause that a clip keeps at each end
_STEP_SECONDS = 0.01
_AROUND_SECONDS = 3.0  # the speech that a pause is compared with
_DEEPEST_DB, _QUIET_SHARE = 50.0, 0.35  # quiet is this share of the way up from the lowest level to that of speech
_NEAR_SECONDS = 1.5  # how far from its speech a clip's end is sought, so that it takes in no music


class Loudness:
    """The level of a recording through time."""

    def __init__(self, sample_rate: int) -> None:
        self._rate, self._hop = sample_rate, round(_STEP_SECONDS * sample_rate)
        self._step = self._hop / sample_rate
        self._powers, self._rest, self._samples = array("f"), np.zeros(0, np.float32), 0

    @property
    def seconds(self) -> float:
        return self._samples / self._rate

    def add(self, block: Samples) -> None:
        samples = np.concatenate([self._rest, block])
        whole = len(samples) - len(samples) % self._hop
        self._powers.extend(samples[:whole].reshape(-1, self._hop).var(axis=1).tolist())
        self._rest, self._samples = samples[whole:], self._samples + len(block)

    def _decibels(self, first: int, end: int) -> npt.NDArray[np.float64]:
        powers = np.pad(np.array(self._powers[first:end], np.float64), 1, "edge")
        return 10 * np.log10(np.convolve(powers, np.ones(3) / 3, "valid") + 1e-12)

    def pause(self, start: float, end: float) -> tuple[float, float]:
        """The longest and deepest quiet between two times."""
        first, last = max(round(start / self._step), 0), min(round(end / self._step), len(self._powers))
        if last <= first:
            return (middle := min(max((start + end) / 2, 0), self.seconds)), middle
        origin = max(first - (around := round(_AROUND_SECONDS / self._step)), 0)
        levels = self._decibels(origin, last + around)
        speech = float(np.quantile(levels, 0.9))
        levels = np.maximum(levels[first - origin : last - origin], speech - _DEEPEST_DB)
        depths = levels.min() + max(_QUIET_SHARE * (speech - levels.min()), 1.0) - levels
        runs = np.flatnonzero(np.diff(depths > 0, prepend=False, append=False)).reshape(-1, 2).tolist()
        begin, stop = max(runs, key=lambda run: float(depths[run[0] : run[1]].sum()))
        return (first + begin) * self._step, (first + stop) * self._step

    def cuts(self, earlier: float | None, later: float | None) -> tuple[float, float]:
        """Where one clip ends and the next begins, from when the speech of each does. None is the recording's edge."""
        start, end = earlier or 0.0, self.seconds if later is None else later
        if end - start > 2 * _NEAR_SECONDS:
            after, before = self.pause(start, start + _NEAR_SECONDS), self.pause(end - _NEAR_SECONDS, end)
        else:
            after = before = self.pause(start, end)
        latest = self.seconds if later is None and after == before else sum(after) / 2
        earliest = 0.0 if earlier is None and after == before else sum(before) / 2
        return min(after[0] + KEPT_SECONDS, latest), max(before[1] - KEPT_SECONDS, earliest)
