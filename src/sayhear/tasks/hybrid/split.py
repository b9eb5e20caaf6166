"""Which utterances a hybrid's run holds out: none that it, or the run that it starts from, trains on in any copy."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sayhear.data.readers.kaldi import Table
from sayhear.tasks.hybrid.data import HybridData
from sayhear.tasks.hybrid.fingerprints import Fingerprints, Mask, name_hashes, run_of
from sayhear.tasks.hybrid.recipe import HybridHoldOutConfig
from sayhear.tasks.recipe import HybridRecipe
from sayhear.training.run_folder import MARKER

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.04, 300
# What Kaldi's and Lhotse's scripts add to the id of a copy at another speed, or with reverberation or noise.
_AUGMENTATION = re.compile(r"^(?:sp\d\.\d+-|rev\d+[-_])+|(?:[-_]sp\d\.\d+|-(?:reverb|noise|music|babble))+$")


class Split(NamedTuple):
    utterances: Fingerprints
    digest: str | None  # of the choice, for the run's identity; None for a split by position


def _with_copies(utterances: Fingerprints, row: int) -> Mask:
    """That utterance, its copies, and theirs."""
    group, added = np.zeros(len(utterances.names), bool), np.array([row])
    while len(added):
        added = np.flatnonzero(utterances.matching(utterances, added) & ~group)
        group[added] = True
    return group


def _by_name(utterances: Fingerprints, count: int | None, earlier: Fingerprints | None) -> Mask:
    """Those whose names have the lowest hashes. More utterances only lower that bar, so a trained one stays trained."""
    ranks = utterances.names / 2.0**64
    decided, held_out = np.zeros(len(ranks), bool), np.zeros(len(ranks), bool)
    if earlier:
        ranks[utterances.matching(earlier, np.flatnonzero(earlier.held_out))] -= 1
        decided = np.isin(utterances.names, earlier.names[~earlier.held_out])
    taken, most = 0, _MOST_HELD_OUT if count is None else count
    for row in np.argsort(ranks, kind="stable").tolist():
        if taken == most or (taken and count is None and ranks[row] >= _HELD_OUT_SHARE):
            break
        if decided[row]:
            continue
        group = _with_copies(utterances, row)
        decided |= group
        trained_before = earlier and earlier.trained_on_any(utterances, np.flatnonzero(group))
        if not trained_before and not (held_out | group).all():
            held_out |= group
            taken += 1
    return held_out


def _by_position(originals: list[str], count: int | None) -> Mask:
    """The split of runs whose identity has no digest of it. They must resume on the data that they began with."""
    _, groups = np.unique(originals, return_inverse=True)
    total = int(groups.max()) + 1
    if count is None or count > total // 2:
        count = min(max(round(_HELD_OUT_SHARE * total), 1), _MOST_HELD_OUT, total - 1)
    return np.isin(groups, np.random.default_rng(0).permutation(total)[:count])


def _positional_settings(folder: Path, corpus_digest: str) -> HybridHoldOutConfig | None:
    """Those of the run in `folder`, if it has this corpus and was split by position."""
    try:
        identity = json.loads((folder / MARKER).read_bytes())["identity"]
        same = identity["the training corpus"] == corpus_digest[:16] and identity["the validation corpus"] is None
        return HybridHoldOutConfig.model_validate(identity["hold_out"]) if same else None
    except (OSError, ValueError, KeyError, TypeError):  # no such run; claiming the folder says what is wrong with it
        return None


def split_utterances(recipe: HybridRecipe, data: HybridData, keys: list[str], warnings: list[str]) -> Split:
    """The same for every seed. `keys` are those of the utterances that `data` has read."""
    utt2uniq, corpus_digest = Table(data.folder / "utt2uniq"), data.digest.hexdigest()
    originals = [utt2uniq.value(key) or key for key in keys]
    utterances = data.fingerprints(name_hashes([_AUGMENTATION.sub("", name) for name in originals]))

    def by_position(count: int | None) -> Fingerprints:
        return dataclasses.replace(utterances, held_out=_by_position(originals, count))

    own_folders = [Path(recipe.out)] if recipe.out else Path("runs").glob("*")
    if any(_positional_settings(folder, corpus_digest) == recipe.hold_out for folder in own_folders):
        return Split(by_position(recipe.hold_out.utterances), None)

    earlier = None
    if recipe.init:
        earlier = Fingerprints.read(parent := run_of(Path(recipe.init)))
        if not earlier and (settings := _positional_settings(parent, corpus_digest)):
            earlier = by_position(settings.utterances)
        if not earlier and (parent / MARKER).is_file():
            warnings.append(f"{recipe.init}: has no record of what it was trained on, so some of that may be held out")

    count, total = recipe.hold_out.utterances, len(np.unique(utterances.names))
    too_many = count is not None and count > total // 2
    held_out = _by_name(utterances, None if too_many else count, earlier)
    if too_many:
        warnings.append(f"hold_out.utterances: {count} are too many of {total}, so {held_out.sum()} are held out")
    if earlier and count != 0 and not held_out.any():
        warnings.append(f"{recipe.init}: was trained on every utterance of {data.folder}; add new ones to validate on")
    utterances = dataclasses.replace(utterances, held_out=held_out).after(earlier)
    return Split(utterances, hashlib.sha256(held_out.tobytes()).hexdigest())
