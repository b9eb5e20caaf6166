"""Writing a folder that transformers loads."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch

from sayhear.base.errors import SayhearError
from sayhear.formats.huggingface import config as settings
from sayhear.formats.huggingface.language_model import write_language_model
from sayhear.formats.huggingface.load import AUDIO, TOKENIZER, VOCABULARY
from sayhear.formats.wav2vec2_weights import foreign_weights
from sayhear.models.ctc import CtcModel
from sayhear.models.wav2vec2 import TransformerConfig, WaveformConfig
from sayhear.nn.weights import write_weights
from sayhear.runtime.folder import Model
from sayhear.text.tokenizers import Tokenizer

FORMAT_VERSION = 1
_THEIR_NORMALIZE_EPS = 1e-7
_RENAMED = {" ": "|", "|": "¦"}  # transformers reads a bar as a space, whichever delimiter a folder names
_OUTSIDE_THE_BASE_MODEL = ("lm_head.", "quantizer.", "project_q.", "project_hid.")


def _exportable(model: Model, tokenizer: Tokenizer | None, source: object) -> tuple[WaveformConfig, TransformerConfig]:
    features, encoder = model.config.features, model.config.encoder
    if not isinstance(features, WaveformConfig) or not isinstance(encoder, TransformerConfig):
        fault = "it is no wav2vec 2.0 model"
    elif features.output_norm != "before":
        fault = "transformers normalises the features before their projection, and this model, like NeMo's, does not"
    elif features.norm_eps != encoder.norm_eps:
        fault = "its features and its encoder differ in norm_eps, of which transformers has one"
    elif tokenizer and tokenizer.kind != "characters":
        fault = "it has word pieces, and transformers' CTC tokenizer has characters"
    else:
        return features, encoder
    raise SayhearError(
        f"{source}: cannot be written for transformers, as {fault}; export a model that comes from Hugging Face, "
        "fairseq or the wav2vec2 presets"
    )


def _unused(wanted: str, taken: Collection[str]) -> str:
    return wanted if wanted not in taken else _unused(f"<{wanted}>", taken)


def _tokenizer_files(model: CtcModel, tokenizer: Tokenizer) -> dict[str, Any]:
    symbols = tokenizer.symbols
    pad = _unused("<pad>", symbols)
    names = [*(_RENAMED.get(symbol, symbol) for symbol in symbols), pad]
    vocabulary: dict[str, int] = {}
    for number, row in enumerate(model.class_order):
        vocabulary[_unused(names[row], vocabulary)] = number
    special = {"unk_token": tokenizer.unk_id, "bos_token": tokenizer.bos_id, "eos_token": tokenizer.eos_id}
    options = {key: None if row is None else symbols[row] for key, row in special.items()}
    return {
        VOCABULARY: vocabulary,
        TOKENIZER: options
        | {
            "tokenizer_class": "Wav2Vec2CTCTokenizer",
            "unk_token": options["unk_token"] or "<unk>",
            "pad_token": pad,
            "word_delimiter_token": _RENAMED[" "],
            "do_lower_case": False,
            "clean_up_tokenization_spaces": False,
        },
    }


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def save_huggingface(folder: Path, model: Model, tokenizer: Tokenizer | None, source: object) -> list[str]:
    """Write a `Wav2Vec2ForCTC`, a `Wav2Vec2ForPreTraining` or a bare `Wav2Vec2Model`. Returns any warnings."""
    features, encoder = _exportable(model, tokenizer, source)
    weights, files = foreign_weights(model, "huggingface"), dict[str, Any]()
    config = settings.written(features, settings.FEATURE_KEYS) | settings.written(encoder, settings.ENCODER_KEYS)
    # Transformers has a mask vector exactly when it masks.
    config |= {"num_feat_extract_layers": len(features.channels), "mask_time_prob": 0.05 * features.learned_mask}
    if not features.project:
        weights["feature_projection.projection.weight"] = torch.eye(features.width)
        weights["feature_projection.projection.bias"] = torch.zeros(features.width)

    architecture = "Wav2Vec2Model"
    if isinstance(model, CtcModel) and tokenizer:
        architecture, files, order = "Wav2Vec2ForCTC", _tokenizer_files(model, tokenizer), model.class_order
        ids = {"pad_token_id": model.blank, "bos_token_id": tokenizer.bos_id, "eos_token_id": tokenizer.eos_id}
        config |= {key: None if row is None else order.index(row) for key, row in ids.items()}
        config |= {"vocab_size": len(order), "final_dropout": model.config.head_dropout}
        weights |= {name: weights[name] / model.config.temperature for name in ("lm_head.weight", "lm_head.bias")}
    elif not isinstance(model, CtcModel) and model.config.quantizer:
        architecture = "Wav2Vec2ForPreTraining"
        config |= settings.written(model.config.quantizer, settings.QUANTIZER_KEYS)
    prefix = "" if architecture == "Wav2Vec2Model" else "wav2vec2."
    weights = {(name if name.startswith(_OUTSIDE_THE_BASE_MODEL) else prefix + name): w for name, w in weights.items()}

    files[settings.CONFIG] = {
        "model_type": "wav2vec2",
        "architectures": [architecture],
        "sayhear_format_version": FORMAT_VERSION,
        **config,
    }
    files[AUDIO] = settings.written(features, settings.AUDIO_KEYS) | {
        "feature_extractor_type": "Wav2Vec2FeatureExtractor",
        "feature_size": 1,
        "padding_value": 0.0,
        "return_attention_mask": features.conv_norm == "layer",
    }
    for name, content in files.items():
        _write_json(folder / name, content)
    write_weights(folder / "model.safetensors", weights, {"format": "pt"})
    warnings = write_language_model(folder, model.config) if isinstance(model, CtcModel) else []
    if tokenizer and "|" in tokenizer.symbols:
        warnings.append(f"its letter | is written as {_RENAMED['|']}, as transformers reads a bar as a space")
    if features.normalize and features.normalize_eps != _THEIR_NORMALIZE_EPS:
        warnings.append(
            f"transformers adds {_THEIR_NORMALIZE_EPS:g} to a clip's variance, where this model adds "
            f"{features.normalize_eps:g}, so their outputs differ a little on quiet recordings"
        )
    return warnings
