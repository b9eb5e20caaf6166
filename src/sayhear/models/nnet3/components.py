"""What each kind of component computes outside training. Fields keep Kaldi's names, so that all can be written back."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, StrictBool, StrictInt
from torch import Tensor, nn

from sayhear.base.schema import Config
from sayhear.nn.conv import pointwise


class Shape(Config):
    """The shape of a vector or matrix field. Its values are stored with the weights."""

    shape: tuple[Annotated[int, Field(ge=0, le=2**24)], ...] = Field(min_length=1, max_length=2)


class ComponentConfig(Config):
    name: str
    kind: str
    fields: dict[Annotated[str, Field(pattern=r"^[A-Z]\w*$")], Shape | tuple[StrictBool | StrictInt | float, ...]]


class Component(nn.Module):
    """Maps (batch, time, `inputs`) to (batch, time, `outputs`). It reads its input once for each of `offsets`."""

    inputs: int
    outputs: int
    offsets: tuple[int, ...] = (0,)
    lacks_statistics = False  # True for a batch norm as `nnet3-init` leaves it, which can be trained but not run

    def __init__(self, config: ComponentConfig) -> None:
        super().__init__()
        self.config = config
        for tag, value in config.fields.items():
            if isinstance(value, Shape):
                self.register_buffer(tag, torch.zeros(value.shape))
        self.inputs, self.outputs = self._widths()

    def _widths(self) -> tuple[int, int]:
        width = int(self.number("Dim"))
        return width, width

    def number(self, tag: str, default: float | None = None) -> float:
        values = self.config.fields.get(tag)
        if isinstance(values, tuple) and values:
            return values[0]
        if default is None:
            raise ValueError(f"it lacks <{tag}>")
        return default

    def array(self, tag: str, dimensions: int | None = None) -> Tensor:
        if not isinstance(value := self.config.fields.get(tag), Shape) or dimensions not in (None, len(value.shape)):
            raise ValueError(f"it lacks <{tag}>")
        array: Tensor = getattr(self, tag)
        return array

    def forward(self, x: Tensor) -> Tensor:
        return x


class Affine(Component):
    def _widths(self) -> tuple[int, int]:
        fields = self.config.fields
        self._matrix_tag = "LinearParams" if "LinearParams" in fields else "Params"
        if isinstance(offsets := fields.get("TimeOffsets"), tuple):
            self.offsets = tuple(map(int, offsets))
        outputs, inputs = self.array(self._matrix_tag, 2).shape
        biases = len(self.array("BiasParams", 1)) if "BiasParams" in fields else 0
        self.has_bias = biases > 0
        if not self.offsets or inputs % len(self.offsets) or biases not in (0, outputs):
            raise ValueError("its matrix, bias and offsets do not fit one another")
        return inputs // len(self.offsets), outputs

    @property
    def matrix(self) -> Tensor:
        return self.array(self._matrix_tag)

    def forward(self, x: Tensor) -> Tensor:
        return pointwise(x, self.matrix, self.array("BiasParams") if self.has_bias else None)


_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "RectifiedLinear": F.relu,
    "Sigmoid": torch.sigmoid,
    "Tanh": torch.tanh,
    "LogSoftmax": lambda x: x.log_softmax(2),
    "Softmax": lambda x: x.softmax(2).clamp(min=1e-20),
}


class Function(Component):
    def forward(self, x: Tensor) -> Tensor:
        return _FUNCTIONS[self.config.kind](x)


class Scaled(Component):
    """Kaldi's plain dropout does not rescale in training, so it scales here. A truncated recurrence may decay."""

    def forward(self, x: Tensor) -> Tensor:
        return x * ((1 - self.number("DropoutProportion", 0)) * self.number("Scale", 1))


class DropoutMask(Component):
    """The factors for an LSTM's gates. This component has no input."""

    offsets = ()

    def _widths(self) -> tuple[int, int]:
        return 0, int(self.number("OutputDim"))

    def forward(self, x: Tensor) -> Tensor:
        kept = 1 if "Continuous" in self.config.fields else 1 - self.number("DropoutProportion", 0)
        return x.new_full((*x.shape[:2], self.outputs), kept)


class PerElement(Component):
    def _widths(self) -> tuple[int, int]:
        self._tag = {"FixedScale": "Scales", "FixedBias": "Bias"}.get(self.config.kind, "Params")
        width = len(self.array(self._tag, 1))
        return width, width

    def forward(self, x: Tensor) -> Tensor:
        return x + self.array(self._tag) if self._tag == "Bias" else x * self.array(self._tag)


class BatchNorm(Component):
    def _widths(self) -> tuple[int, int]:
        width, block = int(self.number("Dim")), len(self.array("StatsMean", 1))
        self.lacks_statistics = not self.number("Count")
        if not block or width % block or len(self.array("StatsVar", 1)) != block:
            raise ValueError("its statistics do not fit its width")
        return width, width

    def forward(self, x: Tensor) -> Tensor:
        variance = self.array("StatsVar").clamp(min=0) + self.number("Epsilon", 1e-3)
        scale = variance.rsqrt() * self.number("TargetRms", 1)
        return ((torch.unflatten(x, 2, (-1, len(scale))) - self.array("StatsMean")) * scale).flatten(2)


class Normalize(Component):
    def _widths(self) -> tuple[int, int]:
        width = int(self.number("InputDim", 0) or self.number("Dim"))
        self.block = int(self.number("BlockDim", width))
        if self.block <= 0 or width % self.block:
            raise ValueError("its blocks do not divide its width")
        return width, width + width // self.block * int(self.number("AddLogStddev", 0))

    def forward(self, x: Tensor) -> Tensor:
        x = torch.unflatten(x, 2, (-1, self.block))
        target = self.number("TargetRms", 1)
        scale = (x.square().mean(3, keepdim=True) / target**2).clamp(min=2**-66).rsqrt()
        deviation = [math.log(target) - scale.log()] if self.outputs > self.inputs else []
        return torch.cat([x * scale, *deviation], 3).flatten(2)


class Product(Component):
    def _widths(self) -> tuple[int, int]:
        inputs, outputs = int(self.number("InputDim")), int(self.number("OutputDim"))
        if outputs <= 0 or inputs % outputs:
            raise ValueError("its input is no multiple of its output")
        return inputs, outputs

    def forward(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, 2, (-1, self.outputs)).prod(2)


class LstmCell(Component):
    """From the four gates' inputs and the previous cell to the new cell and its output, with peepholes.

    With dropout, three more values scale the input, forget and output gates.
    """

    def _widths(self) -> tuple[int, int]:
        peepholes, self.cells = self.array("Params", 2).shape
        if peepholes != 3:
            raise ValueError("it should have three rows of peepholes")
        return 5 * self.cells + 3 * int(self.number("UseDropout", 0)), 2 * self.cells

    def _activate(self, part: int, x: Tensor) -> Tensor:
        """The five parts are the input gate, the forget gate, the candidate, the output gate and the cell."""
        return x.tanh() if part in (2, 4) else x.sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        widths = [self.cells] * 5 + [self.inputs - 5 * self.cells]
        input_gate, forget_gate, candidate, output_gate, cell, mask = x.split(widths, 2)
        peepholes = self.array("Params").unbind()

        def gate(part: int, row: int, logits: Tensor, state: Tensor) -> Tensor:
            opened = self._activate(part, torch.addcmul(logits, peepholes[row], state))
            return opened * mask[:, :, row, None] if mask.shape[2] else opened

        kept = gate(1, 1, forget_gate, cell) * cell
        cell = torch.addcmul(kept, gate(0, 0, input_gate, cell), self._activate(2, candidate))
        return torch.cat([cell, gate(3, 2, output_gate, cell) * self._activate(4, cell)], 2)


KINDS: dict[str, type[Component]] = {
    **dict.fromkeys(("Affine", "NaturalGradientAffine", "FixedAffine", "Linear", "Tdnn"), Affine),
    **dict.fromkeys(_FUNCTIONS, Function),
    **dict.fromkeys(("NoOp", "GeneralDropout", "SpecAugmentTimeMask", "ClipGradient"), Component),
    **dict.fromkeys(("Dropout", "BackpropTruncation"), Scaled),
    **dict.fromkeys(("PerElementScale", "NaturalGradientPerElementScale", "FixedScale", "FixedBias"), PerElement),
    "DropoutMask": DropoutMask,
    "BatchNorm": BatchNorm,
    "Normalize": Normalize,
    "ElementwiseProduct": Product,
    "LstmNonlinearity": LstmCell,
}


def build_component(config: ComponentConfig, kinds: Mapping[str, type[Component]] = KINDS) -> Component:
    if config.kind not in kinds:
        raise ValueError(f"{config.name}: a {config.kind}Component is not supported; the kinds are {', '.join(kinds)}")
    try:
        return kinds[config.kind](config)
    except ValueError as error:
        raise ValueError(f"{config.name}: {error}; give a trained model of a current Kaldi") from None
