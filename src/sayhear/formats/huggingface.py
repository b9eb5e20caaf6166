"""Hugging Face's wav2vec2 models, without transformers: reading a folder, fetching one from the Hub, and writing one.

A folder's `language_model/` is where pyctcdecode keeps the model's n-grams and their weights.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from sayhear.base import yaml_config
from sayhear.base.errors import SayhearError, error_list
from sayhear.decode.search import SearchConfig
from sayhear.formats import wav2vec2
from sayhear.formats.keys import Findings, Section
from sayhear.formats.pickles import read_state_dict
from sayhear.formats.wav2vec2 import Model, Stored, foreign_weights, letter_tokenizer
from sayhear.models.ctc import CtcConfig, CtcModel
from sayhear.models.wav2vec2 import PretrainedConfig, QuantizerConfig, TransformerConfig, WaveformConfig
from sayhear.nn.weights import read_tensors, write_weights
from sayhear.runtime.folder import SEARCH_FOLDER, write_search_files
from sayhear.text.spelling import lower
from sayhear.text.tokenizers import Tokenizer
from sayhear.text.tokenizers.kinds import is_tag

_CONFIG = "config.json"
_VOCABULARY, _TOKENIZER, _AUDIO = "vocab.json", "tokenizer_config.json", "preprocessor_config.json"
_ADDED, _SPECIAL, _PROCESSOR = "added_tokens.json", "special_tokens_map.json", "processor_config.json"
_SETTINGS_FILES = (_CONFIG, _VOCABULARY, _TOKENIZER, _AUDIO, _ADDED, _SPECIAL, _PROCESSOR)
_WEIGHTS_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)

# Our field: their key.
_FEATURE_KEYS = {
    "channels": "conv_dim",
    "kernels": "conv_kernel",
    "strides": "conv_stride",
    "bias": "conv_bias",
    "conv_norm": "feat_extract_norm",
    "width": "hidden_size",
    "norm_eps": "layer_norm_eps",
    "dropout": "feat_proj_dropout",
}
_ENCODER_KEYS = {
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
_QUANTIZER_KEYS = {
    "groups": "num_codevector_groups",
    "codes": "num_codevectors_per_group",
    "code_width": "codevector_dim",
    "width": "proj_codevector_dim",
}
_AUDIO_KEYS = {"sample_rate": "sampling_rate", "normalize": "do_normalize"}
# Transformers' defaults, where they differ from ours.
_DEFAULTS = dict.fromkeys(
    ("hidden_dropout", "attention_dropout", "activation_dropout", "layerdrop", "final_dropout"), 0.1
)


def _read_json(path: Path) -> dict[str, Any]:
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


def _require_wav2vec2(config: Mapping[str, Any], source: object) -> None:
    if (kind := config.get("model_type")) != "wav2vec2":
        raise SayhearError(f"{source}: its model_type is {kind!r:.40}; of Hugging Face's models, give a wav2vec2 one")


def _read_network(config: Section, learned_mask: bool) -> tuple[WaveformConfig | None, TransformerConfig | None]:
    """`config` also holds the feature extractor's keys. Leftover keys only concern training or other heads."""
    config.only("feat_extract_activation", ("gelu",), "give a model whose convolutions use gelu")
    config.only("add_adapter", (False,), "give a model without an adapter")
    config.only("adapter_attn_dim", (), "give a model without language adapters")
    features = config.build(WaveformConfig, _FEATURE_KEYS | _AUDIO_KEYS, {"learned_mask": learned_mask})
    return features, config.build(TransformerConfig, _ENCODER_KEYS)


def _foreign_settings(
    config: WaveformConfig | TransformerConfig | QuantizerConfig, keys: Mapping[str, str]
) -> dict[str, Any]:
    return {theirs: getattr(config, ours) for ours, theirs in keys.items()}


def weights_file(folder: Path) -> Path | None:
    return next((folder / name for name in _WEIGHTS_FILES if (folder / name).is_file()), None)


def _read_weights(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors":
        return read_tensors(path)[0]
    if path.suffix == ".bin":
        return read_state_dict(path, f"{path}:", "download it again, or save the model as safetensors")
    shards = _read_json(path).get("weight_map")
    names = sorted({Path(str(name)).name for name in shards.values()}) if isinstance(shards, dict) else []
    if not names or not all(name.endswith((".safetensors", ".bin")) for name in names):
        raise SayhearError(f"{path}: its weight_map names no files of weights; download it again")
    return {key: tensor for name in names for key, tensor in _read_weights(path.with_name(name)).items()}


def _token(value: Any) -> str | None:
    """A token is written as text, or as an object with its `content`."""
    value = value.get("content") if isinstance(value, dict) else value
    return value if isinstance(value, str) else None


def _blank(symbols: list[str | None], pad: str | None, config: Section) -> int:
    """Transformers decodes with the tokenizer's pad token as the blank, and trains with the config's."""
    trained: int | None = config.take("pad_token_id", NonNegativeInt)
    # Some models that were converted from fairseq name their blank <s>.
    if pad is None or pad not in symbols or (trained == 0 and symbols[0] == "<s>"):
        if (trained or 0) >= len(symbols):
            config.error("pad_token_id", f"is {trained}, but there are {len(symbols)} classes; give the blank's id")
        return trained or 0
    if trained not in (None, symbols.index(pad)):
        config.warn(
            "pad_token_id",
            f"is {trained}, but the tokenizer's {pad} is class {symbols.index(pad)} and is taken as the blank; "
            f"if the transcripts are garbled, correct pad_token in {_TOKENIZER}",
        )
    return symbols.index(pad)


def _read_tokenizer(folder: Path, classes: int, config: Section) -> tuple[Tokenizer, int]:
    """The tokenizer, and the blank's class."""
    options = _read_json(folder / _SPECIAL) | _read_json(folder / _TOKENIZER)
    warnings = config.findings.warnings
    names: dict[int, str | None] = {}
    for file in (_VOCABULARY, _ADDED):
        ids = _read_json(folder / file)
        if wrong := [symbol for symbol, number in ids.items() if type(number) is not int]:
            raise SayhearError(f"{folder / file}: {wrong[0]!r:.40} has no id; give one vocabulary of symbols and ids")
        names |= {number: symbol for symbol, number in ids.items()}
    if isinstance(added := options.get("added_tokens_decoder"), dict):
        names = {int(number): _token(token) for number, token in added.items() if number.isdecimal()} | names
    symbols = [names.get(number) for number in range(classes)]
    if options.get("do_lower_case"):  # transformers then writes its transcripts in lower case
        symbols = [lower(symbol) if symbol and not is_tag(symbol) else symbol for symbol in symbols]

    if nameless := symbols.count(None):
        warnings.append(
            f"{_VOCABULARY} names {classes - nameless} of {classes} classes; the rest are written as numbers"
        )
    if "Phoneme" in str(options.get("tokenizer_class")):
        warnings.append("its phonemes are written without spaces between them")
    blank = _blank(symbols, _token(options.get("pad_token", "[PAD]" if "[PAD]" in symbols else "<pad>")), config)
    return letter_tokenizer(symbols, blank, _token(options.get("word_delimiter_token", "|"))), blank


def _audio_settings(folder: Path, warnings: list[str]) -> dict[str, Any]:
    audio = _read_json(folder / _PROCESSOR).get("feature_extractor") or _read_json(folder / _AUDIO)
    if not audio or not isinstance(audio, dict):
        warnings.append(f"has no {_AUDIO}, so audio is taken at 16 kHz and normalised, as transformers does by default")
        return {}
    return {key: audio[key] for key in _AUDIO_KEYS.values() if key in audio}


_ATTRIBUTES = "attrs.json"
_ARPA_FILES, _BINARY_FILES = ("*.arpa", "*.arpa.gz"), ("*.bin", "*.binary")
_LANGUAGE_MODEL_PATTERNS = tuple(f"{SEARCH_FOLDER}/{pattern}" for pattern in (_ATTRIBUTES, *_ARPA_FILES))
_SEARCH_KEYS = {
    "lm_weight": ("alpha", Annotated[float, Field(ge=0, le=1000)]),
    "word_bonus": ("beta", Annotated[float, Field(ge=-1000, le=1000)]),
}


def _matching_files(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern) if not path.name.startswith("."))


def _read_language_model(model_folder: Path, warnings: list[str]) -> dict[str, Any] | None:
    """The settings of the model's beam search, if it has an ARPA file."""
    if not (folder := model_folder / SEARCH_FOLDER).is_dir():
        return None
    if not (found := _matching_files(folder, _ARPA_FILES)):
        binary = _matching_files(folder, _BINARY_FILES)  # the Hub is not asked for one
        what = f"{SEARCH_FOLDER}/{binary[0].name} is" if binary else f"{SEARCH_FOLDER}/ has no ARPA file, so it may be"
        warnings.append(
            f"its own language model is not used: {what} in KenLM's binary form, which cannot be read; "
            "give --lm the ARPA file that it was built from, or one from `sayhear lm`"
        )
        return None
    if len(found) > 1:
        raise SayhearError(f"{folder}: holds both {found[0].name} and {found[1].name}; leave one ARPA file there")
    findings = Findings()
    attributes = Section(_read_json(folder / _ATTRIBUTES), "", findings)
    weights = {name: attributes.take(key, kind) for name, (key, kind) in _SEARCH_KEYS.items()}
    if findings.errors:
        raise error_list(folder / _ATTRIBUTES, findings.errors)
    return {"lm": str(found[0].absolute())} | {name: value for name, value in weights.items() if value is not None}


def _write_language_model(model_folder: Path, config: CtcConfig) -> list[str]:
    """Write `language_model/`. Returns a warning if the model's search has settings that pyctcdecode lacks."""
    decoding = config.decoding or {}
    lm_only = config.model_copy(update={"decoding": {"lm": decoding.get("lm")}})
    if decoding.get("lm") and write_search_files(model_folder, lm_only).decoding:
        weights = {key: decoding.get(name, getattr(SearchConfig(), name)) for name, (key, _) in _SEARCH_KEYS.items()}
        attributes = weights | {"unk_score_offset": -10.0, "score_boundary": True}  # pyctcdecode's defaults
        (model_folder / SEARCH_FOLDER / _ATTRIBUTES).write_text(json.dumps(attributes) + "\n", encoding="utf-8")
    lost = [name for name in decoding if name not in ("lm", *_SEARCH_KEYS)]
    return [f"these settings of the beam search that it keeps are not exported: {', '.join(lost)}"] if lost else []


def load_huggingface(folder: Path) -> tuple[Stored, list[str]]:
    """A recogniser if the weights have a CTC head, and otherwise a pre-trained model; with any warnings."""
    values = _read_json(folder / _CONFIG)
    findings = Findings()
    _require_wav2vec2(values, folder / _CONFIG)
    if (path := weights_file(folder)) is None:
        raise SayhearError(f"{folder}: holds no {_WEIGHTS_FILES[0]} or {_WEIGHTS_FILES[2]}; add the model's weights")
    weights = wav2vec2.plain_names(_read_weights(path), "wav2vec2.")
    section = Section(_DEFAULTS | values | _audio_settings(folder, findings.warnings), "", findings)
    features, encoder = _read_network(section, learned_mask="masked_spec_embed" in weights)

    parts: dict[str, Any] = {"features": features, "encoder": encoder}
    config: CtcConfig | PretrainedConfig | None = None
    tokenizer = None
    if features and encoder and "lm_head.weight" in weights:
        tokenizer, blank = _read_tokenizer(folder, len(weights["lm_head.weight"]), section)
        parts |= {"blank_position": blank, "decoding": _read_language_model(folder, findings.warnings)}
        config = section.build(CtcConfig, {"head_dropout": "final_dropout"}, parts)
    elif features and encoder:
        if "quantizer.codevectors" in weights:
            parts["quantizer"] = section.build(QuantizerConfig, _QUANTIZER_KEYS)
        config = section.build(PretrainedConfig, {}, parts)
    if config is None or findings.errors:
        raise error_list(folder / _CONFIG, findings.errors)
    model, stored = wav2vec2.blank_model(config, tokenizer, folder / _CONFIG)
    return stored, findings.warnings + wav2vec2.fill(model, weights, "huggingface", path)


_HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*(@[\w./-]+)?", re.ASCII)
_FILE_ENDINGS = (".nemo", ".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".json", ".yaml")


def is_hub_name(source: str) -> bool:
    """Whether this reads as OWNER/NAME or OWNER/NAME@REVISION, and not as a mistyped local path."""
    match = _HUB_NAME.fullmatch(source)
    return match is not None and not Path(match[1]).exists() and not source.endswith(_FILE_ENDINGS)


def _fetch(source: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    name, _, revision = source.partition("@")
    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        return Path(snapshot_download(name, revision=revision or None, allow_patterns=patterns))
    except GatedRepoError:
        fix = "accept its terms on its page, and set HF_TOKEN"
    except (RepositoryNotFoundError, RevisionNotFoundError):
        fix = "check the path or name, and set HF_TOKEN for a private model"
    except Exception as error:  # the errors depend on which HTTP library the client uses
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        fix = f"check the path or name and the connection, or give a folder ({reason:.200})"
    raise SayhearError(f"{source}: no such model here, and the Hugging Face Hub did not give it; {fix}")


def download(source: str) -> Path:
    """The model's folder. Weights are fetched only for a model that can be read, and in one form only."""
    folder = _fetch(source, list(_SETTINGS_FILES))
    if not (folder / _CONFIG).is_file():
        raise SayhearError(
            f"{source}: has no {_CONFIG}, so it is no transformers model; download its file and give that"
        )
    _require_wav2vec2(_read_json(folder / _CONFIG), source)
    for stem, ending in (("model", "safetensors"), ("pytorch_model", "bin")):
        weights = [f"{stem}.{ending}", f"{stem}.{ending}.index.json", f"{stem}-*-of-*.{ending}"]
        folder = _fetch(source, [*weights, *_LANGUAGE_MODEL_PATTERNS])
        if weights_file(folder):
            break
    return folder


_FORMAT_VERSION = 1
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


def _unique_name(wanted: str, taken: Collection[str]) -> str:
    return wanted if wanted not in taken else _unique_name(f"<{wanted}>", taken)


def _tokenizer_files(model: CtcModel, tokenizer: Tokenizer) -> dict[str, Any]:
    symbols = tokenizer.symbols
    pad = _unique_name("<pad>", symbols)
    names = [*(_RENAMED.get(symbol, symbol) for symbol in symbols), pad]
    vocabulary: dict[str, int] = {}
    for number, row in enumerate(model.class_order):
        vocabulary[_unique_name(names[row], vocabulary)] = number
    special = {"unk_token": tokenizer.unk_id, "bos_token": tokenizer.bos_id, "eos_token": tokenizer.eos_id}
    options = {key: None if row is None else symbols[row] for key, row in special.items()}
    return {
        _VOCABULARY: vocabulary,
        _TOKENIZER: options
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
    weights = foreign_weights(model, "huggingface")
    files: dict[str, Any] = {}
    config = _foreign_settings(features, _FEATURE_KEYS) | _foreign_settings(encoder, _ENCODER_KEYS)
    config["num_feat_extract_layers"] = len(features.channels)
    config["mask_time_prob"] = 0.05 if features.learned_mask else 0.0  # transformers has a mask vector only if it masks
    if not features.project:
        weights["feature_projection.projection.weight"] = torch.eye(features.width)
        weights["feature_projection.projection.bias"] = torch.zeros(features.width)

    architecture = "Wav2Vec2Model"
    if isinstance(model, CtcModel) and tokenizer:
        architecture = "Wav2Vec2ForCTC"
        files = _tokenizer_files(model, tokenizer)
        order = model.class_order
        ids = {"pad_token_id": model.blank, "bos_token_id": tokenizer.bos_id, "eos_token_id": tokenizer.eos_id}
        config |= {key: None if row is None else order.index(row) for key, row in ids.items()}
        config |= {"vocab_size": len(order), "final_dropout": model.config.head_dropout}
        weights |= {name: weights[name] / model.config.temperature for name in ("lm_head.weight", "lm_head.bias")}
    elif not isinstance(model, CtcModel) and model.config.quantizer:
        architecture = "Wav2Vec2ForPreTraining"
        config |= _foreign_settings(model.config.quantizer, _QUANTIZER_KEYS)
    prefix = "" if architecture == "Wav2Vec2Model" else "wav2vec2."
    weights = {
        (name if name.startswith(_OUTSIDE_THE_BASE_MODEL) else prefix + name): tensor
        for name, tensor in weights.items()
    }

    files[_CONFIG] = {
        "model_type": "wav2vec2",
        "architectures": [architecture],
        "sayhear_format_version": _FORMAT_VERSION,
        **config,
    }
    files[_AUDIO] = _foreign_settings(features, _AUDIO_KEYS) | {
        "feature_extractor_type": "Wav2Vec2FeatureExtractor",
        "feature_size": 1,
        "padding_value": 0.0,
        "return_attention_mask": features.conv_norm == "layer",
    }
    for name, content in files.items():
        _write_json(folder / name, content)
    write_weights(folder / "model.safetensors", weights, {"format": "pt"})
    warnings = _write_language_model(folder, model.config) if isinstance(model, CtcModel) else []
    if tokenizer and "|" in tokenizer.symbols:
        warnings.append(f"its letter | is written as {_RENAMED['|']}, as transformers reads a bar as a space")
    if features.normalize and features.normalize_eps != _THEIR_NORMALIZE_EPS:
        warnings.append(
            f"transformers adds {_THEIR_NORMALIZE_EPS:g} to a clip's variance, where this model adds "
            f"{features.normalize_eps:g}, so their outputs differ a little on quiet recordings"
        )
    return warnings
