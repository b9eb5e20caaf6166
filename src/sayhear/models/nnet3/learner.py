"""A network in training, which may gain layers on the way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn

from sayhear.models.nnet3 import trainable
from sayhear.models.nnet3.components import KINDS, Component, ComponentConfig, Shape, build_component
from sayhear.models.nnet3.network import OUTPUT, Network, NetworkConfig, NodeConfig
from sayhear.models.nnet3.trainable import Learning, Updatable

C = TypeVar("C", bound=Component)

_MERE_STATISTICS = {"OderivRms", "ValueAvg", "DerivAvg"}
_TRAINED_KINDS: dict[str, type[Component]] = {
    **{kind: own for kind, own in KINDS.items() if kind != "SpecAugmentTimeMask"},
    **dict.fromkeys(("Affine", "NaturalGradientAffine", "Linear", "Tdnn"), trainable.Affine),
    **dict.fromkeys(("PerElementScale", "NaturalGradientPerElementScale"), trainable.PerElementScale),
    **dict.fromkeys(("RectifiedLinear", "Sigmoid", "Tanh"), trainable.Function),
    **dict.fromkeys(("NoOp", "ClipGradient"), trainable.GradientFilter),
    "LstmNonlinearity": trainable.LstmCell,
    "BatchNorm": trainable.BatchNorm,
    "Dropout": trainable.Dropout,
    "GeneralDropout": trainable.GeneralDropout,
    "DropoutMask": trainable.DropoutMask,
    "BackpropTruncation": trainable.Truncation,
}


@dataclass(frozen=True, eq=False)
class Part:
    """A component with its first values. Stages that hold the same one share it."""

    config: ComponentConfig
    arrays: dict[str, Tensor]
    estimate: Literal["transform", "scale"] | None = None  # its values are still to be measured on the data


@dataclass(frozen=True)
class Stage:
    nodes: tuple[NodeConfig, ...]
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, network: Network) -> Stage:
        pairs = zip(network.config.components, network.components, strict=True)
        return cls(network.config.nodes, tuple(Part(config, dict(own.state_dict())) for config, own in pairs))


def _built(part: Part) -> Component:
    component = build_component(part.config, _TRAINED_KINDS)
    with torch.no_grad():
        for tag, values in part.arrays.items():
            if values.numel():
                component.array(tag).copy_(values)
    return component


class Learner(nn.Module):
    """It holds the components of all stages from the start, so a run's tensors keep their names and shapes."""

    priors: Tensor

    def __init__(self, stages: Sequence[Stage]) -> None:
        super().__init__()
        self.built = {part: _built(part) for part in dict.fromkeys(part for stage in stages for part in stage.parts)}
        self.components = nn.ModuleList(self.built.values())
        self.networks = tuple(self.wired(stage.nodes, stage.parts) for stage in stages)
        self.stages, self.stage = stages, 0
        self.register_buffer("priors", torch.ones(self.networks[-1].outputs))
        self.begin_job(natural=True)

    def wired(self, nodes: tuple[NodeConfig, ...], parts: Sequence[Part]) -> Network:
        own = [self.built[part] for part in parts]
        return Network(NetworkConfig(nodes=nodes, components=tuple(component.config for component in own)), own)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.stage)

    def set_extra_state(self, state: Tensor) -> None:
        self.stage = int(state)

    @property
    def network(self) -> Network:
        return self.networks[self.stage]

    @property
    def device(self) -> torch.device:
        return self.priors.device

    @property
    def context(self) -> tuple[int, int]:
        """Enough for every stage."""
        before, after = zip(*(network.context for network in self.networks), strict=True)
        return max(before), max(after)

    @property
    def objective(self) -> str:
        return next(node.objective for node in self.network.config.nodes if node.name == OUTPUT)

    def in_use(self, kind: type[C]) -> list[C]:
        own = (self.built[part] for part in self.stages[self.stage].parts if part.config.name in self.network.used)
        return [component for component in own if isinstance(component, kind)]

    def begin_job(self, natural: bool) -> None:
        for component in self.components:
            if isinstance(component, Updatable):
                component.natural = natural
            if isinstance(component, Learning):
                component.begin_job()

    @property
    def saturates(self) -> bool:
        return any(own.config.kind in ("Sigmoid", "Tanh", "LstmNonlinearity") for own in self.built.values())

    def saturation(self) -> float:
        """The mean over all sigmoids and tanhs; 0 if there are none, or none has seen data."""
        found = [value for own in self.in_use(trainable.Squashing) for value in own.saturations()]
        return sum(found) / max(len(found), 1)

    def backward(self, loss: Tensor, decay: float) -> None:
        """Add to the weights' `grad`. `decay` multiplies each component's own L2 constant."""
        updated = [own for own in self.in_use(Updatable) if own.watched]
        derivatives = iter(torch.autograd.grad(loss, [y for own in updated for y in own.watched], allow_unused=True))
        with torch.no_grad():
            for own in updated:
                given: list[Tensor | None] = [next(derivatives) for _ in own.watched]
                if all(dy is None for dy in given):
                    continue
                l2, factor = own.number("L2Regularize", 0), own.number("LearningRateFactor", 1)
                for weight, gradient in zip(own.parameters(), own.gradients(given), strict=True):
                    gradient = gradient.add_(weight, alpha=2 * l2 * decay) if l2 else gradient
                    gradient = gradient * factor if factor != 1 else gradient
                    weight.grad = gradient if weight.grad is None else weight.grad + gradient
            for learning in self.in_use(Learning):
                learning.end_batch()

    def frozen(self) -> tuple[NetworkConfig, dict[str, Tensor]]:
        """The present stage as a plain `Network` has it."""
        own = [self.built[part] for part in self.stages[self.stage].parts]
        configs = tuple(one.frozen_config() if isinstance(one, Learning) else one.config for one in own)
        tensors = {
            f"components.{index}.{tag}": one.array(tag).detach().cpu()
            for index, one in enumerate(own)
            for tag, value in one.config.fields.items()
            if isinstance(value, Shape)
        }
        return NetworkConfig(nodes=self.network.config.nodes, components=configs), tensors

    def take(self, network: Network, stage: int) -> None:
        """Go on from a stored network of that stage. Raises ValueError if it has other components."""
        self.stage, stored = stage, {part.config.name: part for part in Stage.of(network).parts}
        for part in self.stages[stage].parts:
            own, name = self.built[part], part.config.name
            theirs, mine = _built(stored[name]).state_dict() if name in stored else {}, own.state_dict()
            fitting = {tag: values for tag, values in theirs.items() if tag in mine and values.shape == mine[tag].shape}
            if not theirs.keys() | mine.keys() <= fitting.keys() | _MERE_STATISTICS or name not in stored:
                raise ValueError(f"its component {name} is missing or has another shape")
            own.load_state_dict(mine | fitting)
