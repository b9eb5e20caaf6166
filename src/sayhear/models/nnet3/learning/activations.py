"""Nonlinearities and batch norm in training: their statistics, and the repair of units that have stopped responding."""

from __future__ import annotations

import torch
from torch import Tensor

from sayhear.models.nnet3 import components
from sayhear.models.nnet3.components import ComponentConfig, Shape
from sayhear.models.nnet3.learning.base import Learning, Updatable
from sayhear.models.nnet3.learning.natural import Preconditioner, Settings

_RELU, _SIGMOID, _TANH = "RectifiedLinear", "Sigmoid", "Tanh"
_STEEPEST = {_SIGMOID: 0.25, _TANH: 1.0}
_LEAST_SLOPE = {_RELU: 0.05, _SIGMOID: 0.05, _TANH: 0.2}
_BATCH_NORM_DECAY = 0.8
_PEEPHOLES = Settings(rank=20, period=2, history=1000)


class Squashing(Learning):
    """It keeps the mean value and slope of each unit of its `parts`, over every other batch of one job."""

    tracked: tuple[str, ...] = ("Count",)
    parts: tuple[str, ...]

    def _limits(self, part: int) -> tuple[float, float, float]:
        """The least and the greatest mean slope of a sound unit, and the strength of the repair."""
        raise NotImplementedError

    def begin_job(self) -> None:
        self.numbers["Count"], self._batches = 0.0, 0
        self._seen: list[list[Tensor]] = [[] for _ in self.parts]
        self._repairs: list[Tensor | None] = [None] * len(self.parts)

    def observe(self, part: int, x: Tensor, y: Tensor) -> Tensor:
        if self.learns:
            seen = y.detach()
            self._seen[part] += [seen] * (self._batches % 2 == 0)
            if (repair := self._repairs[part]) is not None and x.requires_grad:
                # A unit that saturates is pulled back towards zero, from whichever side it is on.
                kind = self.parts[part]
                push = repair if kind == _RELU else repair * (seen if kind == _TANH else 2 * seen - 1)
                x.register_hook(lambda gradient: gradient + push)
        return y

    def drop_batch(self) -> None:
        super().drop_batch()
        self._seen = [[] for _ in self.parts]

    def end_batch(self) -> None:
        super().end_batch()
        self._batches += 1
        if not self._seen[0]:
            return
        values, slopes = (self.array(tag).view(len(self.parts), -1) for tag in ("ValueAvg", "DerivAvg"))
        self.numbers["Count"] += (frames := sum(y.numel() for y in self._seen[0]) / values.shape[1])
        for part, kind in enumerate(self.parts):
            own = self._seen[part]
            y = (torch.cat(own, 1) if len(own) > 1 else own[0]).flatten(0, 1)
            slope = y.sign() if kind == _RELU else y * (1 - y) if kind == _SIGMOID else 1 - y * y
            values[part].lerp_(y.mean(0), frames / self.numbers["Count"])
            slopes[part].lerp_(slope.mean(0), frames / self.numbers["Count"])
            least, greatest, strength = self._limits(part)
            faults = (slopes[part] < least).float()
            if kind == _RELU:
                faults = (slopes[part] > greatest).float() - faults
            self._seen[part], self._repairs[part] = [], faults * strength if strength and faults.any() else None

    def saturations(self) -> list[float]:
        """For each sigmoid and tanh, how far its mean slope is below its steepest."""
        slopes = self.array("DerivAvg").view(len(self.parts), -1).mean(1).tolist()
        known = zip(self.parts, slopes, strict=True) if self.numbers["Count"] else ()
        return [1 - slope / _STEEPEST[kind] for kind, slope in known if kind in _STEEPEST]


class Function(Squashing, components.Function):
    def __init__(self, config: ComponentConfig) -> None:
        # Kaldi leaves the statistics empty until there are any.
        width = Shape(shape=(int(components.Function(config).outputs),))
        super().__init__(config.model_copy(update={"fields": config.fields | {"ValueAvg": width, "DerivAvg": width}}))
        self.parts = (config.kind,)

    def _limits(self, part: int) -> tuple[float, float, float]:
        least = self.number("SelfRepairLowerThreshold", _LEAST_SLOPE[self.config.kind])
        return least, self.number("SelfRepairUpperThreshold", 0.95), self.number("SelfRepairScale", 0)

    def forward(self, x: Tensor) -> Tensor:
        return self.observe(0, x, super().forward(x))


class LstmCell(Updatable, Squashing, components.LstmCell):
    tracked = ("LearningRate", "Count")
    weight_tags = ("Params",)
    parts = (_SIGMOID, _SIGMOID, _TANH, _SIGMOID, _TANH)

    def begin_job(self) -> None:
        super().begin_job()
        self._preconditioner, self._repair_config = Preconditioner(_PEEPHOLES), self.array("SelfRepairConfig").tolist()

    def _limits(self, part: int) -> tuple[float, float, float]:
        return self._repair_config[part], 1.0, self._repair_config[len(self.parts) + part]

    def _squashed(self, part: int, x: Tensor) -> Tensor:
        if self.learns and not self.watched:
            self.watched.append(self.array("Params"))
        return self.observe(part, x, super()._squashed(part, x))

    def gradients(self, derivatives: list[Tensor | None]) -> list[Tensor]:
        [gradient] = derivatives
        assert gradient is not None
        return [self._preconditioner(gradient) if self.natural else gradient]


class BatchNorm(Learning, components.BatchNorm):
    tracked = ("Count",)

    def __init__(self, config: ComponentConfig) -> None:
        """Without statistics it starts as the identity, so that an untrained model can be run and stored."""
        untrained = config.fields.get("Count", (0,)) == (0,)
        super().__init__(
            config.model_copy(update={"fields": config.fields | {"Count": (1.0,)}}) if untrained else config
        )

    def forget(self) -> None:
        if not self.number("TestMode", False):
            self.numbers["Count"] = 0.0

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.number("TestMode", False):
            return super().forward(x)
        mean, variance, eps = self.array("StatsMean"), self.array("StatsVar"), self.number("Epsilon", 1e-3)
        rows = x.reshape(-1, len(mean))
        y, own_mean, inverse = torch.native_batch_norm(rows, None, None, None, None, True, 0.0, eps)
        self.numbers["Count"] += len(rows)
        with torch.no_grad():
            share, shift = len(rows) / self.numbers["Count"], own_mean - mean
            variance.lerp_(inverse.pow(-2).sub_(eps).addcmul_(shift, shift, value=1 - share), share)
            mean.add_(shift, alpha=share)
        return y.view_as(x) if (size := self.number("TargetRms", 1)) == 1 else y.view_as(x) * size

    def end_step(self, step: int) -> None:
        if not self.number("TestMode", False):
            self.numbers["Count"] *= _BATCH_NORM_DECAY
