"""Parsing config lines, and making a component's fields and initial weights from a `component` line.

A line is a word followed by `key=value` pairs. Fields are listed in the order in which Kaldi stores them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from sayhear.base.errors import SayhearError, error_list, suggest
from sayhear.formats.keys import Findings, Section

_PAIR = re.compile(r"""\s*([A-Za-z][\w.-]*)=("[^"]*"|'[^']*'|.*?)(?=\s+[A-Za-z][\w.-]*=|\s*$)""")


@dataclass(frozen=True)
class Line:
    kind: str
    values: dict[str, Any]
    place: str  # the file and the line that an error names


def parse_pairs(text: str, place: str) -> dict[str, str]:
    """A value may hold spaces, and in quotes also further pairs."""
    found, position = {}, 0
    while text[position:].strip():
        if not (pair := _PAIR.match(text, position)):
            raise SayhearError(f"{place}: '{text[position:].strip()[:40]}' is no setting; write key=value")
        if pair[1] in found:
            raise SayhearError(f"{place}: {pair[1]} is given twice; remove one")
        quoted = len(pair[2]) > 1 and pair[2][0] == pair[2][-1] in "'\""
        found[pair[1]] = pair[2][1:-1] if quoted else pair[2]
        position = pair.end()
    return found


def read_lines(text: str, source: object) -> list[Line]:
    lines = []
    for number, line in enumerate(text.splitlines(), 1):
        if words := line.partition("#")[0].split(None, 1):
            place = f"{source}:{number}"
            lines.append(Line(words[0], parse_pairs("".join(words[1:]), place), place))
    return lines


@contextmanager
def line_settings(line: Line, warnings: list[str]) -> Iterator[Section]:
    """Yield the line's settings. A wrong or unread one, or a ValueError, becomes an error that names the line."""
    keys = Section({key: value for key, value in line.values.items() if value != ""}, "", Findings())
    try:
        yield keys
        keys.finish()
    except ValueError as error:
        keys.findings.errors = keys.findings.errors or [str(error)]
    if keys.findings.errors:
        raise error_list(line.place, keys.findings.errors)
    warnings += [f"{line.place}: {warning}" for warning in keys.findings.warnings]


def required(keys: Section, name: str, kind: Any) -> Any:
    keys.require(name)
    if (value := keys.take(name, kind)) is None:
        raise ValueError(f"{name}: a value is required; add this key")
    return value


Fields = dict[str, Any]  # a tensor, a tuple or one value; None leaves the field out
Width = Annotated[int, Field(gt=0, le=2**16)]
Proportion = Annotated[float, Field(ge=0, le=1)]

_MAX_WEIGHTS = 2**28


def _updatable(keys: Section) -> Fields:
    factor = keys.take("learning-rate-factor", NonNegativeFloat, 1.0)
    return {
        "LearningRateFactor": None if factor == 1 else factor,
        "MaxChange": keys.take("max-change", NonNegativeFloat) or None,
        "L2Regularize": keys.take("l2-regularize", NonNegativeFloat) or None,
        "LearningRate": 0.001,
    }


def _random(keys: Section, name: str, shape: tuple[int, ...], deviation: float, mean: float | None = None) -> Tensor:
    centre = 0.0 if mean is None else keys.take(f"{name}-mean", float, mean)
    values: Tensor = centre + keys.take(f"{name}-stddev", NonNegativeFloat, deviation) * torch.randn(shape)
    return values


def _affine(kind: str, keys: Section) -> Fields:
    offsets: tuple[int, ...] = (0,)
    if kind == "Tdnn":
        written = required(keys, "time-offsets", Annotated[str, Field(pattern=r"^-?\d+(,-?\d+)*$")])
        offsets = tuple(map(int, written.split(",")))
    inputs = required(keys, "input-dim", PositiveInt) * len(offsets)
    outputs = required(keys, "output-dim", Width)
    if inputs * outputs > _MAX_WEIGHTS:
        raise ValueError(f"a matrix of {outputs} by {inputs} is too large; lower its dim")
    matrix = _random(keys, "param", (outputs, inputs), inputs**-0.5)
    biased = kind != "Linear" and (kind != "Tdnn" or keys.take("use-bias", bool, True))
    bias = _random(keys, "bias", (outputs,), 1.0, 0.0) if biased else torch.zeros(0)
    if kind == "FixedAffine":
        return {"LinearParams": matrix, "BiasParams": bias}
    fields = _updatable(keys)
    constraint = keys.take("orthonormal-constraint", float, 0.0)
    if kind == "Affine":
        return fields | {"LinearParams": matrix, "BiasParams": bias, "OrthonormalConstraint": constraint or None}
    ranks = (
        keys.take("rank-in", PositiveInt, min(20, (inputs + 1) // 2)),
        keys.take("rank-out", PositiveInt, min(80, (outputs + 1) // 2)),
    )
    history = keys.take("num-samples-history", PositiveFloat, 2000.0)
    if kind == "Tdnn":
        fields |= {"TimeOffsets": offsets, "LinearParams": matrix, "BiasParams": bias}
        fields |= {"OrthonormalConstraint": constraint}
        fields |= {"UseNaturalGradient": keys.take("use-natural-gradient", bool, True), "NumSamplesHistory": history}
        alphas = tuple(keys.take(f"alpha-{side}", NonNegativeFloat, 4.0) for side in ("in", "out"))
        return fields | {"AlphaInOut": alphas, "RankInOut": ranks}
    alpha = keys.take("alpha", NonNegativeFloat, 4.0)
    period = keys.take("update-period", PositiveInt, 4)
    if kind == "Linear":
        fields |= {"Params": matrix, "OrthonormalConstraint": constraint or None}
        fields |= {"UseNaturalGradient": keys.take("use-natural-gradient", bool, True), "RankInOut": ranks}
        return fields | {"Alpha": alpha, "NumSamplesHistory": history, "UpdatePeriod": period}
    fields |= {"LinearParams": matrix, "BiasParams": bias, "RankIn": ranks[0], "RankOut": ranks[1]}
    fields |= {"OrthonormalConstraint": constraint or None}
    return fields | {"UpdatePeriod": period, "NumSamplesHistory": history, "Alpha": alpha}


def _per_element(kind: str, keys: Section) -> Fields:
    fields = _updatable(keys) | {"Params": _random(keys, "param", (required(keys, "dim", Width),), 0.0, 1.0)}
    if kind == "PerElementScale":
        return fields
    return fields | {
        "IsGradient": False,
        "Rank": keys.take("rank", PositiveInt, 8),
        "UpdatePeriod": keys.take("update-period", PositiveInt, 10),
        "NumSamplesHistory": keys.take("num-samples-history", PositiveFloat, 2000.0),
        "Alpha": keys.take("alpha", NonNegativeFloat, 4.0),
    }


def _function(kind: str, keys: Section) -> Fields:
    fields = {"Dim": required(keys, "dim", Width), "ValueAvg": torch.zeros(0), "DerivAvg": torch.zeros(0), "Count": 0.0}
    fields |= {"OderivRms": torch.zeros(0), "OderivCount": 0.0, "NumDimsSelfRepaired": 0.0, "NumDimsProcessed": 0.0}
    return fields | {
        "SelfRepairLowerThreshold": keys.take("self-repair-lower-threshold", Proportion),
        "SelfRepairUpperThreshold": keys.take("self-repair-upper-threshold", Proportion),
        "SelfRepairScale": keys.take("self-repair-scale", Proportion) or None,
    }


def _lstm(kind: str, keys: Section) -> Fields:
    cells = required(keys, "cell-dim", Width)
    sigmoid = keys.take("sigmoid-self-repair-threshold", Proportion, 0.05)
    tanh = keys.take("tanh-self-repair-threshold", Proportion, 0.2)
    scale = keys.take("self-repair-scale", Proportion, 1e-5)
    return _updatable(keys) | {
        "Params": _random(keys, "param", (3, cells), 1.0),
        **{tag: torch.zeros(5, cells) for tag in ("ValueAvg", "DerivAvg")},
        "SelfRepairConfig": torch.tensor([sigmoid, sigmoid, tanh, sigmoid, tanh, *[scale] * 5]),
        "SelfRepairProb": torch.zeros(5),
        "UseDropout": keys.take("use-dropout", bool) or None,
        "Count": 0.0,
    }


def _batch_norm(kind: str, keys: Section) -> Fields:
    width = required(keys, "dim", Width)
    block = keys.take("block-dim", Width, width)
    fields = {"Dim": width, "BlockDim": block, "Epsilon": keys.take("epsilon", PositiveFloat, 1e-3)}
    fields |= {"TargetRms": keys.take("target-rms", PositiveFloat, 1.0), "TestMode": False, "Count": 1.0}
    return fields | {"StatsMean": torch.zeros(block), "StatsVar": torch.ones(block)}


def _normalize(kind: str, keys: Section) -> Fields:
    return {
        "InputDim": keys.take("input-dim", Width) or required(keys, "dim", Width),
        "BlockDim": keys.take("block-dim", Width),
        "TargetRms": keys.take("target-rms", PositiveFloat, 1.0),
        "AddLogStddev": keys.take("add-log-stddev", bool, False),
    }


def _dropout(kind: str, keys: Section) -> Fields:
    rate = {"DropoutProportion": keys.take("dropout-proportion", Proportion, 0.5)}
    if kind == "Dropout":
        per_frame = keys.take("dropout-per-frame", bool, False)
        return {"Dim": required(keys, "dim", Width), **rate, "DropoutPerFrame": per_frame, "TestMode": False}
    continuous = {"Continuous": () if keys.take("continuous", bool) else None}
    if kind == "DropoutMask":
        return {"OutputDim": required(keys, "output-dim", Width), **rate, "TestMode": False, **continuous}
    width = required(keys, "dim", Width)
    return {"Dim": width, "BlockDim": keys.take("block-dim", Width, width), "TimePeriod": 0, **rate, **continuous}


def _truncation(kind: str, keys: Section) -> Fields:
    fields = {"Dim": required(keys, "dim", Width), "Scale": keys.take("scale", PositiveFloat, 1.0)}
    fields["ClippingThreshold"] = keys.take("clipping-threshold", NonNegativeFloat, 30.0)
    fields["ZeroingThreshold"] = keys.take("zeroing-threshold", NonNegativeFloat, 15.0)
    fields["ZeroingInterval"] = keys.take("zeroing-interval", PositiveInt, 20)
    fields["RecurrenceInterval"] = keys.take("recurrence-interval", PositiveInt, 1)
    counts = ("NumElementsClipped", "NumElementsZeroed", "NumElementsProcessed", "NumZeroingBoundaries")
    return fields | dict.fromkeys(counts, 0.0)


def _clip_gradient(kind: str, keys: Section) -> Fields:
    if keys.take("self-repair-scale", NonNegativeFloat):
        keys.warn("self-repair-scale", "has no effect, as a ClipGradientComponent only clips here")
    fields = {"Dim": required(keys, "dim", Width)}
    fields["ClippingThreshold"] = keys.take("clipping-threshold", NonNegativeFloat, 15.0)
    fields["NormBasedClipping"] = keys.take("norm-based-clipping", bool, False)
    fields |= {"SelfRepairClippedProportionThreshold": 0.01, "SelfRepairTarget": 0.0, "SelfRepairScale": 0.0}
    return fields | dict.fromkeys(
        ("NumElementsClipped", "NumElementsProcessed", "NumSelfRepaired", "NumBackpropped"), 0
    )


def _product(kind: str, keys: Section) -> Fields:
    return {"InputDim": required(keys, "input-dim", PositiveInt), "OutputDim": required(keys, "output-dim", Width)}


def _no_op(kind: str, keys: Section) -> Fields:
    return {"Dim": required(keys, "dim", Width), "BackpropScale": keys.take("backprop-scale", float, 1.0)}


_KINDS: dict[str, Callable[[str, Section], Fields]] = {
    **dict.fromkeys(("Affine", "NaturalGradientAffine", "FixedAffine", "Linear", "Tdnn"), _affine),
    **dict.fromkeys(("PerElementScale", "NaturalGradientPerElementScale"), _per_element),
    **dict.fromkeys(("RectifiedLinear", "Sigmoid", "Tanh", "Softmax", "LogSoftmax"), _function),
    **dict.fromkeys(("Dropout", "GeneralDropout", "DropoutMask"), _dropout),
    "LstmNonlinearity": _lstm,
    "BatchNorm": _batch_norm,
    "Normalize": _normalize,
    "BackpropTruncation": _truncation,
    "ClipGradient": _clip_gradient,
    "ElementwiseProduct": _product,
    "NoOp": _no_op,
}


def new_fields(kind: str, keys: Section) -> Fields:
    """The fields of a new component. Its weights are drawn from torch's generator."""
    if kind not in _KINDS:
        raise ValueError(f"a {kind}Component is not supported; {suggest(kind, _KINDS)}")
    return _KINDS[kind](kind, keys)
