"""The layer types without a recurrence."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from sayhear.tasks.hybrid.xconfig.components import Width
from sayhear.tasks.hybrid.xconfig.layer import Layer
from sayhear.tasks.hybrid.xconfig.lines import needed
from sayhear.tasks.hybrid.xconfig.stages import SCALE

OptionalWidth = Annotated[int, Field(ge=-1, le=2**16)]  # 0 and -1 mean none


def width_or(layer: Layer, name: str, default: int) -> int:
    return max(int(layer.keys.take(name, OptionalWidth, 0)), 0) or default


def fixed_affine(layer: Layer) -> None:
    layer.width = width_or(layer, "dim", layer.width)
    layer.component("", "FixedAffine", matrix=needed(layer.keys, "affine-transform-file", str), output_dim=layer.width)
    layer.output = layer.node("", "", layer.output)


def _dropout(layer: Layer) -> None:
    keys, rate = layer.keys, layer.passed_on("dropout-proportion")
    continuous = keys.take("dropout-per-dim-continuous", bool, False)
    if keys.take("dropout-per-dim", bool, False):
        layer.then("dropout", "GeneralDropout", rate, continuous=continuous)
        return
    if continuous:
        keys.warn("dropout-per-dim-continuous", "has no effect without dropout-per-dim=true, as in Kaldi")
    layer.then("dropout", "Dropout", rate | layer.passed_on("dropout-per-frame"))


def relu(layer: Layer) -> None:
    """An affine component, and then the steps that the type names."""
    keys, steps, width = layer.keys, layer.kind.split("-")[1:-1], width_or(layer, "dim", layer.width)
    if bottleneck := width_or(layer, "bottleneck-dim", 0):
        options = layer.updatable() | {"orthonormal-constraint": 1.0} | layer.options("ng-linear-options")
        layer.project("linear", "Linear", bottleneck, options)
    options = layer.updatable() | layer.passed_on("bias-stddev") | layer.options("ng-affine-options")
    layer.project("affine", "NaturalGradientAffine", width, options)
    layer.relu()
    for step in steps:
        if step == "dropout":
            _dropout(layer)
        elif step == "batchnorm":
            layer.then(step, "BatchNorm", layer.passed_on("target-rms"))
        else:
            more = keys.take("add-log-stddev", bool, False)
            layer.then(step, "Normalize", layer.passed_on("target-rms"), add_log_stddev=more)
            layer.width += more
    # Recipes give one string of options to all of their layers.
    for name in ("dropout-proportion", "dropout-per-dim", "dropout-per-dim-continuous", "target-rms", "add-log-stddev"):
        if name in keys.unasked() and keys.given(name):
            keys.warn(name, f"has no effect on a {layer.kind}")


def factorised(layer: Layer) -> None:
    keys, reads, inputs, options = layer.keys, layer.output, layer.width, layer.updatable()
    width, bottleneck = needed(keys, "dim", Width), needed(keys, "bottleneck-dim", Width)
    stride, bypass = (
        keys.take("time-stride", int, 1),
        keys.take("bypass-scale", Annotated[float, Field(ge=-1, le=1)], 0.66),
    )
    context = keys.take("context", Literal["default", "left-only", "shift-left", "none"], "default")
    if bypass and width != inputs:
        raise ValueError(
            f"its input has {inputs} values and its dim is {width}; make them equal, or set bypass-scale=0"
        )
    back, ahead = (f"{-stride},0", f"0,{stride}") if stride and context != "none" else ("0", "0")
    layer.project("linear", "Tdnn", bottleneck, options, use_bias=False, time_offsets=back, orthonormal_constraint=-1.0)
    layer.project(
        "affine", "Tdnn", width, options, time_offsets={"shift-left": back, "left-only": "0"}.get(context, ahead)
    )
    layer.relu()
    layer.then("batchnorm", "BatchNorm")
    if (rate := keys.take("dropout-proportion", float, -1)) != -1:
        layer.then("dropout", "GeneralDropout", dropout_proportion=rate, continuous=True)
    if bypass:
        layer.output = f"Sum(Scale({bypass}, {reads}), {layer.output})"
        layer.then("noop", "NoOp")


def linear(layer: Layer) -> None:
    options = layer.updatable() | layer.passed_on("orthonormal-constraint", "param-stddev")
    layer.project("", "Linear", needed(layer.keys, "dim", Width), options)


def prefinal(layer: Layer) -> None:
    big, small, options = (
        needed(layer.keys, "big-dim", Width),
        needed(layer.keys, "small-dim", Width),
        layer.updatable(),
    )
    layer.project("affine", "NaturalGradientAffine", big, options)
    layer.relu()
    layer.then("batchnorm1", "BatchNorm")
    layer.project("linear", "Linear", small, options, orthonormal_constraint=-1.0)
    layer.then("batchnorm2", "BatchNorm")


def output(layer: Layer, targets: int) -> None:
    """Without a `dim` it has one output for each target."""
    keys, width = layer.keys, layer.keys.take("dim", Width, targets) or needed(layer.keys, "dim", Width)
    if bottleneck := width_or(layer, "bottleneck-dim", 0):
        size = keys.take("orthonormal-constraint", float, 1.0)
        options = {
            "max-change": 0.75,
            "orthonormal-constraint": size,
            "param-stddev": abs(size or 1) * layer.width**-0.5,
        }
        options |= layer.passed_on("l2-regularize", "learning-rate-factor") | layer.options("ng-linear-options")
        layer.project("linear", "Linear", bottleneck, options)
    options = layer.updatable(1.5) | {"param-stddev": 0.0, "bias-stddev": 0.0}
    options |= layer.passed_on("param-stddev", "bias-stddev") | layer.options("ng-affine-options")
    layer.project("affine", "NaturalGradientAffine", width, options)
    if keys.given("presoftmax-scale-file"):
        layer.component("fixed-scale", "FixedScale", scales=SCALE)
        layer.output = layer.node("fixed-scale", "fixed-scale", layer.output)
    if keys.take("include-log-softmax", bool, True):
        layer.then("log-softmax", "LogSoftmax")
    delay = keys.take("output-delay", int, 0)
    reads = f"Offset({layer.output}, {delay})" if delay else layer.output
    layer.line("output-node", name=layer.name, input=reads, objective=keys.take("objective-type", str, "linear"))
