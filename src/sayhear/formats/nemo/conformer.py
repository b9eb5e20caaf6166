"""NeMo's ConformerEncoder: its config, and the names of its weights."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from sayhear.formats.keys import Section
from sayhear.models.conformer import ConformerConfig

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


def module_names(config: ConformerConfig) -> dict[str, str]:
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
