"""NeMo's `preprocessor`, `encoder`, `decoder` and `decoding` sections, as a model's config.

The beam search of NeMo's `decoding` section, as the settings that a model keeps.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from sayhear.formats.keys import Section
from sayhear.formats.nemo.encoders import read_conformer, read_jasper, read_transformer, read_waveform
from sayhear.models.conformer import ConformerConfig
from sayhear.models.ctc import CtcConfig
from sayhear.models.jasper import JasperConfig
from sayhear.models.wav2vec2 import TransformerConfig, WaveformConfig
from sayhear.nn.layers import InitMode
from sayhear.nn.masking import SpecAugmentConfig
from sayhear.nn.mel import MelConfig

_GREEDY, _BEAM = ("greedy", "greedy_batch"), ("beam", "beam_batch", "pyctcdecode", "flashlight")
_OF_ONE_STRATEGY = {"pyctcdecode_cfg", "flashlight_cfg", "beam_threshold", "boosting_tree", "boosting_tree_alpha"}
_Place = Callable[[str | None], str | None]
_Threshold = Annotated[float, Field(gt=0, lt=1e30)]
_Size = Annotated[int, Field(ge=1, le=10_000)]
_Weight = Annotated[float, Field(ge=-1000, le=1000)]
_Share = Annotated[float, Field(ge=0, le=1000)]


def _either(section: Section, kind: Any, older: str, newer: str, default: Any = None) -> Any:
    """NeMo renamed these keys, and lets the older one win."""
    return section.take(older, kind, section.take(newer, kind, default))


def _language_model(beam: Section, strategy: str, place: _Place) -> dict[str, Any]:
    weight, bonus = _either(beam, _Share, "beam_alpha", "ngram_lm_alpha", 1.0), beam.take("beam_beta", _Weight, 1.0)
    if lm := place(_either(beam, str, "kenlm_path", "ngram_lm_model")):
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


def _pyctcdecode(own: Section) -> dict[str, Any]:
    threshold = -own.take("beam_prune_logp", Annotated[float, Field(lt=0, gt=-1e30)], -10.0)
    phrases, weight = own.take("hotwords", list[str]), own.take("hotword_weight", _Weight, 10.0)
    own.ignore("the threshold prunes tokens and histories too", "token_min_logp", "prune_history")
    return {"beam_threshold": threshold} | ({"boost": phrases, "boost_weight": weight} if phrases else {})


def _flashlight(own: Section) -> dict[str, Any]:
    for name, fix in (("lexicon_path", "the words are the language model's"), ("boost_path", "give --boost-file")):
        if own.given(name):
            own.warn(name, f"is not read; {fix}")
    own.ignore("this search has no such setting", "beam_size_token", "unk_weight", "sil_weight")
    return {"beam_threshold": own.take("beam_threshold", _Threshold, 20.0)}


def _boosting_tree(own: Section, weight: float, place: _Place) -> dict[str, Any]:
    if not weight:
        own.ignore("boosting_tree_alpha is 0", *own.unasked())
        return {}
    phrases = own.take("key_phrases_list", list[str], [])
    for index, values in enumerate(own.take("key_phrase_items_list", list[dict[str, Any]], [])):
        (item := Section(values, own.key(f"key_phrase_items_list.{index}"), own.findings)).require("phrase")
        phrases += filter(None, [item.take("phrase", str)])
    if own.given("model_path"):
        own.warn("model_path", "is neither read nor written; only the phrases that are listed are boosted")
    found = {"boost": phrases or None, "boost_file": place(own.take("key_phrases_file", str))}
    own.ignore("phrases are weighed by --boost-weight", *own.unasked())
    return found


def _read_beam(beam: Section, strategy: str, checkpoint: bool) -> dict[str, Any]:
    def place(path: str | None) -> str | None:
        return (path if checkpoint else str(Path(path).absolute())) if path else None

    found: dict[str, Any] = {"beam": beam.take("beam_size", _Size, 4)}
    if not beam.take("return_best_hypothesis", bool, True):
        found["n_best"] = found["beam"]
    found |= _language_model(beam, strategy, place)
    if strategy == "pyctcdecode":
        found |= _pyctcdecode(own := beam.section("pyctcdecode_cfg"))
    elif strategy == "flashlight":
        found |= _flashlight(own := beam.section("flashlight_cfg"))
    else:
        found["beam_threshold"] = beam.take("beam_threshold", _Threshold, 20.0)
        found |= _boosting_tree(own := beam.section("boosting_tree"), beam.take("boosting_tree_alpha", _Share), place)
    beam.ignore("it belongs to another strategy", *_OF_ONE_STRATEGY & beam.unasked())
    beam.ignore("the strategy says how to search", "search_type", "allow_cuda_graphs")
    beam.ignore("word times are always given", "preserve_alignments", "compute_timestamps")
    if not checkpoint:
        own.finish()
        beam.finish()
    return {name: value for name, value in found.items() if value is not None}


def read_search(section: Section, checkpoint: bool) -> dict[str, Any] | None:
    """None for greedy decoding."""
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


_WAVEFORM, _TRANSFORMER, _CONFORMER = "ConvFeatureEncoder", "Wav2VecTransformerEncoder", "ConformerEncoder"
_NORMALIZE = {"per_feature": "band", "all_features": "clip"}
_NO_NORMALIZING = ("na", "none", "false", "")
_GUARDS = {"tiny": torch.finfo(torch.float32).tiny, "eps": torch.finfo(torch.float32).eps}
_MEL_KEYS = {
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


def module(model: Section, name: str, *classes: str) -> Section | None:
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


def _is_of_class(section: Section, name: str) -> bool:
    return str(section.values.get("cls") or section.values.get("_target_")).rpartition(".")[2] == name


def _is_before_2_5(model: Section, checkpoint: bool) -> bool:
    """NeMo changed its features' edges in 2.5. Only the oldest checkpoints do not say who wrote them."""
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
    elif str(written) not in _NORMALIZE and str(written).lower() not in _NO_NORMALIZING:
        section.warn("normalize", f"NeMo reads '{written}' as no normalising; write per_feature, all_features or NA")
    return _NORMALIZE.get(str(written), "none")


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
    config = section.build(MelConfig, _MEL_KEYS | names, values)
    section.finish()
    return config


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
    """The section that holds the CTC head. A hybrid has it beside its transducer."""
    return model.section("aux_ctc") if model.given("aux_ctc") else model


def read_network(model: Section, *, checkpoint: bool) -> tuple[CtcConfig | None, list[Any] | None, int]:
    """The config (None after an error), the decoder's vocabulary, and its class count (0 if left open)."""
    if model.given("joint") and not model.given("aux_ctc"):
        model.error("joint", "this is a transducer with no CTC head; give a CTC model, or a hybrid one with aux_ctc")
        return None, None, 0
    ctc = ctc_part(model)
    for owner, name in ((model, "preprocessor"), (model, "encoder"), (ctc, "decoder")):
        if not owner.given(name):
            owner.error(name, "this section is required; add it")
    before_2_5, rate = _is_before_2_5(model, checkpoint), model.take("sample_rate", PositiveInt)
    decoding = _read_decoding(ctc, checkpoint)
    features: MelConfig | WaveformConfig | None = None
    encoder: JasperConfig | TransformerConfig | ConformerConfig | None = None
    if section := module(model, "preprocessor", "AudioToMelSpectrogramPreprocessor", _WAVEFORM):
        learned = _is_of_class(section, _WAVEFORM)
        features = read_waveform(section, rate or 16000) if learned else read_mel(section, rate, before_2_5)
    if model.given("encoder") and (section := module(model, "encoder", "ConvASREncoder", _TRANSFORMER, _CONFORMER)):
        if _is_of_class(section, _TRANSFORMER):
            encoder = read_transformer(section)
        elif _is_of_class(section, _CONFORMER):
            encoder = read_conformer(section, features.width if features else None, before_2_5, checkpoint)
        else:
            encoder = read_jasper(section, features.width if features else None)
    if not (decoder := module(ctc, "decoder", "ConvASRDecoder")):
        return None, None, 0

    width = decoder.take("feat_in", PositiveInt)
    given = encoder.blocks[-1].channels if isinstance(encoder, JasperConfig) else encoder and encoder.width
    given = (encoder.output_width if isinstance(encoder, ConformerConfig) else None) or given
    if given and width and width != given:
        decoder.error("feat_in", f"is {width}, but the encoder gives {given}; make them equal")
    decoder.only("add_blank", (True,), "CTC needs its blank, so remove the key")
    head_init = decoder.take("init_mode", InitMode, "default" if "init_mode" in decoder.values else "xavier_uniform")
    vocabulary = decoder.take("vocabulary", list[Any], fillable=True) or None
    classes = max(decoder.take("num_classes", int, 0, fillable=True), 0)
    decoder.finish()
    values = {"features": features, "encoder": encoder, "head_init": head_init} | decoding
    return model.build(CtcConfig, {}, values) if features and encoder else None, vocabulary, classes


def read_spec_augment(model: Section) -> SpecAugmentConfig | None:
    if not (section := module(model, "spec_augment", "SpectrogramAugmentation")):
        return None
    section.ignore("masking is always vectorised", "use_numba_spec_augment", "use_vectorized_spec_augment")
    section.ignore("randomness follows the run's seed", "rng")
    names = ("freq_masks", "freq_width", "time_masks", "time_width", "rect_masks", "rect_freq", "rect_time")
    config = section.build(SpecAugmentConfig, {name: name for name in names} | {"value": "mask_value"})
    section.finish()
    return config
