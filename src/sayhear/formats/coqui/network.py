"""The Glow-TTS network in Coqui's config, and the names of its weights."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import NonNegativeInt
from torch import Tensor

from sayhear.base.errors import suggest
from sayhear.base.schema import Config
from sayhear.formats.coqui.audio import Audio
from sayhear.formats.keys import Section
from sayhear.models.glow_tts import GlowConfig, SpeechConfig
from sayhear.models.glow_tts.convolutional import GatedConfig, ResidualConfig, SeparableConfig
from sayhear.models.glow_tts.encoder import DurationsConfig
from sayhear.models.glow_tts.flow import FlowConfig
from sayhear.models.glow_tts.transformer import TransformerConfig

_STACK = {"layers": "num_layers", "kernel": "kernel_size"}
_ATTENTION = {"heads": "num_heads", "inner_width": "hidden_channels_ffn", "dropout": "dropout_p"}
_ATTENTION |= {"window": "rel_attn_window_size", "reach": "input_length"}
_ENCODERS: dict[str, tuple[type[Config], dict[str, str]]] = {
    "rel_pos_transformer": (TransformerConfig, _STACK | _ATTENTION),
    "gated_conv": (GatedConfig, _STACK | {"dropout": "dropout_p"}),
    "residual_conv_bn": (
        ResidualConfig,
        {"kernel": "kernel_size", "dilations": "dilations", "convs": "num_conv_blocks"},
    ),
    "time_depth_separable": (SeparableConfig, _STACK),
}
_DECODER = {"blocks": "num_flow_blocks_dec", "width": "hidden_channels_dec", "layers": "num_block_layers"}
_DECODER |= {"kernel": "kernel_size_dec", "dilation": "dilation_rate", "dropout": "dropout_p_dec"}
_DECODER |= {"squeeze": "num_squeeze", "splits": "num_splits", "sigmoid_scale": "sigmoid_scale"}
_SPEECH = {"temperature": "inference_noise_scale", "length_scale": "length_scale"}
_SPEECH |= {"power": "audio.power", "iterations": "audio.griffin_lim_iters"}


def _read_encoder(root: Section) -> Config | None:
    if (name := root.take("encoder_type", str, "rel_pos_transformer").lower()) not in _ENCODERS:
        root.error("encoder_type", f"'{name}' is no encoder; {suggest(name, _ENCODERS)}")
        return None
    (kind, keys), params = _ENCODERS[name], root.section("encoder_params")
    values: dict[str, Any] = {"width": root.take("hidden_channels_enc", int, 192)}
    if "prenet" in kind.model_fields:
        values["prenet"] = root.take("use_encoder_prenet", bool, True)
    else:
        root.ignore(f"{name} has no prenet that Coqui can run", "use_encoder_prenet")
    if kind is TransformerConfig:
        values["window"] = params.take("rel_attn_window_size", NonNegativeInt)
        values["norm_eps"] = 1e-5 if params.take("layer_norm_type", Literal["1", "2"]) == "2" else 1e-4
        if params.values:  # the layer's own defaults then hold, and not the config's
            values |= {"kernel": params.take("kernel_size", Any, 1), "dropout": params.take("dropout_p", Any, 0.0)}
    elif kind is ResidualConfig:
        blocks = len(params.take("dilations", list[Any], ResidualConfig().dilations))
        params.only("num_res_blocks", (blocks,), f"set it to {blocks}, the number of dilations")
    elif kind is SeparableConfig:
        params.only("bias", (True,), "remove the key")
    encoder = params.build(kind, keys, values)
    params.finish()
    return encoder


def read_network(root: Section, audio: Audio | None) -> GlowConfig | None:
    parts = {
        "audio": audio and audio.spectrogram,
        "encoder": _read_encoder(root),
        "durations": root.build(DurationsConfig, {"width": "hidden_channels_dp", "dropout": "dropout_p_dp"}),
        "decoder": root.build(FlowConfig, _DECODER),
        "speech": root.build(
            SpeechConfig,
            _SPEECH,
            {"temperature": root.take("inference_noise_scale", Any, 0.0), **(audio.griffin_lim if audio else {})},
        ),
    }
    if audio:
        bands = audio.spectrogram.bands
        root.only("out_channels", (bands,), f"set it to {bands}, as audio.num_mels is")
    values = {"mean_only": root.take("mean_only", bool, True), "speaker_vector_width": None}
    if root.take("use_d_vector_file", bool):
        values["speaker_vector_width"] = root.take("d_vector_dim", NonNegativeInt) or 512
    else:
        root.ignore("use_d_vector_file is false", "d_vector_dim", "d_vector_file")
    if None in parts.values():
        root.given("out_channels")
        return None
    return root.build(GlowConfig, {"speaker_vector_width": "d_vector_dim"}, parts | values)


_BODY = r"^encoder\.encoder\."
# Applied in turn to each name.
_RENAMINGS = (
    (r"\.(weight_g|parametrizations\.weight\.original0)$", ".gain"),
    (r"\.(weight_v|parametrizations\.weight\.original1|gamma)$", ".weight"),
    (r"\.beta$", ".bias"),
    (r"^emb_g\.weight", "speakers"),
    (r"^encoder\.emb\.", "encoder.embedding."),
    (r"^encoder\.proj_m", "mean"),
    (r"^encoder\.proj_s", "log_deviation"),
    (r"^encoder\.duration_predictor\.(conv|norm)_1", r"durations.\1s.0"),
    (r"^encoder\.duration_predictor\.(conv|norm)_2", r"durations.\1s.1"),
    (r"^encoder\.duration_predictor\.proj", "durations.out"),
    (r"^encoder\.prenet\.(conv|norm)_layers", r"encoder.prenet.\1s"),
    (r"^encoder\.prenet\.proj", "encoder.prenet.out"),
    (_BODY + r"attn_layers\.(\d+)", r"encoder.body.layers.\1.attention"),
    *((rf"attention\.conv_{name[0]}", f"attention.{name}") for name in ("query", "key", "value", "out")),
    *((rf"emb_rel_{name[0]}$", f"distance_{name}") for name in ("keys", "values")),
    (_BODY + r"norm_layers_1\.(\d+)", r"encoder.body.layers.\1.attention_norm"),
    (_BODY + r"norm_layers_2\.(\d+)", r"encoder.body.layers.\1.final_norm"),
    (_BODY + r"ffn_layers\.(\d+)\.conv_1", r"encoder.body.layers.\1.expand"),
    (_BODY + r"ffn_layers\.(\d+)\.conv_2", r"encoder.body.layers.\1.reduce"),
    (_BODY + r"(conv|norm)_layers\.(\d+)", r"encoder.body.layers.\2.\1"),
    *(
        (_BODY + rf"layers\.(\d+)\.{theirs}\.", rf"encoder.body.layers.\1.{ours}.")
        for theirs, ours in (
            *(("time_conv", "expand"), ("depth_conv", "depthwise"), ("time_conv2", "out")),
            *(("norm1", "expand_norm"), ("norm2", "depthwise_norm"), ("norm3", "out_norm")),
        )
    ),
    (_BODY + r"res_blocks\.(\d+)\.conv_bn_blocks\.(\d+)\.(conv|norm)(1d)?", r"encoder.body.blocks.\1.\2.\3"),
    (r"^encoder\.postnet\.0", "encoder.body.out"),
    (r"^encoder\.postnet\.1", "encoder.body.out_norm"),
    (r"wn\.in_layers", "gates"),
    (r"wn\.res_skip_layers", "outputs"),
    (r"wn\.cond_layer", "speaker"),
)


def _our_name(name: str) -> str:
    for pattern, replacement in _RENAMINGS:
        name = re.sub(pattern, replacement, name)
    if flow := re.fullmatch(r"decoder\.flows\.(\d{1,4})\.(.+)", name):
        block, part = divmod(int(flow[1]), 3)
        own = (flow[2].replace("logs", "log_scale"), flow[2].replace("weight", "mixing"), f"coupling.{flow[2]}")
        return f"decoder.blocks.{block}.{own[part]}"
    return name


def our_weights(weights: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Coqui's tensors under our names, without the axes of length 1 that `wanted` does not have."""
    renamed = {_our_name(name): tensor for name, tensor in weights.items()}
    return {
        name: tensor.reshape(like.shape)
        if (like := wanted.get(name)) is not None and tensor.squeeze().shape == like.squeeze().shape
        else tensor
        for name, tensor in renamed.items()
    }
