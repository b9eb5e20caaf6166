"""The beam search of NeMo's `decoding` section, as the settings that a model keeps."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from sayhear.formats.keys import Section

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
