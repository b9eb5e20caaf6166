"""NeMo's ConvASREncoder: its config, and the names of its weights."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from sayhear.formats.keys import Section
from sayhear.models.jasper.encoder import BlockConfig, JasperConfig
from sayhear.nn.init import InitMode

_OneSize = PositiveInt | Annotated[list[PositiveInt], Field(min_length=1, max_length=1)]
_ResidualMode = Literal["add", "stride_add", "max"]
_BLOCK_KEYS = {
    "channels": "filters",
    "repeat": "repeat",
    "dropout": "dropout",
    "separable": "separable",
    "groups": "groups",
    "stride_last": "stride_last",
}


def _size(block: Section, name: str) -> int:
    size: int | list[int] = block.take(name, _OneSize, 1)
    return size[0] if isinstance(size, list) else size


def _read_block(block: Section, residual_mode: str, after_dense: bool, masked: bool) -> BlockConfig | None:
    for name in ("repeat", "kernel", "stride", "dilation", "residual"):
        if name not in block.values:
            block.error(name, "a value is required; add this key")
    kernel = max(int(_size(block, "kernel") * block.take("kernel_size_factor", PositiveFloat, 1.0)), 1) | 1
    dilation, future = _size(block, "dilation"), block.take("future_context", int, -1)
    if 0 <= future < kernel and dilation > 1:
        block.error("future_context", "cannot be combined with a dilation, where NeMo shifts the length; remove one")
    dense = block.take("residual_dense", bool, False)
    residual = "dense" if dense else "oldest" if after_dense else "input"
    squeeze, ratio = block.take("se", bool, False), block.take("se_reduction_ratio", PositiveInt, 8)
    context, heads = block.take("se_context_size", int, -1), block.take("heads", int, -1)
    block.ignore("it has no effect in NeMo either", "se_interpolation_mode")
    if heads > 0 and not (masked and block.take("separable", bool, False)):
        block.ignore("NeMo shares kernels only in a separable block with conv_mask", "heads")
        heads = -1
    values = {
        "kernel": kernel,
        "stride": _size(block, "stride"),
        "dilation": dilation,
        "look_ahead": future if 0 <= future < kernel else None,
        "residual": residual if block.take("residual", bool, False) else "none",
        "combine": "max" if residual_mode == "max" else "add",
        "squeeze_ratio": ratio if squeeze else None,
        "squeeze_frames": context if squeeze and context > 0 else None,
        "shared_kernels": heads if heads > 0 else None,
    }
    config = block.build(BlockConfig, _BLOCK_KEYS, values)
    block.finish()
    return config


def read_jasper(encoder: Section, feature_width: int | None) -> JasperConfig | None:
    width = encoder.take("feat_in", PositiveInt, 0) * encoder.take("frame_splicing", PositiveInt, 1)
    if width and feature_width and width != feature_width:
        encoder.error("feat_in", f"comes to {width}, but the preprocessor gives {feature_width}; make them equal")
    encoder.only("quantize", (False,), "remove the key")

    blocks: list[BlockConfig | None] = []
    mode = encoder.take("residual_mode", _ResidualMode, "add")
    masked = encoder.take("conv_mask", bool, True)
    for index, entry in enumerate(encoder.take("jasper", list[dict[str, Any]], [])):
        block = Section(entry, encoder.key(f"jasper.{index}"), encoder.findings)
        mode = block.take("residual_mode", _ResidualMode, mode)  # it carries over to later blocks
        previous = blocks[-1] if blocks else None
        blocks.append(_read_block(block, mode, previous is not None and previous.residual == "dense", masked))

    norm = encoder.take("normalization_mode", Literal["batch", "group", "instance", "layer"], "batch")
    groups = encoder.take("norm_groups", int, -1)
    activation = encoder.take("activation", Any, "relu")
    values = {
        "blocks": [block or BlockConfig(channels=1) for block in blocks],
        "activation": "silu" if activation == "swish" else activation,
        "norm": "batch" if norm == "batch" else "group",
        "norm_groups": 1 if norm == "layer" else groups if norm == "group" and groups > 0 else None,
        "init": encoder.take("init_mode", InitMode, "default" if "init_mode" in encoder.values else "xavier_uniform"),
    }
    config = encoder.build(JasperConfig, {"blocks": "jasper", "mask_padding": "conv_mask"}, values)
    encoder.finish()
    return config if all(blocks) else None


def module_names(config: JasperConfig, residual_counts: list[int]) -> dict[str, str]:
    """NeMo's name for each of the encoder's modules that has weights, by ours."""
    names = {}
    conv = ".conv" if config.mask_padding else ""
    for number, (block, residuals) in enumerate(zip(config.blocks, residual_counts, strict=True)):
        ours, theirs = f"encoder.blocks.{number}", f"encoder.encoder.{number}"
        # NeMo numbers a block's modules in one list, which also counts shuffles, activations and dropouts.
        parts = ["depthwise"] * block.separable + ["conv", "norm"]
        size = len(parts) + (block.groups > 1) + 2
        for layer in range(block.repeat):
            for offset, part in enumerate(parts):
                suffix = "" if part == "norm" else conv
                names[f"{ours}.layers.{layer}.{part}"] = f"{theirs}.mconv.{layer * size + offset}{suffix}"
        names[f"{ours}.squeeze.down"] = f"{theirs}.mconv.{block.repeat * size - 2}.fc.0"
        names[f"{ours}.squeeze.up"] = f"{theirs}.mconv.{block.repeat * size - 2}.fc.2"
        for index in range(residuals):
            names[f"{ours}.residuals.{index}.conv"] = f"{theirs}.res.{index}.0{conv}"
            names[f"{ours}.residuals.{index}.norm"] = f"{theirs}.res.{index}.1"
    return names
