"""Coqui's corpora, filters, batches and evaluation split."""

from __future__ import annotations

import math
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from sayhear.base.yaml_config import Tree
from sayhear.formats.coqui.audio import Audio
from sayhear.formats.coqui.speakers import plain_name
from sayhear.formats.keys import Section

_Limit = Annotated[float, Field(ge=1)]  # may be infinite
_NO_EFFECT = {
    "clips of like length are batched together, and the batches shuffled": ("batch_group_size", "start_by_longest"),
    "Coqui does not read it either; a clip with more symbols than frames is left out, and max_text_len and "
    "max_audio_len filter": ("min_seq_len", "max_seq_len"),
    "phonemes are made afresh in every run, so an edited transcript always counts": (
        *("phoneme_cache_path", "precompute_num_workers", "compute_input_seq_cache"),
    ),
    "Glow-TTS does not use it": (
        *("compute_f0", "compute_energy", "compute_linear_spec", "r", "loss_masking", "style_wav_for_test"),
        *("test_sentences_file", "model_args", "_supports_cloning", "languages"),
    ),
}


def _corpora(root: Section, given: Collection[str]) -> tuple[list[str], list[str], list[str]]:
    """The listings to train on and to validate on, and the speakers to leave out."""
    train, valid, skipped = list[str](), list[str](), list[str]()
    for index, entry in enumerate(root.take("datasets", list[dict[str, Any]], [])):
        dataset = Section(entry, f"datasets.{index}", root.findings)
        dataset.ignore("a corpus's format is recognised by its content", "formatter")
        dataset.ignore("Glow-TTS does not use it", "dataset_name", "meta_file_attn_mask")
        dataset.ignore("a voice reads all text by phoneme_language and phonemizer", "language", "phonemizer")
        skipped += map(plain_name, dataset.take("ignored_speakers", list[str], []))
        folder = Path(dataset.take("path", str, ""))
        if "data" in given:
            dataset.ignore("--data replaces this corpus", "path", "meta_file_train", "meta_file_val")
        else:
            if not (listing := folder / dataset.take("meta_file_train", str, "")).exists() or listing == Path():
                dataset.error("path", f"{listing} is no corpus here; correct it, or add --data CORPUS")
            train.append(str(listing))
            if "valid" in given:
                dataset.ignore("--valid replaces this corpus", "meta_file_val")
            elif name := dataset.take("meta_file_val", str):
                valid.append(str(folder / name))
        dataset.finish()
    return train, valid, skipped


def _filters(root: Section, rate: int) -> Tree:
    least, most = root.take("min_audio_len", NonNegativeFloat, 1), root.take("max_audio_len", _Limit, math.inf)
    longest = root.take("max_text_len", _Limit, math.inf)
    return {
        "min_seconds": least / rate if least > 1 else None,
        "max_seconds": most / rate if most < math.inf else None,
        "min_characters": root.take("min_text_len", NonNegativeInt, 1),
        "max_characters": int(longest) if longest < math.inf else None,
    }


def _balance(root: Section) -> Tree:
    balance = {}
    for kind in ("speaker", "language", "length"):
        if root.take(switch := f"use_{kind}_weighted_sampler", bool):
            balance[kind] = root.take(f"{kind}_weighted_sampler_alpha", NonNegativeFloat, 1.0)
        else:
            root.ignore(f"{switch} is false", f"{kind}_weighted_sampler_alpha")
    return balance


def _hold_out(root: Section, has_own: bool) -> Tree:
    if not root.take("run_eval", bool, True):
        root.ignore("run_eval is false", "eval_split_size", "eval_split_max_size")
        return {"share": 0}
    if has_own:
        root.ignore("a corpus to validate on is given", "eval_split_size", "eval_split_max_size")
        return {}
    if (size := root.take("eval_split_size", PositiveFloat, 0.01)) >= 1:
        root.ignore("eval_split_size is a count", "eval_split_max_size")
        return {"share": 1, "max_clips": int(min(size, 2**62)), "rule": "shuffled"}
    return {"share": size, "max_clips": root.take("eval_split_max_size", PositiveInt), "rule": "shuffled"}


def read_datasets(root: Section, audio: Audio | None, given: Collection[str]) -> Tree:
    """The recipe's `data`, `valid` and `hold_out`."""
    for reason, keys in _NO_EFFECT.items():
        root.ignore(reason, *keys)
    train, valid, skipped = _corpora(root, given)
    if not root.take("shuffle", bool, False):
        root.warn(
            "shuffle",
            "false would give the same batches, shortest first, in every epoch, so they are shuffled; "
            "+sayhear.data.shuffle=false keeps that order",
        )
    both = _filters(root, audio.spectrogram.sample_rate if audio else 1)
    both["trim_silence"] = audio.trim.model_dump() if audio and audio.trim else None
    data = {
        "sources": [{"path": train}] if train else [],
        "skip_speakers": skipped,
        "batch_size": root.take("batch_size", PositiveInt, 32),
        "drop_last": root.take("drop_last", bool, False),
        "workers": root.take("num_loader_workers", NonNegativeInt),
        "balance": _balance(root),
    }
    validation = {
        "sources": valid if root.take("run_eval", bool, True) else [],
        "skip_speakers": skipped if valid else [],
        "batch_size": root.take("eval_batch_size", PositiveInt, 16),
        "workers": root.take("num_eval_loader_workers", NonNegativeInt),
    }
    return {
        "data": both | data,
        "valid": both | validation,
        "hold_out": _hold_out(root, bool(valid) or "valid" in given),
    }
