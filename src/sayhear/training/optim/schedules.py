"""Schedules of the learning rate and of dropout. Both are pure functions of the run's progress."""

from __future__ import annotations

import bisect
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sayhear.base.errors import suggest
from sayhear.base.schema import Config
from sayhear.nn.layers import Scheduled

Share = Annotated[float, Field(ge=0, le=1)]

# When phases that are given in steps are squeezed into a shorter run, they take at most these shares of it.
_FITTED_WARMUP, _FITTED_PHASES = 0.2, 0.6
# The policies of NVIDIA's wav2vec 2.0 recipes, whose first and last rates are scales of the peak.
_SCALED = ("poly", "exp")


class ScheduleConfig(Config):
    """A warm-up, a hold at the peak, a decay of some `shape`, and a tail at `min_lr`; each may be empty."""

    shape: Literal[
        "constant", "linear", "cosine", "polynomial", "sqrt", "square", "inverse_sqrt", "inverse_power", "noam",
        "noam_peak", "stepwise", "poly", "exp", "geometric",
    ] = "constant"  # fmt: skip
    """The shape of the decay."""
    warmup_steps: NonNegativeInt | None = None
    """Steps of linear warm-up."""
    warmup_share: Share | None = None
    """The warm-up's share of the run."""
    hold_steps: NonNegativeInt | None = None
    """Steps at the peak rate."""
    hold_share: Share | None = None
    """The hold's share of the run."""
    tail_steps: NonNegativeInt | None = None
    """Final steps at `min_lr`."""
    tail_share: Share | None = None
    """The tail's share of the run."""
    min_lr: NonNegativeFloat = 0.0
    """The rate at which the decay ends."""
    final_lr: PositiveFloat | None = None
    """The rate at which `geometric` ends."""
    power: PositiveFloat | None = None
    """The decay's exponent, by default 0.5 for `inverse_power` and 1 for `poly`."""
    initial_lr_scale: Share | None = None
    """`poly` and `exp` start at this multiple of the peak, by default 0."""
    final_lr_scale: Share | None = None
    """`poly` and `exp` end at this multiple of the peak."""
    decay: float | None = Field(None, gt=0, le=1)
    """The factor for `stepwise` and `exp`. For `exp` it can follow from `final_lr_scale`."""
    every_steps: PositiveInt | None = None
    """`stepwise` decays at this interval."""
    milestones: tuple[PositiveInt, ...] | None = None
    """`stepwise` decays at these steps."""
    drop_after_hold: bool = False
    """Count `poly`'s decay from the start of the hold."""
    model_width: PositiveInt | None = None
    """The model width in `noam`'s formula."""
    decay_from_start: bool = False
    """Count a linear, cosine or polynomial decay from the start of the run."""
    num_steps: PositiveInt | None = None
    """End the decay at this step instead of the run's last."""
    per_epoch: bool = False
    """Count all lengths in epochs, and change the rate only between epochs."""
    fit: bool = True
    """Shorten a warm-up that is too long to a fifth of the run."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for phase in ("warmup", "hold", "tail"):
            if getattr(self, f"{phase}_steps") is not None and getattr(self, f"{phase}_share") is not None:
                raise ValueError(f"the {phase} is given both in steps and as a share; set one of them to null")
        spans = ("linear", "cosine", "polynomial")
        for what, value, shapes in (
            ("a hold", self.hold_steps or self.hold_share, (*spans, *_SCALED, "inverse_power")),
            ("a tail", self.tail_steps or self.tail_share, spans),
            ("decay_from_start", self.decay_from_start, spans),
            ("a power", self.power, ("polynomial", "inverse_power", "poly")),
            ("initial_lr_scale", self.initial_lr_scale, _SCALED),
            ("final_lr_scale", self.final_lr_scale, _SCALED),
            ("final_lr", self.final_lr, ("geometric",)),
            ("decay", self.decay, ("exp", "stepwise")),
            ("every_steps", self.every_steps, ("stepwise",)),
            ("milestones", self.milestones, ("stepwise",)),
            ("a model width", self.model_width, ("noam",)),
        ):
            if value and self.shape not in shapes:
                raise ValueError(f"{what} has no effect on the shape '{self.shape}'; set it to null")
        if self.drop_after_hold and self.shape != "poly":
            raise ValueError(f"drop_after_hold has no effect on the shape '{self.shape}'; set it to false")
        if self.shape in _SCALED and self.min_lr:
            raise ValueError(f"min_lr has no effect on the shape '{self.shape}'; give final_lr_scale instead")
        if self.shape == "exp" and not (self.decay or self.final_lr_scale):
            raise ValueError("an exponential decay never reaches 0; give final_lr_scale, such as 0.05, or decay")
        if self.shape == "geometric" and (not self.final_lr or self.min_lr):
            raise ValueError("a geometric decay ends at final_lr; give that, and no min_lr")
        if self.shape == "noam" and not self.model_width:
            raise ValueError("the Noam schedule needs the model's width; add it")
        if self.shape == "stepwise" and (not self.decay or (self.every_steps and self.milestones)):
            raise ValueError("a stepwise decay needs decay, and at most one of every_steps and milestones; set them")
        if self.per_epoch and self.shape in ("noam", *_SCALED):
            raise ValueError(f"the shape '{self.shape}' counts only steps; set per_epoch to false")
        if self.shape in ("inverse_power", "noam_peak") and not (self.warmup_steps or self.warmup_share):
            raise ValueError("this schedule decays relative to its warm-up; give it one")
        return self


@dataclass(frozen=True)
class Schedule:
    """A schedule laid over a run of `total` updates."""

    config: ScheduleConfig
    lr: float
    total: int
    end: int
    warmup: int
    hold: int
    tail: int
    asked_warmup: int
    squeezed: bool
    unit: int  # updates to each of the config's steps

    @classmethod
    def of(cls, config: ScheduleConfig, lr: float, total: int, timed: bool = False, epoch_steps: int = 1) -> Schedule:
        """Phases in steps are squeezed if the warm-up could never end, or if the run is `timed` and short."""
        unit = epoch_steps if config.per_epoch else 1
        steps = [count and count * unit for count in (config.warmup_steps, config.hold_steps, config.tail_steps)]
        shares = (config.warmup_share, config.hold_share, config.tail_share)
        end = total if timed and config.fit else (config.num_steps or 0) * unit or total
        asked = [count or int((share or 0) * end) for count, share in zip(steps, shares, strict=True)]
        scale = 1.0
        if config.fit and (fixed := sum(count or 0 for count in steps)) and (timed or (steps[0] or 0) >= total):
            scale = min(1.0, _FITTED_PHASES * total / fixed, _FITTED_WARMUP * total / (steps[0] or 1e-9))
        warmup, hold, tail = (math.ceil(n * scale) if count else n for n, count in zip(asked, steps, strict=True))
        return cls(config, lr, total, end, warmup, hold, tail, asked[0], scale < 1, unit)

    def rate(self, step: int) -> float:
        """The rate of the update that follows `step` finished ones."""
        config, warmup = self.config, self.warmup
        stair = 1 if self.squeezed else self.unit
        step -= step % stair
        if config.shape == "noam_peak":
            if (past := step + stair - warmup) <= 0:
                return self.lr * (step + stair) / warmup
            # It decays as after the warm-up that was asked for, or a squeezed one would soon lose its peak.
            return max(self.lr / math.sqrt(1 + past / max(self.asked_warmup, 1)), config.min_lr)
        if config.shape == "noam":
            # The peak is that of the warm-up as it was asked for, however it has been squeezed since.
            now, top = max(step, 1), max(warmup, 1)
            peak = self.lr / math.sqrt((config.model_width or 1) * max(self.asked_warmup, 1))
            rate = peak * min(now / top, math.sqrt(top / now))
            return max(rate, config.min_lr) if now > warmup else rate
        if config.shape in _SCALED:
            return self.lr * self._scale(step + 1)
        if warmup and step <= warmup:
            return self.lr * (step / warmup if self.tail else (step + 1) / (warmup + 1))
        if step < warmup + self.hold:
            return self.lr
        if config.shape == "geometric":
            return self.geometric(min((step - warmup) / max(self.end - 1 - warmup, 1), 1))
        return config.min_lr if step > self.end else self._decayed(step)

    def geometric(self, done: float) -> float:
        """The rate once this share of a geometric decay is done."""
        return self.lr * math.pow((self.config.final_lr or self.lr) / self.lr, done)

    def _scale(self, update: int) -> float:
        """The share of the peak for the policies that count updates from 1."""
        config, held = self.config, self.warmup + self.hold
        initial, final = config.initial_lr_scale or 0.0, config.final_lr_scale or 0.0
        if update <= self.warmup:
            return initial + (1 - initial) * update / self.warmup
        if update <= held:
            return 1.0
        if held >= self.end:
            return final
        update = min(update, self.end)
        if config.shape == "exp":
            decay = config.decay or math.pow(final, 1 / (self.end - held))
            return max(math.pow(decay, update - held), final)
        left = (self.end - update) / (self.end - (self.warmup if config.drop_after_hold else held))
        return final + (1 - final) * math.pow(left, config.power or 1)

    def _decayed(self, step: int) -> float:
        config, floor = self.config, self.config.min_lr
        match config.shape:
            case "constant":
                return self.lr
            case "stepwise":
                past = (step - self.warmup) // self.unit
                drops = past // (config.every_steps or 1)
                if config.milestones:
                    drops = sum(past >= at for at in config.milestones)
                return max(floor, self.lr * math.pow(config.decay or 1, drops))
            case "inverse_sqrt":
                return self.lr * math.sqrt((self.warmup + 1) / (step + 1))
            case "inverse_power":
                ratio = max(self.warmup, 1) / max(step - self.hold, 1)
                return max(floor, self.lr * math.pow(ratio, config.power or 0.5))
            case "sqrt":
                return max(floor, self.lr * math.sqrt(1 - step / self.end))
            case "square":
                return max(floor, self.lr * (1 - (step - self.warmup) / max(self.end - self.warmup, 1)) ** 2)
        start = self.warmup + self.hold
        done = min((step - (0 if config.decay_from_start else start)) / max(self.end - start - self.tail, 1), 1.0)
        left = (1 + math.cos(math.pi * done)) / 2 if config.shape == "cosine" else math.pow(1 - done, config.power or 1)
        return floor + (self.lr - floor) * left

    @property
    def peak(self) -> float:
        """The highest rate that an update of this run really uses."""
        turns = (0, max(self.warmup - 1, 0), self.warmup, self.warmup + 1, self.total - 1)
        return max(self.rate(min(step, self.total - 1)) for step in turns)


def _parse_fraction(written: str, what: str, whole: str) -> float:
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
        rates = tuple(_parse_fraction(rate, "dropout rate", text) for rate, _, _ in points)
        placed = {
            index: _parse_fraction(at, "share of the run", text) for index, (_, sign, at) in enumerate(points) if sign
        }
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
    """Each pattern of a dropout schedule, with its curve."""
    items = [item.rpartition("=") for item in re.sub(r"\s*([,@=])\s*", r"\1", text).split()]
    if not items or any("=" in pattern or (sign and not pattern) for pattern, sign, _ in items):
        raise ValueError(f"'{text[:60]}' is no dropout schedule; write it as 0,0.2,0 or as PATTERN=0,0.2@0.25,0")
    return [(pattern or "*", Curve.parse(curve)) for pattern, _, curve in items]


def _checked(text: str) -> str:
    parse_schedule(text)
    return text


ScheduleText = Annotated[str, AfterValidator(_checked)]


class DropoutSchedule:
    """Dropout rates that change over a run, written as in Kaldi: `0,0@0.2,0.3@0.5,0` or `lstm*=0,0.2,0 tdnn*=0.1,0`.

    If several patterns match a dropout layer's name, the last one holds.
    """

    def __init__(self, text: str | None, per_frame: bool | None, dropouts: Mapping[str, Scheduled]) -> None:
        self._dropouts = dropouts
        self._per_frame = per_frame
        self._curves: dict[str, Curve] = {}
        self.warnings: list[str] = []
        for pattern, curve in parse_schedule(text) if text else ():
            matches = re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern)))).fullmatch
            found = dict.fromkeys(filter(matches, dropouts), curve)
            self._curves |= found
            if dropouts and not found:
                fix = suggest(pattern, dropouts)
                self.warnings.append(f"'{pattern}' has no effect, as no dropout has such a name; {fix:.300}")
            if curve.evenly:
                fix = f"to spread them evenly, write {curve.evenly}"
                self.warnings.append(f"points without @ lie at 0.5, as in Kaldi; {fix}")

    def apply(self, done: float) -> dict[str, float]:
        """Set the rates for this share of the run. Returns the highest of them, to be logged."""
        if self._per_frame is not None:
            for name in self._curves or self._dropouts:
                self._dropouts[name].per_frame = self._per_frame
        for name, curve in self._curves.items():
            self._dropouts[name].rate = curve.at(done)
        return {"dropout": max(self._dropouts[name].rate for name in self._curves)} if self._curves else {}
