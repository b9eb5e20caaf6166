"""What components do in training, as Kaldi's do.

This covers natural-gradient updates, statistics and self-repair of nonlinearities, dropout, and gradient clipping.
"""

from __future__ import annotations

import functools

import torch
from torch import Tensor, nn

from sayhear.models.nnet3 import components
from sayhear.models.nnet3.components import Component, ComponentConfig, Shape
from sayhear.models.nnet3.natural_gradient import Preconditioner, Settings
from sayhear.nn.conv import pointwise
from sayhear.nn.layers import Scheduled, dropout


class Learning(Component):
    """A component with state. `numbers` holds the fields that training changes, and is saved with the weights."""

    tracked: tuple[str, ...] = ()

    def __init__(self, config: ComponentConfig) -> None:
        super().__init__(config)
        self.numbers = {tag: float(self.number(tag, 0)) for tag in self.tracked}

    def get_extra_state(self) -> Tensor:
        return torch.tensor(list(self.numbers.values()), dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.numbers = dict(zip(self.tracked, state.tolist(), strict=True))

    @property
    def learns(self) -> bool:
        return self.training and torch.is_grad_enabled()

    def begin_job(self) -> None:
        """Forget the state that belongs to another job's data."""

    def end_batch(self) -> None:
        """Called after a backward pass."""

    def drop_batch(self) -> None:
        """Called after a pass that failed."""

    def end_step(self, step: int) -> None:
        """Called after an update."""

    def frozen_config(self) -> ComponentConfig:
        numbers = {tag: (value,) for tag, value in self.numbers.items()}
        return self.config.model_copy(update={"fields": self.config.fields | numbers})


class Updatable(Learning):
    """A component that computes its own weight gradients, from the derivatives of the tensors in `watched`."""

    tracked: tuple[str, ...] = ("LearningRate",)
    weight_tags: tuple[str, ...]

    def __init__(self, config: ComponentConfig) -> None:
        super().__init__(config)
        for tag in self.weight_tags:
            if tag in config.fields and (array := self.array(tag)).numel():
                delattr(self, tag)
                self.register_parameter(tag, nn.Parameter(array))
        self.natural = True
        self.watched: list[Tensor] = []
        self._inputs: list[Tensor] = []

    def watch(self, x: Tensor, y: Tensor) -> Tensor:
        """Keep the input of one call, and ask for the derivative of its output."""
        if self.learns:
            self._inputs.append(x.detach())
            self.watched.append(y.requires_grad_())
        return y

    def take_rows(self, derivatives: list[Tensor | None]) -> tuple[Tensor, Tensor]:
        """The inputs and output derivatives of all calls that the loss depends on, with a row for each frame."""
        pairs = [(x, dy) for x, dy in zip(self._inputs, derivatives, strict=True) if dy is not None]
        x, dy = (torch.cat(calls, 1) if len(calls) > 1 else calls[0] for calls in zip(*pairs, strict=True))
        return x.flatten(0, 1), dy.flatten(0, 1)

    def gradients(self, derivatives: list[Tensor | None]) -> list[Tensor]:
        """The gradient of each parameter."""
        raise NotImplementedError

    def end_batch(self) -> None:
        super().end_batch()
        self.watched, self._inputs = [], []

    def drop_batch(self) -> None:
        super().drop_batch()
        self.watched, self._inputs = [], []


_STEPS_BETWEEN_CONSTRAINTS = 4


def towards_semi_orthogonal(matrix: Tensor, scale: float) -> None:
    """Take one step that moves all singular values to `scale`, or, if it is negative, to their common size."""
    wide = matrix if len(matrix) <= matrix.shape[1] else matrix.T
    gram = wide @ wide.T
    square = scale**2
    speed = 0.5
    if scale < 0:
        if not (trace := float(gram.trace())):
            return
        square = float(gram.square().sum()) / trace
        spread = square * len(gram) / trace  # 1 once they are even; far from that, a full step overshoots
        if spread > 1.02:
            speed /= 4 if spread > 1.1 else 2
    gram.diagonal().sub_(square)
    wide.sub_(gram @ wide, alpha=speed / square)


class Affine(Updatable, components.Affine):
    weight_tags = ("LinearParams", "Params", "BiasParams")

    def _pair(self, both: str, *each: str, default: float) -> list[float]:
        """A setting for the input's side and the output's, which the kinds store in different ways."""
        if isinstance(values := self.config.fields.get(both), tuple):
            return list(values)
        return [self.number(tag, default) for tag in each]

    def begin_job(self) -> None:
        ranks = self._pair("RankInOut", "RankIn", "RankOut", default=0)
        smoothings = self._pair("AlphaInOut", "Alpha", "Alpha", default=4.0)
        period, history = int(self.number("UpdatePeriod", 4)), self.number("NumSamplesHistory", 2000)
        self._preconditioners = [
            Preconditioner(Settings(int(rank), period, history, smoothing), ones)
            for rank, smoothing, ones in zip(ranks, smoothings, (self.has_bias, False), strict=True)
            if rank and self.natural and self.number("UseNaturalGradient", True)
        ]

    def forward(self, x: Tensor) -> Tensor:
        matrix, *bias = (weight.detach() for weight in self.parameters())
        x = x.contiguous()
        return self.watch(x, pointwise(x, matrix, *bias))

    def gradients(self, derivatives: list[Tensor | None]) -> list[Tensor]:
        x, dy = self.take_rows(derivatives)
        if len(self._preconditioners) < 2:
            return [dy.T @ x, *([dy.sum(0)] if self.has_bias else [])]
        # The inputs are preconditioned inside the product, because that is smaller than the inputs.
        coefficients, damped, factor = self._preconditioners[0].parts(x)
        dy = self._preconditioners[1](dy, factor).T
        projected = dy @ coefficients
        matrix = (dy @ x).addmm_(projected, damped[:, : x.shape[1]], alpha=-1)
        return [matrix, dy.sum(1) - projected @ damped[:, -1]] if self.has_bias else [matrix]

    @torch.no_grad()
    def end_step(self, step: int) -> None:
        if (scale := self.number("OrthonormalConstraint", 0)) and step % _STEPS_BETWEEN_CONSTRAINTS == 0:
            towards_semi_orthogonal(self.matrix, scale)


class PerElementScale(Updatable, components.PerElement):
    weight_tags = ("Params",)

    def begin_job(self) -> None:
        period, history = int(self.number("UpdatePeriod", 10)), self.number("NumSamplesHistory", 2000)
        settings = Settings(int(self.number("Rank", 0)), period, history, self.number("Alpha", 4))
        self._preconditioner = Preconditioner(settings) if settings.rank and self.natural else None

    def forward(self, x: Tensor) -> Tensor:
        return self.watch(x, x * self.array("Params").detach())

    def gradients(self, derivatives: list[Tensor | None]) -> list[Tensor]:
        rows = torch.mul(*self.take_rows(derivatives))
        return [(self._preconditioner(rows) if self._preconditioner else rows).sum(0)]


_RELU, _SIGMOID, _TANH = "RectifiedLinear", "Sigmoid", "Tanh"
_MAX_SLOPE = {_SIGMOID: 0.25, _TANH: 1.0}
_MIN_SLOPE = {_RELU: 0.05, _SIGMOID: 0.05, _TANH: 0.2}
_BATCH_NORM_DECAY = 0.8
_PEEPHOLES = Settings(rank=20, period=2, history=1000)


class Nonlinearity(Learning):
    """Tracks each unit's mean value and slope over every second batch of a job, and repairs saturated units."""

    tracked: tuple[str, ...] = ("Count",)
    parts: tuple[str, ...]

    def _limits(self, part: int) -> tuple[float, float, float]:
        """The lowest and highest mean slope of a healthy unit, and the strength of the repair."""
        raise NotImplementedError

    def begin_job(self) -> None:
        self.numbers["Count"] = 0.0
        self._batches = 0
        self._outputs: list[list[Tensor]] = [[] for _ in self.parts]
        self._repairs: list[Tensor | None] = [None] * len(self.parts)

    def observe(self, part: int, x: Tensor, y: Tensor) -> Tensor:
        if self.learns:
            output = y.detach()
            if self._batches % 2 == 0:
                self._outputs[part].append(output)
            if (repair := self._repairs[part]) is not None and x.requires_grad:
                # A unit that saturates is pulled back towards zero, from whichever side it is on.
                kind = self.parts[part]
                push = repair if kind == _RELU else repair * (output if kind == _TANH else 2 * output - 1)
                x.register_hook(lambda gradient: gradient + push)
        return y

    def drop_batch(self) -> None:
        super().drop_batch()
        self._outputs = [[] for _ in self.parts]

    def end_batch(self) -> None:
        super().end_batch()
        self._batches += 1
        if not self._outputs[0]:
            return
        values, slopes = (self.array(tag).view(len(self.parts), -1) for tag in ("ValueAvg", "DerivAvg"))
        frames = sum(y.numel() for y in self._outputs[0]) / values.shape[1]
        self.numbers["Count"] += frames
        for part, kind in enumerate(self.parts):
            outputs = self._outputs[part]
            y = (torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0]).flatten(0, 1)
            slope = y.sign() if kind == _RELU else y * (1 - y) if kind == _SIGMOID else 1 - y * y
            values[part].lerp_(y.mean(0), frames / self.numbers["Count"])
            slopes[part].lerp_(slope.mean(0), frames / self.numbers["Count"])
            least, greatest, strength = self._limits(part)
            directions = (slopes[part] < least).float()
            if kind == _RELU:
                directions = (slopes[part] > greatest).float() - directions
            self._outputs[part] = []
            self._repairs[part] = directions * strength if strength and directions.any() else None

    def saturations(self) -> list[float]:
        """For each sigmoid and tanh, how far its mean slope is below its steepest."""
        slopes = self.array("DerivAvg").view(len(self.parts), -1).mean(1).tolist()
        known = zip(self.parts, slopes, strict=True) if self.numbers["Count"] else ()
        return [1 - slope / _MAX_SLOPE[kind] for kind, slope in known if kind in _MAX_SLOPE]


class Function(Nonlinearity, components.Function):
    def __init__(self, config: ComponentConfig) -> None:
        # Kaldi leaves the statistics empty until there are any.
        width = Shape(shape=(int(components.Function(config).outputs),))
        super().__init__(config.model_copy(update={"fields": config.fields | {"ValueAvg": width, "DerivAvg": width}}))
        self.parts = (config.kind,)

    def _limits(self, part: int) -> tuple[float, float, float]:
        least = self.number("SelfRepairLowerThreshold", _MIN_SLOPE[self.config.kind])
        return least, self.number("SelfRepairUpperThreshold", 0.95), self.number("SelfRepairScale", 0)

    def forward(self, x: Tensor) -> Tensor:
        return self.observe(0, x, super().forward(x))


class LstmCell(Updatable, Nonlinearity, components.LstmCell):
    tracked = ("LearningRate", "Count")
    weight_tags = ("Params",)
    parts = (_SIGMOID, _SIGMOID, _TANH, _SIGMOID, _TANH)

    def begin_job(self) -> None:
        super().begin_job()
        self._preconditioner = Preconditioner(_PEEPHOLES)
        self._repair_config = self.array("SelfRepairConfig").tolist()

    def _limits(self, part: int) -> tuple[float, float, float]:
        return self._repair_config[part], 1.0, self._repair_config[len(self.parts) + part]

    def _activate(self, part: int, x: Tensor) -> Tensor:
        if self.learns and not self.watched:
            self.watched.append(self.array("Params"))
        return self.observe(part, x, super()._activate(part, x))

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
        if untrained:
            self.array("StatsVar").fill_(1)

    def forget(self) -> None:
        if not self.number("TestMode", False):
            self.numbers["Count"] = 0.0

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.number("TestMode", False):
            return super().forward(x)
        mean, variance = self.array("StatsMean"), self.array("StatsVar")
        eps = self.number("Epsilon", 1e-3)
        rows = x.reshape(-1, len(mean))
        y, batch_mean, inverse_std = torch.native_batch_norm(rows, None, None, None, None, True, 0.0, eps)
        self.numbers["Count"] += len(rows)
        with torch.no_grad():
            share = len(rows) / self.numbers["Count"]
            shift = batch_mean - mean
            variance.lerp_(inverse_std.pow(-2).sub_(eps).addcmul_(shift, shift, value=1 - share), share)
            mean.add_(shift, alpha=share)
        rms = self.number("TargetRms", 1)
        return y.view_as(x) if rms == 1 else y.view_as(x) * rms

    def end_step(self, step: int) -> None:
        if not self.number("TestMode", False):
            self.numbers["Count"] *= _BATCH_NORM_DECAY


class _DropoutBase(Learning, Scheduled):
    tracked = ("DropoutProportion", "DropoutPerFrame")

    @property
    def rate(self) -> float:
        return self.numbers["DropoutProportion"]

    @rate.setter
    def rate(self, value: float) -> None:
        self.numbers["DropoutProportion"] = value

    @property
    def per_frame(self) -> bool:
        return bool(self.numbers["DropoutPerFrame"])

    @per_frame.setter
    def per_frame(self, value: bool) -> None:
        self.numbers["DropoutPerFrame"] = float(value)

    def frozen_config(self) -> ComponentConfig:
        """Only fields that the component already has are written, as only plain dropout has DropoutPerFrame."""
        current = {"DropoutProportion": (self.rate,), "DropoutPerFrame": (self.per_frame,)}
        fields = {tag: current.get(tag, value) for tag, value in self.config.fields.items()}
        return self.config.model_copy(update={"fields": fields})

    def _around_one(self, like: Tensor, *shape: int) -> Tensor:
        return like.new_empty(shape).uniform_(1 - 2 * self.rate, 1 + 2 * self.rate)


class Dropout(_DropoutBase):
    """Kaldi's dropout: training does not scale up the values that are kept, and inference scales all values down."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.rate:
            return x
        if not self.training:
            return x * (1 - self.rate)
        ones = torch.ones_like(x[:, :, :1] if self.per_frame else x)
        return x * dropout(ones, self.rate, True).sign_()


class GeneralDropout(_DropoutBase):
    """One mask serves all frames of a chunk."""

    def _widths(self) -> tuple[int, int]:
        if self.number("TimePeriod", 0) or self.number("SpecAugmentMaxProportion", 0):
            raise ValueError("dropout with a time period or with SpecAugment cannot be trained here")
        return super()._widths()

    def forward(self, x: Tensor) -> Tensor:
        if not self.rate or not self.training:
            return x
        block = int(self.number("BlockDim", self.inputs))
        shape = (len(x), 1, block)
        continuous = "Continuous" in self.config.fields
        mask = self._around_one(x, *shape) if continuous else dropout(x.new_ones(shape), self.rate, True)
        return x * mask.repeat(1, 1, self.inputs // block)


class DropoutMask(_DropoutBase, components.DropoutMask):
    def forward(self, x: Tensor) -> Tensor:
        shape = (*x.shape[:2], self.outputs)
        continuous = "Continuous" in self.config.fields
        if not self.training:
            return x.new_full(shape, 1.0 if continuous else 1 - self.rate)
        if continuous:
            return self._around_one(x, *shape)
        draws = torch.rand(shape, device=x.device)
        if self.outputs in (2, 3):  # an LSTM's input and forget gates are not closed together
            draws[:, :, 1] = 1 - draws[:, :, 0]
        return (draws >= self.rate).float()


def _clipped(gradient: Tensor, limit: float) -> Tensor:
    return gradient * (limit / gradient.norm(dim=2, keepdim=True)).clamp(max=1) if limit > 0 else gradient


class Truncation(Learning):
    """Clips the gradient that passes back through a recurrence, and at regular intervals zeroes a large one."""

    def begin_job(self) -> None:
        self._calls = 0

    def drop_batch(self) -> None:
        self._calls = 0

    def end_batch(self) -> None:
        self._calls = 0

    def _limited(self, call: int, gradient: Tensor) -> Tensor:
        delay, period = int(self.number("RecurrenceInterval", 1)), max(int(self.number("ZeroingInterval", 20)), 1)
        # The frames at which the gradient is zeroed differ from chunk to chunk.
        stops = (call * delay - torch.arange(len(gradient), device=gradient.device)) % period < delay
        stopped = stops[:, None, None] & (gradient.norm(dim=2, keepdim=True) > self.number("ZeroingThreshold", 15))
        return _clipped(gradient, self.number("ClippingThreshold", 30)).masked_fill(stopped, 0)

    def forward(self, x: Tensor) -> Tensor:
        if self.learns and x.requires_grad:
            self._calls += 1
            x = x.view_as(x)
            x.register_hook(functools.partial(self._limited, self._calls))
        return x * self.number("Scale", 1)


class GradientFilter(Component):
    """The identity, whose gradient is scaled or clipped."""

    def _filtered(self, gradient: Tensor) -> Tensor:
        gradient = gradient * self.number("BackpropScale", 1)
        limit = self.number("ClippingThreshold", 0)
        return _clipped(gradient, limit) if self.number("NormBasedClipping", True) else gradient.clamp(-limit, limit)

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad and (self.number("BackpropScale", 1) != 1 or self.number("ClippingThreshold", 0) > 0):
            x = x.view_as(x)
            x.register_hook(self._filtered)
        return x
