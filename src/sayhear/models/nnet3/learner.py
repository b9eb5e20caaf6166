"""A network in training. It may grow by layers, and then passes through one stage for each."""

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

_STATISTICS = {"OderivRms", "ValueAvg", "DerivAvg"}
_TRAINED_KINDS: dict[str, type[Component]] = {
    **{kind: component for kind, component in KINDS.items() if kind != "SpecAugmentTimeMask"},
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
    """A component's config and initial values. Stages that hold the same part share its weights."""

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
        parts = (Part(config, {} if built.lacks_statistics else dict(built.state_dict())) for config, built in pairs)
        return cls(network.config.nodes, tuple(parts))


def _built(part: Part) -> Component:
    component = build_component(part.config, _TRAINED_KINDS)
    with torch.no_grad():
        for tag, values in part.arrays.items():
            if values.numel():
                component.array(tag).copy_(values)
    return component


class Learner(nn.Module):
    """Holds the components of all stages from the start, so that a run's tensors keep their names and shapes."""

    priors: Tensor

    def __init__(self, stages: Sequence[Stage]) -> None:
        super().__init__()
        self.built = {part: _built(part) for part in dict.fromkeys(part for stage in stages for part in stage.parts)}
        self.components = nn.ModuleList(self.built.values())
        self.networks = tuple(self.build_network(stage.nodes, stage.parts) for stage in stages)
        self.stages = stages
        self.stage = 0
        self.register_buffer("priors", torch.ones(self.networks[-1].outputs))
        self.begin_job(natural=True)

    def build_network(self, nodes: tuple[NodeConfig, ...], parts: Sequence[Part]) -> Network:
        components = [self.built[part] for part in parts]
        return Network(
            NetworkConfig(nodes=nodes, components=tuple(component.config for component in components)), components
        )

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
        """The left and right context that is enough for every stage."""
        before, after = zip(*(network.context for network in self.networks), strict=True)
        return max(before), max(after)

    @property
    def objective(self) -> str:
        return next(node.objective for node in self.network.config.nodes if node.name == OUTPUT)

    def in_use(self, kind: type[C]) -> list[C]:
        """The components of a class that the current stage's output needs."""
        components = (
            self.built[part] for part in self.stages[self.stage].parts if part.config.name in self.network.used
        )
        return [component for component in components if isinstance(component, kind)]

    def begin_job(self, natural: bool) -> None:
        for component in self.components:
            if isinstance(component, Updatable):
                component.natural = natural
            if isinstance(component, Learning):
                component.begin_job()

    @property
    def saturates(self) -> bool:
        return any(
            component.config.kind in ("Sigmoid", "Tanh", "LstmNonlinearity") for component in self.built.values()
        )

    def saturation(self) -> float:
        """The mean over all sigmoids and tanhs; 0 if there are none, or none has seen data."""
        found = [value for component in self.in_use(trainable.Nonlinearity) for value in component.saturations()]
        return sum(found) / max(len(found), 1)

    def backward(self, loss: Tensor, decay: float) -> None:
        """Add to the weights' `grad`. `decay` multiplies each component's L2 constant."""
        updated = [component for component in self.in_use(Updatable) if component.watched]
        derivatives = iter(
            torch.autograd.grad(loss, [y for component in updated for y in component.watched], allow_unused=True)
        )
        with torch.no_grad():
            for component in updated:
                of_component: list[Tensor | None] = [next(derivatives) for _ in component.watched]
                if all(dy is None for dy in of_component):
                    continue
                l2, factor = component.number("L2Regularize", 0), component.number("LearningRateFactor", 1)
                for weight, gradient in zip(component.parameters(), component.gradients(of_component), strict=True):
                    gradient = gradient.add_(weight, alpha=2 * l2 * decay) if l2 else gradient
                    gradient = gradient * factor if factor != 1 else gradient
                    weight.grad = gradient if weight.grad is None else weight.grad + gradient
            for stateful in self.in_use(Learning):
                stateful.end_batch()

    def frozen(self) -> tuple[NetworkConfig, dict[str, Tensor]]:
        """The config and the weights of the current stage, as a plain `Network` takes them."""
        components = [self.built[part] for part in self.stages[self.stage].parts]
        configs = tuple(
            component.frozen_config() if isinstance(component, Learning) else component.config
            for component in components
        )
        tensors = {
            f"components.{index}.{tag}": component.array(tag).detach().cpu()
            for index, component in enumerate(components)
            for tag, value in component.config.fields.items()
            if isinstance(value, Shape)
        }
        return NetworkConfig(nodes=self.network.config.nodes, components=configs), tensors

    def load_stage(self, network: Network, stage: int) -> None:
        """Continue from a stored network of that stage. Raises ValueError if its components differ."""
        self.stage = stage
        stored_parts = {part.config.name: part for part in Stage.of(network).parts}
        for part in self.stages[stage].parts:
            name = part.config.name
            current = self.built[part].state_dict()
            stored = _built(stored_parts[name]).state_dict() if name in stored_parts else {}
            fitting = {
                tag: values for tag, values in stored.items() if tag in current and values.shape == current[tag].shape
            }
            if name not in stored_parts or (stored.keys() | current.keys()) - fitting.keys() - _STATISTICS:
                raise ValueError(f"its component {name} is missing or has another shape")
            self.built[part].load_state_dict(current | fitting)
