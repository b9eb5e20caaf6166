"""A wav2vec2 `config.json` and its feature extractor's settings, to our configs and back."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sayhear.base import yaml_config
from sayhear.base.errors import SayhearError
from sayhear.formats.keys import Section
from sayhear.models.wav2vec2 import QuantizerConfig, TransformerConfig, WaveformConfig

CONFIG = "config.json"

# Our field: their key.
FEATURE_KEYS = {
    "channels": "conv_dim",
    "kernels": "conv_kernel",
    "strides": "conv_stride",
    "bias": "conv_bias",
    "conv_norm": "feat_extract_norm",
    "width": "hidden_size",
    "norm_eps": "layer_norm_eps",
    "dropout": "feat_proj_dropout",
}
ENCODER_KEYS = {
    "width": "hidden_size",
    "inner_width": "intermediate_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "activation": "hidden_act",
    "norm_first": "do_stable_layer_norm",
    "norm_eps": "layer_norm_eps",
    "position_kernel": "num_conv_pos_embeddings",
    "position_groups": "num_conv_pos_embedding_groups",
    "dropout": "hidden_dropout",
    "attention_dropout": "attention_dropout",
    "activation_dropout": "activation_dropout",
    "layer_drop": "layerdrop",
}
QUANTIZER_KEYS = {
    "groups": "num_codevector_groups",
    "codes": "num_codevectors_per_group",
    "code_width": "codevector_dim",
    "width": "proj_codevector_dim",
}
AUDIO_KEYS = {"sample_rate": "sampling_rate", "normalize": "do_normalize"}
# Where their default is not ours.
DEFAULTS = dict.fromkeys(
    ("hidden_dropout", "attention_dropout", "activation_dropout", "layerdrop", "final_dropout"), 0.1
)


def read_json(path: Path) -> dict[str, Any]:
    """The object in a file; an empty one if there is no file."""
    if not path.is_file():
        return {}
    try:
        content = json.loads(yaml_config.decode(path.read_bytes(), str(path)))
    except (ValueError, RecursionError) as error:
        raise SayhearError(f"{path}: is not valid JSON ({error}); correct it, or download it again") from None
    if not isinstance(content, dict):
        raise SayhearError(f"{path}: should hold an object in braces; download it again")
    return content


def require_wav2vec2(config: Mapping[str, Any], source: object) -> None:
    if (kind := config.get("model_type")) != "wav2vec2":
        raise SayhearError(f"{source}: its model_type is {kind!r:.40}; of Hugging Face's models, give a wav2vec2 one")


def read_network(config: Section, learned_mask: bool) -> tuple[WaveformConfig | None, TransformerConfig | None]:
    """`config` has the feature extractor's keys too. Its other keys are for training with transformers, or for
    heads that are not read."""
    config.only("feat_extract_activation", ("gelu",), "give a model whose convolutions use gelu")
    config.only("add_adapter", (False,), "give a model without an adapter")
    config.only("adapter_attn_dim", (), "give a model without language adapters")
    features = config.build(WaveformConfig, FEATURE_KEYS | AUDIO_KEYS, {"learned_mask": learned_mask})
    return features, config.build(TransformerConfig, ENCODER_KEYS)


def written(config: WaveformConfig | TransformerConfig | QuantizerConfig, keys: Mapping[str, str]) -> dict[str, Any]:
    return {theirs: getattr(config, ours) for ours, theirs in keys.items()}
