"""NeMo's `preprocessor`, `encoder`, `decoder`, `decoding` and `spec_augment` sections, as a model's settings."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from sayhear.formats.keys import Section
from sayhear.formats.nemo.encoders import ENCODERS, Origin
from sayhear.models.ctc import CtcConfig
from sayhear.models.encoders import EncoderConfig
from sayhear.models.wav2vec2 import WaveformConfig
from sayhear.nn.layers import InitMode
from sayhear.nn.masking import SpecAugmentConfig
from sayhear.nn.mel import MelConfig

_MEL, _WAVEFORM = "AudioToMelSpectrogramPreprocessor", "ConvFeatureEncoder"
NORMALIZE = {"per_feature": "band", "all_features": "clip"}
_NO_NORMALIZING = ("na", "none", "false", "")
_GUARDS = {"tiny": torch.finfo(torch.float32).tiny, "eps": torch.finfo(torch.float32).eps}
MEL_KEYS = {
    "bands": "features",
    "fft_samples": "n_fft",
    "low_hz": "lowfreq",
    "high_hz": "highfreq",
    "power": "mag_power",
    "copies": "frame_splicing",
    "pad_value": "pad_value",
    "narrowband_prob": "nb_augmentation_prob",
    "narrowband_hz": "nb_max_freq",
    "dither": "dither",
    "window": "window",
    "preemphasis": "preemph",
}


def _module(model: Section, name: str, *classes: str) -> Section | None:
    """The arguments of one of NeMo's modules, if it is of a known class. The class is only a name to look up."""
    section = model.section(name)
    if isinstance(arguments := section.values.get("params"), dict):  # the form of NeMo's first releases
        beside = {key: value for key, value in section.values.items() if key != "params"}
        section = Section(beside | arguments, section.key("params"), section.findings)
    key = "cls" if section.given("cls") else "_target_"
    target = section.take(key, str, classes[0])
    if target.rpartition(".")[2] not in classes:
        section.error(key, f"'{target}' is not supported; use {' or '.join(classes)}")
        return None
    return section


def _class_name(section: Section) -> str:
    return str(section.values.get("cls") or section.values.get("_target_")).rpartition(".")[2]


def _is_before_2_5(model: Section, checkpoint: bool) -> bool:
    """NeMo changed its features' edges in 2.5. Only the oldest checkpoints lack a version."""
    version = re.match(r"v?(\d+)\.(\d+)", str(model.take("nemo_version", Any, "")))
    return (int(version[1]), int(version[2])) < (2, 5) if version else checkpoint


def _samples(section: Section, name: str, rate: int, default_seconds: float) -> int:
    seconds = section.take(name, PositiveFloat)
    samples = section.take(f"n_{name}", PositiveInt)
    if seconds and samples:
        section.error(name, f"n_{name} gives it too; set one of them to null")
    return int(samples or (seconds or default_seconds) * rate)


def _normalization(section: Section) -> str:
    written = section.take("normalize", Any, None if "normalize" in section.values else "per_feature")
    if isinstance(written, dict):
        section.error("normalize", "fixed means and deviations are not supported; use per_feature")
    elif str(written) not in NORMALIZE and str(written).lower() not in _NO_NORMALIZING:
        section.warn("normalize", f"NeMo reads '{written}' as no normalising; write per_feature, all_features or NA")
    return NORMALIZE.get(str(written), "none")


def read_mel(section: Section, model_rate: int | None, before_2_5: bool) -> MelConfig | None:
    rate = section.take("sample_rate", PositiveInt, model_rate or 16000)
    if model_rate and rate != model_rate:
        section.error("sample_rate", f"is {rate}, but the model's sample_rate is {model_rate}; make them equal")
    window = _samples(section, "window_size", rate, 0.02)
    guard = section.take("log_zero_guard_value", PositiveFloat | Literal["tiny", "eps"], 2**-24)
    log = section.take("log_zero_guard_type", Literal["add", "clamp"], "add")
    pad_to = section.take("pad_to", NonNegativeInt | Literal["max"], 16)
    if pad_to == "max":
        section.ignore("padding is never seen, so its length changes no result", "pad_to")
    section.take("mel_norm", Literal["slaney"])
    section.ignore("it has no effect in NeMo either", "stft_conv", "stft_exact_pad", "use_torchaudio")
    section.ignore("randomness follows the run's seed", "rng")
    values = {
        "sample_rate": rate,
        "window_samples": window,
        "hop_samples": _samples(section, "window_stride", rate, 0.01),
        "log": log if section.take("log", bool, True) else "none",
        "log_floor": _GUARDS.get(guard, guard),
        "normalize": _normalization(section),
        "area_norm": section.values.get("mel_norm", "slaney") is not None,
        "centered": not section.take("exact_pad", bool, False),
        "pad_to": 0 if pad_to == "max" else pad_to,
        "pad_mode": "reflect" if before_2_5 else "zeros",
        "keep_last_frame": before_2_5,
    }
    # Null switches some steps off, and two of NeMo's defaults are not ours.
    for ours, theirs, value, applies in (
        ("preemphasis", "preemph", 0.0, "preemph" in section.values),
        ("window", "window", "none", "window" in section.values),
        ("dither", "dither", 1e-5, True),
        ("fft_samples", "n_fft", 1 << max(window - 1, 1).bit_length(), True),
    ):
        if applies and not section.given(theirs) and not section.is_placeholder(theirs):
            values[ours] = value
    names = {"window_samples": "window_size", "hop_samples": "window_stride"}
    config = section.build(MelConfig, MEL_KEYS | names, values)
    section.finish()
    return config


_CONV_LAYER_KEYS = {"channels": "emb_dim", "kernels": "kernel_size", "strides": "stride"}


def _read_waveform(section: Section, sample_rate: int) -> WaveformConfig | None:
    sizes: dict[str, list[int]] = {ours: [] for ours in _CONV_LAYER_KEYS}
    section.require("conv_layers")
    for index, values in enumerate(section.take("conv_layers", list[dict[str, Any]], [])):
        layer = Section(values, section.key(f"conv_layers.{index}"), section.findings)
        layer.require(*_CONV_LAYER_KEYS.values())
        for ours, theirs in _CONV_LAYER_KEYS.items():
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


_GREEDY, _BEAM = ("greedy", "greedy_batch"), ("beam", "beam_batch", "pyctcdecode", "flashlight")
_STRATEGY_KEYS = {"pyctcdecode_cfg", "flashlight_cfg", "beam_threshold", "boosting_tree", "boosting_tree_alpha"}
_ResolvePath = Callable[[str | None], str | None]
_Threshold = Annotated[float, Field(gt=0, lt=1e30)]
_Size = Annotated[int, Field(ge=1, le=10_000)]
_Weight = Annotated[float, Field(ge=-1000, le=1000)]
_NonNegativeWeight = Annotated[float, Field(ge=0, le=1000)]


def _either(section: Section, kind: Any, older: str, newer: str, default: Any = None) -> Any:
    """NeMo renamed these keys. If both are given, the older one wins."""
    return section.take(older, kind, section.take(newer, kind, default))


def _language_model(beam: Section, strategy: str, resolve: _ResolvePath) -> dict[str, Any]:
    weight = _either(beam, _NonNegativeWeight, "beam_alpha", "ngram_lm_alpha", 1.0)
    bonus = beam.take("beam_beta", _Weight, 1.0)
    if lm := resolve(_either(beam, str, "kenlm_path", "ngram_lm_model")):
        # Flashlight's weight multiplies logarithms to the base 10.
        return {
            "lm": lm,
            "lm_weight": weight / math.log(10) if strategy == "flashlight" else weight,
            "word_bonus": bonus,
        }
    if strategy == "beam_batch" and bonus:
        beam.warn("beam_beta", "is not applied, as there is no language model; NeMo would add it for each token")
    beam.ignore("there is no language model", "beam_alpha", "ngram_lm_alpha", "beam_beta")
    return {}


def _pyctcdecode(section: Section) -> dict[str, Any]:
    threshold = -section.take("beam_prune_logp", Annotated[float, Field(lt=0, gt=-1e30)], -10.0)
    phrases = section.take("hotwords", list[str])
    weight = section.take("hotword_weight", _Weight, 10.0)
    section.ignore("the threshold prunes tokens and histories too", "token_min_logp", "prune_history")
    return {"beam_threshold": threshold} | ({"boost": phrases, "boost_weight": weight} if phrases else {})


def _flashlight(section: Section) -> dict[str, Any]:
    for name, fix in (("lexicon_path", "the words are the language model's"), ("boost_path", "give --boost-file")):
        if section.given(name):
            section.warn(name, f"is not read; {fix}")
    section.ignore("this search has no such setting", "beam_size_token", "unk_weight", "sil_weight")
    return {"beam_threshold": section.take("beam_threshold", _Threshold, 20.0)}


def _boosting_tree(section: Section, weight: float, resolve: _ResolvePath) -> dict[str, Any]:
    if not weight:
        section.ignore("boosting_tree_alpha is 0", *section.unasked())
        return {}
    phrases = section.take("key_phrases_list", list[str], [])
    for index, values in enumerate(section.take("key_phrase_items_list", list[dict[str, Any]], [])):
        item = Section(values, section.key(f"key_phrase_items_list.{index}"), section.findings)
        item.require("phrase")
        if phrase := item.take("phrase", str):
            phrases.append(phrase)
    if section.given("model_path"):
        section.warn("model_path", "is neither read nor written; only the phrases that are listed are boosted")
    found = {"boost": phrases or None, "boost_file": resolve(section.take("key_phrases_file", str))}
    section.ignore("phrases are weighed by --boost-weight", *section.unasked())
    return found


def _read_beam(beam: Section, strategy: str, checkpoint: bool) -> dict[str, Any]:
    def resolve(path: str | None) -> str | None:
        return (path if checkpoint else str(Path(path).absolute())) if path else None

    search: dict[str, Any] = {"beam": beam.take("beam_size", _Size, 4)}
    if not beam.take("return_best_hypothesis", bool, True):
        search["n_best"] = search["beam"]
    search |= _language_model(beam, strategy, resolve)
    if strategy == "pyctcdecode":
        options = beam.section("pyctcdecode_cfg")
        search |= _pyctcdecode(options)
    elif strategy == "flashlight":
        options = beam.section("flashlight_cfg")
        search |= _flashlight(options)
    else:
        search["beam_threshold"] = beam.take("beam_threshold", _Threshold, 20.0)
        options = beam.section("boosting_tree")
        search |= _boosting_tree(options, beam.take("boosting_tree_alpha", _NonNegativeWeight), resolve)
    beam.ignore("it belongs to another strategy", *_STRATEGY_KEYS & beam.unasked())
    beam.ignore("the strategy says how to search", "search_type", "allow_cuda_graphs")
    beam.ignore("word times are always given", "preserve_alignments", "compute_timestamps")
    if not checkpoint:
        options.finish()
        beam.finish()
    return {name: value for name, value in search.items() if value is not None}


def read_search(section: Section, checkpoint: bool) -> dict[str, Any] | None:
    """The settings of the beam search, or None for greedy decoding."""
    strategy = section.take("strategy", str, "greedy")
    if strategy not in (*_GREEDY, *_BEAM):
        if not checkpoint and strategy != "wfst":
            section.error("strategy", f"'{strategy}' is unknown; use greedy or beam")
        section.warn("strategy", f"'{strategy}' is not available, so decoding is greedy")
    greedy = section.section("greedy")
    if strategy in _GREEDY and (greedy.values.get("ngram_lm_model") or greedy.values.get("boosting_tree_alpha")):
        section.warn("greedy", "its language model or boosted phrases are not applied; use strategy: beam")
    if strategy not in _BEAM:
        section.ignore("decoding is greedy", "greedy", "beam", "wfst")
        return None
    section.ignore("decoding is a beam search", "greedy", "wfst")
    return _read_beam(section.section("beam"), strategy, checkpoint)


def _read_decoding(model: Section, checkpoint: bool) -> dict[str, Any]:
    section = model.section("decoding")
    search = read_search(section, checkpoint)
    section.ignore(
        "word times and confidences are always given",
        *("preserve_alignments", "compute_timestamps", "ctc_timestamp_type", "confidence_cfg", "batch_dim_index"),
        *("word_seperator", "segment_seperators", "segment_gap_threshold"),
    )
    temperature: float = section.take("temperature", PositiveFloat, 1.0)
    if not checkpoint:
        section.finish()
    elif temperature != 1:
        section.warn("temperature", "is not applied, just as when NeMo restores this file")
    return {"temperature": 1.0 if checkpoint else temperature, "decoding": search}


def ctc_part(model: Section) -> Section:
    """The section that holds the CTC head. A hybrid transducer-CTC model has it under `aux_ctc`."""
    return model.section("aux_ctc") if model.given("aux_ctc") else model


def _read_features(model: Section, sample_rate: int | None, before_2_5: bool) -> MelConfig | WaveformConfig | None:
    if not (section := _module(model, "preprocessor", _MEL, _WAVEFORM)):
        return None
    if _class_name(section) == _WAVEFORM:
        return _read_waveform(section, sample_rate or 16000)
    return read_mel(section, sample_rate, before_2_5)


def _read_encoder(model: Section, origin: Origin) -> EncoderConfig | None:
    by_class = {encoder.target: encoder for encoder in ENCODERS.values()}
    if not model.given("encoder") or not (section := _module(model, "encoder", *by_class)):
        return None
    default = next(iter(by_class.values()))
    config: EncoderConfig | None = by_class.get(_class_name(section), default).read(section, origin)
    return config


def read_network(model: Section, *, checkpoint: bool) -> tuple[CtcConfig | None, list[Any] | None, int]:
    """The config (None after an error), the decoder's vocabulary, and its class count (0 if left open)."""
    if model.given("joint") and not model.given("aux_ctc"):
        model.error("joint", "this is a transducer with no CTC head; give a CTC model, or a hybrid one with aux_ctc")
        return None, None, 0
    ctc = ctc_part(model)
    for owner, name in ((model, "preprocessor"), (model, "encoder"), (ctc, "decoder")):
        if not owner.given(name):
            owner.error(name, "this section is required; add it")
    before_2_5 = _is_before_2_5(model, checkpoint)
    sample_rate = model.take("sample_rate", PositiveInt)
    decoding = _read_decoding(ctc, checkpoint)
    features = _read_features(model, sample_rate, before_2_5)
    encoder = _read_encoder(model, Origin(features.width if features else None, before_2_5, checkpoint))
    if not (decoder := _module(ctc, "decoder", "ConvASRDecoder")):
        return None, None, 0

    width = decoder.take("feat_in", PositiveInt)
    given = ENCODERS[encoder.kind].output_width(encoder) if encoder else None
    if given and width and width != given:
        decoder.error("feat_in", f"is {width}, but the encoder gives {given}; make them equal")
    decoder.only("add_blank", (True,), "CTC needs its blank, so remove the key")
    head_init = decoder.take("init_mode", InitMode, "default" if "init_mode" in decoder.values else "xavier_uniform")
    vocabulary = decoder.take("vocabulary", list[Any], fillable=True) or None
    classes = max(decoder.take("num_classes", int, 0, fillable=True), 0)
    decoder.finish()
    values = {"features": features, "encoder": encoder, "head_init": head_init} | decoding
    config = model.build(CtcConfig, {}, values) if features and encoder else None
    return config, vocabulary, classes


def read_spec_augment(model: Section) -> SpecAugmentConfig | None:
    if not (section := _module(model, "spec_augment", "SpectrogramAugmentation")):
        return None
    section.ignore("masking is always vectorised", "use_numba_spec_augment", "use_vectorized_spec_augment")
    section.ignore("randomness follows the run's seed", "rng")
    names = ("freq_masks", "freq_width", "time_masks", "time_width", "rect_masks", "rect_freq", "rect_time")
    config = section.build(SpecAugmentConfig, {name: name for name in names} | {"value": "mask_value"})
    section.finish()
    return config
