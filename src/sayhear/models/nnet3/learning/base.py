"""What every component that takes part in training has."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from sayhear.models.nnet3.components import Component, ComponentConfig


class Learning(Component):
    """`numbers` are the fields that training changes, by their tags. They are stored with the weights."""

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
        """Forget what belongs to another job's data."""

    def end_batch(self) -> None:
        """Follow a backward pass."""

    def drop_batch(self) -> None:
        """Follow a pass that broke off."""

    def end_step(self, step: int) -> None:
        """Follow an update."""

    def frozen_config(self) -> ComponentConfig:
        numbers = {tag: (value,) for tag, value in self.numbers.items()}
        return self.config.model_copy(update={"fields": self.config.fields | numbers})


class Updatable(Learning):
    """Its gradient is not left to autograd. It names tensors, is handed their derivatives, and makes its own."""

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
        """Keep one use's input, and ask for the derivative of its output."""
        if self.learns:
            self._inputs.append(x.detach())
            self.watched.append(y.requires_grad_())
        return y

    def take_rows(self, derivatives: list[Tensor | None]) -> tuple[Tensor, Tensor]:
        """The inputs and the derivatives of all uses that the loss depends on, with a row for each frame."""
        pairs = [(x, dy) for x, dy in zip(self._inputs, derivatives, strict=True) if dy is not None]
        x, dy = (torch.cat(own, 1) if len(own) > 1 else own[0] for own in zip(*pairs, strict=True))
        return x.flatten(0, 1), dy.flatten(0, 1)

    def gradients(self, derivatives: list[Tensor | None]) -> list[Tensor]:
        """One for each of its parameters."""
        raise NotImplementedError

    def end_batch(self) -> None:
        super().end_batch()
        self.watched, self._inputs = [], []

    def drop_batch(self) -> None:
        super().drop_batch()
        self.watched, self._inputs = [], []
