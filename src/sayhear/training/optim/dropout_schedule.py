"""Dropout that changes over a run, written as in Kaldi: `0,0@0.2,0.3@0.5,0`, or `lstm*=0,0.2,0 tdnn*=0.1,0`."""

from __future__ import annotations

import bisect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import AfterValidator

from sayhear.base.errors import suggest
from sayhear.nn.layers import Scheduled


def _share(written: str, what: str, whole: str) -> float:
    try:
        value = float(written)
    except ValueError:
        value = -1.0
    if not 0 <= value <= 1:
        raise ValueError(f"'{written[:20]}' in '{whole[:60]}' is no {what}; give a number from 0 to 1")
    return value


@dataclass(frozen=True)
class Curve:
    """Straight lines between points. Where two share a place the curve jumps, and has the later one's rate."""

    places: tuple[float, ...]
    rates: tuple[float, ...]
    evenly: str | None = None  # how to write it with evenly spread points, if that is not how it is read

    @classmethod
    def parse(cls, text: str) -> Curve:
        """The ends lie at 0 and 1. As in Kaldi, other points without a place lie at one half.

        Where that would be out of order, and Kaldi gives up, they are spread evenly between their placed neighbours.
        """
        points = [point.partition("@") for point in text.split(",")]
        if len(points) < 2:
            raise ValueError(f"'{text[:60]}' needs a first and a last rate; write {text[:20] or 0},{text[:20] or 0}")
        rates = tuple(_share(rate, "dropout rate", text) for rate, _, _ in points)
        placed = {index: _share(at, "share of the run", text) for index, (_, sign, at) in enumerate(points) if sign}
        for index, end in ((0, 0.0), (len(points) - 1, 1.0)):
            if placed.setdefault(index, end) != end:
                raise ValueError(f"the ends of '{text[:60]}' lie at 0 and 1; add a point before or after")
        indices, places = zip(*sorted(placed.items()), strict=True)
        if list(places) != sorted(places):
            raise ValueError(f"the places in '{text[:60]}' go backwards; put the points in the order of the run")
        even = np.interp(range(len(points)), indices, places).tolist()
        halves = [placed.get(index, 0.5) for index in range(len(points))]
        if halves != sorted(halves) or np.allclose(halves, even):
            return cls(tuple(even), rates)
        inner = (f"{rate:g}@{place:.3g}" for rate, place in zip(rates[1:-1], even[1:-1], strict=True))
        return cls(tuple(halves), rates, ",".join([f"{rates[0]:g}", *inner, f"{rates[-1]:g}"]))

    def at(self, done: float) -> float:
        if done <= 0 or done >= 1:
            return self.rates[0 if done <= 0 else -1]
        after = bisect.bisect_right(self.places, done)
        (start, end), (first, last) = self.places[after - 1 : after + 1], self.rates[after - 1 : after + 1]
        return first + (last - first) * (done - start) / (end - start)


def parse_schedule(text: str) -> list[tuple[str, Curve]]:
    """Each pattern with its curve."""
    items = [item.rpartition("=") for item in re.sub(r"\s*([,@=])\s*", r"\1", text).split()]
    if not items or any("=" in pattern or (sign and not pattern) for pattern, sign, _ in items):
        raise ValueError(f"'{text[:60]}' is no dropout schedule; write it as 0,0.2,0 or as PATTERN=0,0.2@0.25,0")
    return [(pattern or "*", Curve.parse(curve)) for pattern, _, curve in items]


def _checked(text: str) -> str:
    parse_schedule(text)
    return text


ScheduleText = Annotated[str, AfterValidator(_checked)]


class DropoutSchedule:
    """A schedule laid over a model's dropouts. Of the patterns that match a name, the last one holds."""

    def __init__(self, text: str | None, per_frame: bool | None, dropouts: Mapping[str, Scheduled]) -> None:
        self._dropouts, self._per_frame, self._curves = dropouts, per_frame, dict[str, Curve]()
        self.warnings: list[str] = []
        for pattern, curve in parse_schedule(text) if text else ():
            matches = re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern)))).fullmatch
            self._curves |= (found := dict.fromkeys(filter(matches, dropouts), curve))
            if dropouts and not found:
                fix = suggest(pattern, dropouts)
                self.warnings.append(f"'{pattern}' has no effect, as no dropout has such a name; {fix:.300}")
            if curve.evenly:
                fix = f"to spread them evenly, write {curve.evenly}"
                self.warnings.append(f"points without @ lie at 0.5, as in Kaldi; {fix}")

    def apply(self, done: float) -> dict[str, float]:
        """Set the rates for this share of the run. The figure to log is the highest of them."""
        if self._per_frame is not None:
            for name in self._curves or self._dropouts:
                self._dropouts[name].per_frame = self._per_frame
        for name, curve in self._curves.items():
            self._dropouts[name].rate = curve.at(done)
        return {"dropout": max(self._dropouts[name].rate for name in self._curves)} if self._curves else {}
