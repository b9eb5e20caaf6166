"""NeMo's `ConvFeatureEncoder` and `Wav2VecTransformerEncoder`.

NeMo's ConformerEncoder: its config, and the names of its weights.

NeMo's ConvASREncoder: its config, and the names of its weights.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from sayhear.formats.keys import Section
from sayhear.models.conformer import ConformerConfig
from sayhear.models.jasper import BlockConfig, JasperConfig
from sayhear.models.wav2vec2 import TransformerConfig, WaveformConfig
from sayhear.nn.layers import InitMode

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


def jasper_module_names(config: JasperConfig, residual_counts: list[int]) -> dict[str, str]:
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


_KEYS = {
    "width": "d_model",
    "layers": "n_layers",
    "heads": "n_heads",
    "bias": "use_bias",
    "subsampling": "subsampling",
    "stride": "subsampling_factor",
    "causal_subsampling": "causal_downsampling",
    "scale_input": "xscaling",
    "contexts": "att_context_size",
    "context_shares": "att_context_probs",
    "kernel": "conv_kernel_size",
    "dropout": "dropout",
    "input_dropout": "dropout_pre_encoder",
    "attention_dropout": "dropout_att",
    "position_dropout": "dropout_emb",
    "layer_drop": "stochastic_depth_drop_prob",
    "layer_drop_from": "stochastic_depth_start_layer",
}
_FEED_FORWARD = {
    "norm": "norm_feed_forward{}",
    "expand": "feed_forward{}.linear1",
    "contract": "feed_forward{}.linear2",
}
_IN_A_LAYER = {
    **{
        f"{ours}.{part}": name.format(n)
        for n, ours in ((1, "first"), (2, "second"))
        for part, name in _FEED_FORWARD.items()
    },
    **{f"attention.{ours}": f"self_attn.linear_{ours[0]}" for ours in ("query", "key", "value")},
    "attention.norm": "norm_self_att",
    "attention.attended": "self_attn.linear_out",
    "attention.position": "self_attn.linear_pos",
    "attention.content_bias": "self_attn.pos_bias_u",
    "attention.position_bias": "self_attn.pos_bias_v",
    "convolution.norm": "norm_conv",
    "convolution.expand": "conv.pointwise_conv1",
    "convolution.depthwise": "conv.depthwise_conv",
    "convolution.inner_norm": "conv.batch_norm",
    "convolution.contract": "conv.pointwise_conv2",
    "norm": "norm_out",
}


def _conv_look_ahead(encoder: Section) -> int | None:
    written = encoder.take("conv_context_size", tuple[NonNegativeInt, NonNegativeInt] | Literal["causal"])
    if isinstance(written, tuple) and sum(written) + 1 != (kernel := encoder.take("conv_kernel_size", int, 31)):
        encoder.error("conv_context_size", f"should add up to {kernel - 1}, one less than conv_kernel_size; correct it")
    return 0 if written == "causal" else written and written[1]


def read_conformer(
    encoder: Section, feature_width: int | None, before_2_5: bool, checkpoint: bool
) -> ConformerConfig | None:
    encoder.require("d_model", "n_layers")
    if (width := encoder.take("feat_in", PositiveInt)) and feature_width and width != feature_width:
        encoder.error("feat_in", f"is {width}, but the preprocessor gives {feature_width}; make them equal")
    encoder.only("self_attention_model", ("rel_pos",), "use rel_pos, and limit it with att_context_size")
    encoder.only("global_tokens", (0,), "remove the key")
    if encoder.take("reduction_factor", int, 1) > 1:
        encoder.only("reduction", (), "raise subsampling_factor instead")
    if not encoder.take("untie_biases", bool, True) and not checkpoint:
        encoder.warn("untie_biases", "each layer learns position biases of its own here")
    encoder.ignore("no frames are reduced", "reduction", "reduction_position")
    encoder.ignore("there are no global tokens", "global_tokens_spacing", "global_attn_separate")
    encoder.ignore("positions are computed for any length", "pos_emb_max_len", "sync_max_audio_length")
    encoder.ignore(
        "it changes no result", "subsampling_conv_chunking_factor", "use_pytorch_sdpa", "use_pytorch_sdpa_backends"
    )
    norm = encoder.take("conv_norm_type", Literal["batch_norm", "layer_norm"], "batch_norm")
    values: dict[str, Any] = {
        "inner_width": encoder.take("ff_expansion_factor", PositiveInt, 4) * encoder.take("d_model", PositiveInt, 1),
        "output_width": max(encoder.take("feat_out", int, -1), 0) or None,
        "subsampling_channels": max(encoder.take("subsampling_conv_channels", int, -1), 0) or None,
        "mask_padding": not before_2_5,
        "chunked": encoder.take("att_context_style", Literal["regular", "chunked_limited"]) == "chunked_limited",
        "conv_look_ahead": _conv_look_ahead(encoder),
        "conv_norm": norm.removesuffix("_norm"),
        "layer_drop_rises": encoder.take("stochastic_depth_mode", Literal["linear", "uniform"]) != "uniform",
    }
    if not encoder.given("dropout_emb"):  # NeMo's default is not that of its own configs
        values["position_dropout"] = 0.1
    config = encoder.build(ConformerConfig, _KEYS, values)
    encoder.finish()
    return config


def conformer_module_names(config: ConformerConfig) -> dict[str, str]:
    """NeMo's name for each of the encoder's modules that has weights, and for its lone weights, by ours."""
    names = {"encoder.subsampling.project": "encoder.pre_encode.out", "encoder.output": "encoder.out_proj"}
    for stage in range(config.stride.bit_length() - 1):
        # NeMo numbers the convolutions in one list with their activations.
        number = max(3 * stage - 1, 0) if config.subsampling == "dw_striding" else 2 * stage
        names[f"encoder.subsampling.convs.{stage}"] = f"encoder.pre_encode.conv.{number}"
        names[f"encoder.subsampling.mixers.{stage - 1}"] = f"encoder.pre_encode.conv.{number + 1}"
    layers = (f"encoder.layers.{layer}" for layer in range(config.layers))
    return names | {f"{layer}.{ours}": f"{layer}.{theirs}" for layer in layers for ours, theirs in _IN_A_LAYER.items()}


def as_stored(name: str, tensor: Tensor, config: ConformerConfig) -> Tensor:
    """In the shape that NeMo gives the weight of this name."""
    if ".pos_bias_" in name:
        return tensor.view(config.heads, -1)
    if tensor.ndim == 2 and ".pre_encode.conv." in name:
        return tensor[:, :, None, None]
    return tensor[:, :, None] if tensor.ndim == 2 and ".pointwise_conv" in name else tensor


_LAYER_KEYS = {"channels": "emb_dim", "kernels": "kernel_size", "strides": "stride"}
_TRANSFORMER_KEYS = {
    "width": "hidden_size",
    "inner_width": "inner_size",
    "layers": "num_layers",
    "heads": "num_attention_heads",
    "activation": "hidden_act",
    "dropout": "attn_layer_dropout",
    "feed_forward_dropout": "ffn_dropout",
    "attention_dropout": "attn_score_dropout",
}


def read_waveform(section: Section, sample_rate: int) -> WaveformConfig | None:
    sizes: dict[str, list[int]] = {ours: [] for ours in _LAYER_KEYS}
    section.require("conv_layers")
    for index, values in enumerate(section.take("conv_layers", list[dict[str, Any]], [])):
        layer = Section(values, section.key(f"conv_layers.{index}"), section.findings)
        layer.require(*_LAYER_KEYS.values())
        for ours, theirs in _LAYER_KEYS.items():
            sizes[ours].append(layer.take(theirs, PositiveInt, 1))
        layer.finish()
    layer_norm = section.take("extractor_mode", Literal["layer_norm", "group_norm"], "layer_norm") == "layer_norm"
    width = section.take("embedding_dim", PositiveInt, 768)
    values = {
        **sizes,
        "sample_rate": sample_rate,
        "width": width,
        "project": sizes["channels"][-1:] != [width],
        "conv_norm": "layer" if layer_norm else "group",
        "output_norm": "after" if layer_norm else "none",
        "normalize_eps": 1e-5,
        "learned_mask": False,
    }
    keys = {"bias": "conv_bias", "gradient_scale": "feature_grad_mult", "normalize": "normalize_audio"}
    config = section.build(
        WaveformConfig, keys | dict.fromkeys(sizes, "conv_layers") | {"width": "embedding_dim"}, values
    )
    section.finish()
    return config


def read_transformer(section: Section) -> TransformerConfig | None:
    positions, layers = section.section("pos_embed"), section.section("transformer")
    keys = {ours: f"transformer.{theirs}" for ours, theirs in _TRANSFORMER_KEYS.items()}
    keys |= {"position_kernel": "pos_embed.conv_pos", "position_groups": "pos_embed.conv_pos_groups"}
    values = {ours: layers.take(theirs, Any) for ours, theirs in _TRANSFORMER_KEYS.items()}
    values |= {
        "position_kernel": positions.take("conv_pos", Any),
        "position_groups": positions.take("conv_pos_groups", Any),
    }
    # NeMo's own defaults, where they are not ours.
    defaults = {"activation": "relu", "heads": 1, "feed_forward_dropout": 0.0, "position_dropout": 0.0}
    values = defaults | {ours: value for ours, value in values.items() if value is not None}
    config = section.build(
        TransformerConfig, {k: v for k, v in keys.items() if k in values} | {"layer_drop": "layer_drop"}, values
    )
    if (width := positions.take("embedding_dim", PositiveInt)) and config and width != config.width:
        positions.error(
            "embedding_dim",
            f"is {width}, but transformer.hidden_size is {config.width}; make them equal "
            "(an override does not reach an alias)",
        )
    for name in ("pre_ln", "mask_future"):
        layers.only(name, (False,), "remove the key")
    layers.ignore("only pre_ln has that norm", "pre_ln_final_layer_norm")
    for part in (positions, layers, section):
        part.finish()
    return config
