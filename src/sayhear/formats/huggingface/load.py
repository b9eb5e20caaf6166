"""Reading a folder that transformers saved."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt
from torch import Tensor

from sayhear.base.errors import SayhearError, error_list
from sayhear.formats import wav2vec2_weights
from sayhear.formats.huggingface import config as settings
from sayhear.formats.huggingface.config import CONFIG, read_json
from sayhear.formats.huggingface.language_model import read_language_model
from sayhear.formats.keys import Findings, Section
from sayhear.formats.letters import letter_tokenizer
from sayhear.formats.pickles import read_state_dict
from sayhear.models.ctc import CtcConfig
from sayhear.models.wav2vec2 import PretrainedConfig, QuantizerConfig
from sayhear.nn.weights import read_tensors
from sayhear.runtime.folder import Stored, blank_model
from sayhear.text.spelling import lower
from sayhear.text.tokenizers import Tokenizer
from sayhear.text.tokenizers.base import is_tag

VOCABULARY, TOKENIZER, AUDIO = "vocab.json", "tokenizer_config.json", "preprocessor_config.json"
_ADDED, _SPECIAL, _PROCESSOR = "added_tokens.json", "special_tokens_map.json", "processor_config.json"
SETTINGS_FILES = (CONFIG, VOCABULARY, TOKENIZER, AUDIO, _ADDED, _SPECIAL, _PROCESSOR)
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")


def weights_file(folder: Path) -> Path | None:
    return next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)


def _read_weights(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors":
        return read_tensors(path)[0]
    if path.suffix == ".bin":
        return read_state_dict(path, f"{path}:", "download it again, or save the model as safetensors")
    shards = read_json(path).get("weight_map")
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
            f"if the transcripts are garbled, correct pad_token in {TOKENIZER}",
        )
    return symbols.index(pad)


def _read_tokenizer(folder: Path, classes: int, config: Section) -> tuple[Tokenizer, int]:
    """The tokenizer, and the blank's class."""
    options, warnings = read_json(folder / _SPECIAL) | read_json(folder / TOKENIZER), config.findings.warnings
    names: dict[int, str | None] = {}
    for file in (VOCABULARY, _ADDED):
        ids = read_json(folder / file)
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
            f"{VOCABULARY} names {classes - nameless} of {classes} classes; the rest are written as numbers"
        )
    if "Phoneme" in str(options.get("tokenizer_class")):
        warnings.append("its phonemes are written without spaces between them")
    blank = _blank(symbols, _token(options.get("pad_token", "[PAD]" if "[PAD]" in symbols else "<pad>")), config)
    return letter_tokenizer(symbols, blank, _token(options.get("word_delimiter_token", "|"))), blank


def _audio_settings(folder: Path, warnings: list[str]) -> dict[str, Any]:
    audio = read_json(folder / _PROCESSOR).get("feature_extractor") or read_json(folder / AUDIO)
    if not audio or not isinstance(audio, dict):
        warnings.append(f"has no {AUDIO}, so audio is taken at 16 kHz and normalised, as transformers does by default")
        return {}
    return {key: audio[key] for key in settings.AUDIO_KEYS.values() if key in audio}


def load_huggingface(folder: Path) -> tuple[Stored, list[str]]:
    """A recogniser if the weights have a CTC head, and otherwise a pre-trained model; with any warnings."""
    values, findings = read_json(folder / CONFIG), Findings()
    settings.require_wav2vec2(values, folder / CONFIG)
    if (path := weights_file(folder)) is None:
        raise SayhearError(f"{folder}: holds no {_WEIGHTS[0]} or {_WEIGHTS[2]}; add the model's weights")
    weights = wav2vec2_weights.plain_names(_read_weights(path), "wav2vec2.")
    section = Section(settings.DEFAULTS | values | _audio_settings(folder, findings.warnings), "", findings)
    features, encoder = settings.read_network(section, learned_mask="masked_spec_embed" in weights)

    parts: dict[str, Any] = {"features": features, "encoder": encoder}
    config: CtcConfig | PretrainedConfig | None = None
    tokenizer = None
    if features and encoder and "lm_head.weight" in weights:
        tokenizer, blank = _read_tokenizer(folder, len(weights["lm_head.weight"]), section)
        parts |= {"blank_position": blank, "decoding": read_language_model(folder, findings.warnings)}
        config = section.build(CtcConfig, {"head_dropout": "final_dropout"}, parts)
    elif features and encoder:
        if "quantizer.codevectors" in weights:
            parts["quantizer"] = section.build(QuantizerConfig, settings.QUANTIZER_KEYS)
        config = section.build(PretrainedConfig, {}, parts)
    if config is None or findings.errors:
        raise error_list(folder / CONFIG, findings.errors)
    model = blank_model(config, tokenizer, folder / CONFIG)
    return (model, tokenizer), findings.warnings + wav2vec2_weights.fill(model, weights, "huggingface", path)
