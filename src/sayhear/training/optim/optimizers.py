"""Optimizer settings, and building one for a model."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import nn

from sayhear.base.schema import Config
from sayhear.training.optim.muon import Muon
from sayhear.training.optim.novograd import NovoGrad
from sayhear.training.optim.summed_sgd import SummedSGD

Decay = Annotated[float, Field(ge=0, lt=1)]

_NOT_HIDDEN = re.compile(r"^(head|quantizer|mean|log_deviation|speakers|encoder\.embedding)\b|\.mixing$|\.distance_")
_ADAM = ("betas", "eps", "weight_decay", "amsgrad")
# Each optimizer with the settings that it takes beside the rate. One left unset has the optimizer's default.
_OPTIMIZERS: dict[str, tuple[Callable[..., torch.optim.Optimizer], tuple[str, ...]]] = {
    "adamw": (torch.optim.AdamW, _ADAM),
    "adam": (torch.optim.Adam, _ADAM),
    "radam": (functools.partial(torch.optim.RAdam, decoupled_weight_decay=True, foreach=True), _ADAM[:3]),
    "muon": (Muon, ("betas", "eps", "weight_decay", "momentum")),
    "novograd": (NovoGrad, (*_ADAM, "grad_averaging", "luc", "luc_trust", "luc_eps")),
    "sgd": (torch.optim.SGD, ("weight_decay", "momentum", "dampening", "nesterov")),
    "summed_sgd": (SummedSGD, ("momentum",)),
    "adadelta": (torch.optim.Adadelta, ("eps", "weight_decay", "rho")),
    "adagrad": (torch.optim.Adagrad, ("eps", "weight_decay", "lr_decay", "initial_accumulator_value")),
    "adamax": (torch.optim.Adamax, ("betas", "eps", "weight_decay")),
    "rmsprop": (torch.optim.RMSprop, ("eps", "weight_decay", "momentum", "alpha", "centered")),
}


class OptimizerConfig(Config):
    name: Literal[
        "adamw", "adam", "radam", "muon", "novograd", "sgd", "summed_sgd", "adadelta", "adagrad", "adamax", "rmsprop"
    ] = "adamw"
    lr: float = Field(1e-3, gt=0, le=1e30)  # an update must fit float32
    weight_decay: NonNegativeFloat | None = None
    betas: tuple[Decay, Decay] | None = None
    eps: NonNegativeFloat | None = None
    momentum: Decay | None = None
    amsgrad: bool | None = None
    grad_averaging: bool | None = None
    luc: bool | None = None
    luc_trust: PositiveFloat | None = None
    luc_eps: NonNegativeFloat | None = None
    dampening: Decay | None = None
    nesterov: bool | None = None
    rho: Decay | None = None
    lr_decay: NonNegativeFloat | None = None
    initial_accumulator_value: NonNegativeFloat | None = None
    alpha: Decay | None = None
    centered: bool | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(exclude={"name", "lr"}, exclude_none=True)

    @model_validator(mode="after")
    def _all_apply(self) -> Self:
        if foreign := [key for key in self.settings if key not in _OPTIMIZERS[self.name][1]]:
            raise ValueError(f"{self.name} takes no {' or '.join(foreign)}; remove it or set it to null")
        if self.nesterov and (not self.momentum or self.dampening):
            raise ValueError("nesterov needs a momentum above 0 and no dampening; set momentum")
        return self


def build_optimizer(config: OptimizerConfig, model: nn.Module) -> torch.optim.Optimizer:
    named = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    if config.name == "muon":
        # Muon is for hidden layers that mix channels: not for depthwise kernels, tables or the rows of an output.
        hidden = {name for name, w in named.items() if w.ndim > 1 and w.shape[1] > 1 and not _NOT_HIDDEN.search(name)}
        matrices = [weight for name, weight in named.items() if name in hidden]
        others = [weight for name, weight in named.items() if name not in hidden]
        return Muon(matrices, others, lr=config.lr, **config.settings)
    fused = {"fused": True} if config.name in ("adam", "adamw") else {}
    return _OPTIMIZERS[config.name][0](named.values(), lr=config.lr, **config.settings, **fused)
