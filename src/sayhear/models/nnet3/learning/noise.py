"""The kinds of dropout, and the components that only change gradients."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from sayhear.models.nnet3 import components
from sayhear.models.nnet3.components import Component, ComponentConfig
from sayhear.models.nnet3.learning.base import Learning
from sayhear.nn.dropout import Scheduled, dropout


class _Dropping(Learning, Scheduled):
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
        """Only plain dropout has a choice of masks."""
        own = {"DropoutProportion": (self.rate,), "DropoutPerFrame": (self.per_frame,)}
        fields = {tag: own.get(tag, value) for tag, value in self.config.fields.items()}
        return self.config.model_copy(update={"fields": fields})

    def _around_one(self, like: Tensor, *shape: int) -> Tensor:
        return like.new_empty(shape).uniform_(1 - 2 * self.rate, 1 + 2 * self.rate)


class Dropout(_Dropping):
    """What is kept is not scaled up. Outside training, all is scaled down instead."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.rate:
            return x
        if not self.training:
            return x * (1 - self.rate)
        ones = torch.ones_like(x[:, :, :1] if self.per_frame else x)
        return x * dropout(ones, self.rate, True).sign_()


class GeneralDropout(_Dropping):
    """One mask serves all frames of a chunk."""

    def _widths(self) -> tuple[int, int]:
        if self.number("TimePeriod", 0) or self.number("SpecAugmentMaxProportion", 0):
            raise ValueError("dropout with a time period or with SpecAugment cannot be trained here")
        return super()._widths()

    def forward(self, x: Tensor) -> Tensor:
        if not self.rate or not self.training:
            return x
        shape = (len(x), 1, block := int(self.number("BlockDim", self.inputs)))
        continuous = "Continuous" in self.config.fields
        mask = self._around_one(x, *shape) if continuous else dropout(x.new_ones(shape), self.rate, True)
        return x * mask.repeat(1, 1, self.inputs // block)


class DropoutMask(_Dropping, components.DropoutMask):
    def forward(self, x: Tensor) -> Tensor:
        shape, continuous = (*x.shape[:2], self.outputs), "Continuous" in self.config.fields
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
    """It limits the gradient that passes back through a recurrence, and now and then stops a large one."""

    def begin_job(self) -> None:
        self._uses = 0

    def drop_batch(self) -> None:
        self._uses = 0

    def end_batch(self) -> None:
        self._uses = 0

    def _limited(self, use: int, gradient: Tensor) -> Tensor:
        delay, period = int(self.number("RecurrenceInterval", 1)), max(int(self.number("ZeroingInterval", 20)), 1)
        # Each chunk has its stops at other frames.
        stops = (use * delay - torch.arange(len(gradient), device=gradient.device)) % period < delay
        stopped = stops[:, None, None] & (gradient.norm(dim=2, keepdim=True) > self.number("ZeroingThreshold", 15))
        return _clipped(gradient, self.number("ClippingThreshold", 30)).masked_fill(stopped, 0)

    def forward(self, x: Tensor) -> Tensor:
        if self.learns and x.requires_grad:
            self._uses += 1
            (x := x.view_as(x)).register_hook(functools.partial(self._limited, self._uses))
        return x * self.number("Scale", 1)


class GradientFilter(Component):
    """The identity, whose gradient is scaled or clipped."""

    def _filtered(self, gradient: Tensor) -> Tensor:
        gradient, limit = gradient * self.number("BackpropScale", 1), self.number("ClippingThreshold", 0)
        return _clipped(gradient, limit) if self.number("NormBasedClipping", True) else gradient.clamp(-limit, limit)

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad and (self.number("BackpropScale", 1) != 1 or self.number("ClippingThreshold", 0) > 0):
            (x := x.view_as(x)).register_hook(self._filtered)
        return x
