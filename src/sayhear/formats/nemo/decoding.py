"""The beam search of NeMo's `decoding` section, as the settings that a model keeps."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from sayhear.formats.keys import Section

_GREEDY, _BEAM = ("greedy", "greedy_batch"), ("beam", "beam_batch", "pyctcdecode", "flashlight")
_Size = Annotated[int, Field(ge=1, le=10_000)]
_Weight = Annotated[float, Field(ge=-1000, le=1000)]
_Share = Annotated[float, Field(ge=0, le=1000)]


def _either(section: Section, kind: Any, older: str, newer: str, default: Any = None) -> Any:
    """NeMo renamed these keys, and lets the older one win."""
    return section.take(older, kind, section.take(newer, kind, default))


def _read_beam(beam: Section, strategy: str, checkpoint: bool) -> dict[str, Any]:
    def place(path: str | None) -> str | None:
        return path and (path if checkpoint else str(Path(path).absolute()))

    found: dict[str, Any] = {"beam": beam.take("beam_size", _Size, 4)}
    found["beam_threshold"] = beam.take("beam_threshold", Annotated[float, Field(gt=0, lt=1e30)])
    if not beam.take("return_best_hypothesis", bool, True):
        found["n_best"] = found["beam"]
    if lm := place(_either(beam, str, "kenlm_path", "ngram_lm_model")):
        found["lm"], found["lm_weight"] = lm, _either(beam, _Share, "beam_alpha", "ngram_lm_alpha", 1.0)
        found["word_bonus"] = beam.take("beam_beta", _Weight, 0.0)
    else:
        beam.ignore("there is no language model", "beam_alpha", "ngram_lm_alpha", "beam_beta")
    if strategy == "pyctcdecode":
        own = beam.section("pyctcdecode_cfg")
        found["beam_threshold"] = -own.take("beam_prune_logp", Annotated[float, Field(lt=0, gt=-1e30)], -10.0)
        found["boost"], weight = own.take("hotwords", list[str]) or None, own.take("hotword_weight", _Weight, 10.0)
        found["boost_weight"] = weight if found["boost"] else None
        own.ignore("the threshold prunes tokens and histories too", "token_min_logp", "prune_history")
    elif strategy == "flashlight":
        own = beam.section("flashlight_cfg")
        found["beam_threshold"] = own.take("beam_threshold", Annotated[float, Field(gt=0, lt=1e30)], 20.0)
        for name, fix in (("lexicon_path", "the words are the language model's"), ("boost_path", "give --boost-file")):
            if own.given(name):
                own.warn(name, f"is not read; {fix}")
        own.ignore("this search has no such setting", "beam_size_token", "unk_weight", "sil_weight")
    else:
        own = beam.section("boosting_tree")
        if beam.take("boosting_tree_alpha", float):
            found["boost"] = own.take("key_phrases_list", list[str]) or None
            found["boost_file"] = place(own.take("key_phrases_file", str))
        own.ignore("phrases are weighed by --boost-weight", *own.unasked())
    beam.ignore(
        "it belongs to another strategy", *{"pyctcdecode_cfg", "flashlight_cfg", "boosting_tree"} & beam.unasked()
    )
    beam.ignore("the strategy says how to search", "search_type", "allow_cuda_graphs", "boosting_tree_alpha")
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
