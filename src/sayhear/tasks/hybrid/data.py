"""A hybrid's training data: a folder's features, checked against their targets, and the utterances to hold out.

No utterance is held out that this run, or the run that it starts from, trains on in any augmented copy.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from sayhear.audio import AudioSource
from sayhear.audio.reading import AudioCache
from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.data.corpus import Clip, Corpus, Problem, left_out
from sayhear.data.limits import Fault
from sayhear.data.readers.kaldi import Table
from sayhear.formats.kaldi.model import (
    NO_CMVN_OPTS,
    cmvn_options,
    read_normalisation,
    read_projection,
    read_transition_model,
)
from sayhear.formats.kaldi.options import fitting_feature_configs, read_feature_config
from sayhear.models.hybrid import HybridModel
from sayhear.nn.kaldi_features import KaldiFeatureConfig
from sayhear.tasks.hybrid.chunks import Floats, Targets, Utterances
from sayhear.tasks.hybrid.decoding import DecodingConfig, Utterance, network_inputs
from sayhear.tasks.hybrid.fingerprints import (
    Fingerprints,
    Mask,
    feature_fingerprint,
    input_fingerprint,
    name_hashes,
    run_of,
)
from sayhear.tasks.hybrid.kaldi.data import FEATURES, ComputedFeatures, DataFolder, Script, Stored, first_width
from sayhear.tasks.hybrid.kaldi.targets import Alignments, ListedTargets
from sayhear.tasks.hybrid.recipe import FeaturesConfig, HybridHoldOutConfig, HybridRecipe
from sayhear.training.run_folder import MARKER


def _require_same_phones(lang: Path, alignments: Path) -> None:
    if not lang.is_dir():
        raise SayhearError(f"{lang}: no such folder; correct data.lang")
    tables = [Table(folder / "phones.txt") for folder in (lang, alignments)]
    ours, theirs = ({name: table.value(name) for name in table.entries if not name.startswith("#")} for table in tables)
    differing = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    if ours and theirs and differing:
        raise SayhearError(
            f"{tables[0].name}: {differing[0]} differs in {tables[1].name}; give the lang that was aligned with"
        )


class InitialNormalisation(NamedTuple):
    """The feature normalisation of the trained model that a run starts from."""

    source: str
    settings: dict[str, bool]  # empty if the model does not say

    def complete(self, chosen: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
        """Complete the `chosen` settings with the model's, and warn if the two differ."""
        if not self.settings:
            if "norm_means" not in chosen:
                warnings.append(f"{self.source}: {NO_CMVN_OPTS}")
            return chosen
        means = chosen.get("norm_means", self.settings["norm_means"] or chosen.get("norm_vars", False))
        used = {"norm_means": means, "norm_vars": chosen.get("norm_vars", self.settings["norm_vars"] and means)}
        if used != self.settings:
            warnings.append(
                f"{self.source}: was trained with {cmvn_options(**self.settings)}, but this run has "
                f"{cmvn_options(**used)}, so the network must first get used to other features"
            )
        return chosen | used


class HybridData:
    def __init__(self, config: FeaturesConfig, warnings: list[str]) -> None:
        self.config, self._warnings = config, warnings
        self.folder = Path(config.sources[0].name)
        for given in (self.folder, config.alignments, config.ivectors, config.transforms, config.egs):
            if given is not None and not Path(given).is_dir():
                raise SayhearError(f"{given}: no such folder; correct the path")
        self.feature_config: KaldiFeatureConfig | None = None
        self.features: Stored
        if config.feature_config or not (self.folder / FEATURES).is_file():
            self.feature_config = read_feature_config(self._named_feature_config())
            self.features = ComputedFeatures(self.folder, self.feature_config)
        else:
            self.features = Script(self.folder / FEATURES)
        self.width = first_width(self.features)
        if not self.feature_config and len(fitting := fitting_feature_configs(self.folder, self.width)) == 1:
            [self.feature_config] = fitting
        self.ivector_width = first_width(Script(Path(config.ivectors, "ivector_online.scp"))) if config.ivectors else 0
        self.targets: Alignments | ListedTargets
        if config.alignments:
            folder = Path(config.alignments)
            self.targets = Alignments(folder, read_transition_model(folder / "final.mdl"))
        else:
            self.targets = ListedTargets(Path(config.targets or ""), config.dense_targets)
        if config.lang:
            _require_same_phones(Path(config.lang), Path(config.alignments or config.lang))
        self.problems: list[Problem] = []
        self.seconds: dict[str, float] = {}  # of each utterance that was found usable
        self.digest = hashlib.sha256()
        self._fingerprints: list[tuple[int, Floats, Floats]] = []  # the frames, the features and the inputs
        self._cache = AudioCache(int(config.cache_megabytes * 2**20))

    def _named_feature_config(self) -> Path:
        if self.config.feature_config:
            return Path(self.config.feature_config)
        usual = Path("conf/mfcc.conf")
        if not (self.folder / "wav.scp").is_file() or not usual.is_file():
            raise SayhearError(
                f"{self.folder / FEATURES}: no such file; make it, or name data.feature_config for the audio"
            )
        self._warnings.append(
            f"{self.folder}: has no {FEATURES}, so features are computed from its audio as {usual} says"
        )
        return usual

    def _projection_folder(self, network_width: int | None) -> Path | None:
        """The folder whose `final.mat` and `cmvn_opts` apply to the features, if there is one."""
        config = self.config
        if config.egs:
            return Path(config.egs)
        if config.projected is False:
            return None
        folders = [Path(given) for given in (config.transforms, config.alignments) if given]
        folder = next((folder for folder in folders if (folder / "final.mat").is_file()), None)
        if folder is None:
            if config.projected:
                raise SayhearError(
                    f"{config.alignments}: has no final.mat to project features with; train on plain ones"
                )
            return None
        adapted = config.transforms and not Path(config.transforms, "raw_trans.1").is_file()
        fits = network_width != self.width and network_width == len(read_projection(folder)[1])
        return folder if config.projected or adapted or fits else None

    def preparation(self, network_width: int | None, warnings: list[str]) -> tuple[dict[str, Any], Tensor]:
        """The settings and the matrix that prepare features for a network of that width, if it is known."""
        asked = self.config.model_dump(include={"norm_means", "norm_vars"}, exclude_none=True)
        origin = self._projection_folder(network_width)
        if origin is None:
            return asked, torch.zeros(0, 0)
        # The matrix was estimated, or the egs were cut, from features with that folder's normalisation.
        used = read_normalisation(origin) if (origin / "cmvn_opts").is_file() else asked
        if any(used[name] != value for name, value in asked.items()):
            warnings.append(f"{origin / 'cmvn_opts'}: differs from the normalisation asked for, and takes its place")
        projection, matrix = read_projection(origin)
        if projection and matrix.shape[1] - self.width * (sum(projection["splice"]) + 1) not in (0, 1):
            raise SayhearError(
                f"{origin / 'final.mat'}: is not for frames of {self.width} values; give its own features"
            )
        return used | projection, matrix

    def _require_fit(self, key: str, frames: int, outputs: int) -> Targets:
        targets = self.targets[key]
        place = self.targets.place(key)
        again = "make the targets from these features"
        if len(targets) != frames:
            raise Fault("wrong-length", f"{key} has {frames} frames, but {len(targets)} in {place}; {again}")
        if targets.classes is None and targets.values is not None and targets.values.shape[1] != outputs:
            raise Fault(
                "bad-alignment", f"{key} has {targets.values.shape[1]} values in {place}, not {outputs}; {again}"
            )
        if targets.classes is not None and not 0 <= targets.classes.min() <= targets.classes.max() < outputs:
            raise Fault(
                "bad-alignment", f"{key} has a class outside 0 to {outputs - 1} in {place}; raise the output's dim"
            )
        if targets.values is not None and not np.isfinite(targets.values).all():
            raise Fault("bad-alignment", f"{key} is not finite in {place}; {again}")
        return targets

    def utterances(self, model: HybridModel) -> tuple[Utterances, Floats]:
        """Read every utterance. Returns the usable ones, and how often each output is their target."""
        settings = DecodingConfig(ivectors=self.config.ivectors, transforms=self.config.transforms)
        folder = DataFolder(self.folder, model, settings, self.features)
        table = self.features.table

        def load(key: str) -> tuple[Floats, Floats | None, Targets]:
            try:
                return read(key)
            except Fault as error:
                raise SayhearError(f"{table.name}: has changed during the run: {error}") from None

        def read(key: str, utterance: Utterance | None = None) -> tuple[Floats, Floats | None, Targets]:
            inputs = self._cache.get(key, lambda: network_inputs(model, utterance or folder[key]).numpy())
            return inputs, folder.ivectors(key, len(inputs)), self._require_fit(key, len(inputs), model.network.outputs)

        lengths: dict[str, int] = {}
        counts = np.zeros(model.network.outputs)
        self.problems += table.duplicates(set())
        with console.Progress("reading features", len(table.entries)) as progress:
            for done, (key, (line, _)) in enumerate(table.entries.items()):
                progress.update(done)
                try:
                    utterance = folder[key]
                    inputs, ivectors, targets = read(key, utterance)
                    if ivectors is not None and ivectors.shape[1] != self.ivector_width:
                        raise Fault(
                            "unreadable-features", f"the i-vectors of {key} are of another size; extract them again"
                        )
                except (Fault, SayhearError) as error:
                    kind, about = (error.kind, "") if isinstance(error, Fault) else ("unreadable-features", f"{key}: ")
                    self.problems.append(Problem(table.name, line, kind, f"{about}{error}"))
                    continue
                lengths[key] = len(inputs)
                classes, values = targets.filled(0)
                counts += (
                    values.sum(0) if classes is None else np.bincount(classes.ravel(), values.ravel(), len(counts))
                )
                self._fingerprints.append(
                    (len(inputs), feature_fingerprint(utterance.features), input_fingerprint(inputs, ivectors))
                )
                # Features are left out, as their last digits differ from one machine to another.
                self.digest.update(key.encode(errors="replace") + (values if classes is None else classes).tobytes())
        notes = left_out(self.problems, str(self.folder), len(lengths))
        if len(self.problems) > len(lengths) or not lengths:
            raise SayhearError("the features and their targets do not belong together. " + "\n".join(notes))
        self._warnings += [*table.warnings, *notes, *self._without_features(self.targets.keys())]
        self.seconds = {key: frames * folder.frame_seconds for key, frames in lengths.items()}
        frames = np.array(list(lengths.values()), np.int64)
        return Utterances(list(lengths), frames, load, folder.frame_seconds), counts.astype(np.float32)

    def _without_features(self, keys: Iterable[str]) -> list[str]:
        table = self.features.table
        if not (missing := [key for key in keys if key not in table.entries]):
            return []
        return [f"{table.name}: lacks {len(missing):,} utterances that {self.targets.name} has, such as {missing[0]}"]

    def corpus(self) -> Corpus:
        """The usable utterances and the problems, as `check` reports them."""
        table = self.features.table
        text, speakers = Table(self.folder / "text"), Table(self.folder / "utt2spk")
        clips = [
            Clip(
                key,
                text.value(key),
                seconds,
                AudioSource(table.name),
                speakers.value(key),
                table.name,
                table.entries[key][0],
            )
            for key, seconds in self.seconds.items()
        ]
        corpus = Corpus(clips, str(self.folder))
        corpus.problems = self.problems
        return corpus

    def fingerprints(self, names: npt.NDArray[np.uint64]) -> Fingerprints:
        """The fingerprints of the usable utterances, with none held out yet."""
        frames, features, inputs = map(np.array, zip(*self._fingerprints, strict=True))
        return Fingerprints(names, frames, features, inputs, np.zeros(len(names), bool))


_HELD_OUT_SHARE = 0.04
_MAX_HELD_OUT = 300
# What Kaldi's and Lhotse's scripts add to the id of a copy at another speed, or with reverberation or noise.
_AUGMENTATION = re.compile(r"^(?:sp\d\.\d+-|rev\d+[-_])+|(?:[-_]sp\d\.\d+|-(?:reverb|noise|music|babble))+$")


class Split(NamedTuple):
    utterances: Fingerprints
    digest: str | None  # of the choice, for the run's identity; None for a split by position


def _with_copies(utterances: Fingerprints, row: int) -> Mask:
    """An utterance, its copies, and the copies of those."""
    group = np.zeros(len(utterances.names), bool)
    added = np.array([row])
    while len(added):
        added = np.flatnonzero(utterances.matching(utterances, added) & ~group)
        group[added] = True
    return group


def _hold_out_by_name(utterances: Fingerprints, count: int | None, earlier: Fingerprints | None) -> Mask:
    """Hold out the lowest hashes of names. More data only lowers the threshold, so none moves out of training."""
    ranks = utterances.names / 2.0**64
    decided, held_out = np.zeros(len(ranks), bool), np.zeros(len(ranks), bool)
    if earlier:
        ranks[utterances.matching(earlier, np.flatnonzero(earlier.held_out))] -= 1
        decided = np.isin(utterances.names, earlier.names[~earlier.held_out])
    taken = 0
    most = _MAX_HELD_OUT if count is None else count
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


def _hold_out_by_position(originals: list[str], count: int | None) -> Mask:
    """The split of older runs, whose identity has no digest of it. They must resume on the same split."""
    _, groups = np.unique(originals, return_inverse=True)
    total = int(groups.max()) + 1
    if count is None or count > total // 2:
        count = min(max(round(_HELD_OUT_SHARE * total), 1), _MAX_HELD_OUT, total - 1)
    return np.isin(groups, np.random.default_rng(0).permutation(total)[:count])


def _positional_settings(folder: Path, corpus_digest: str) -> HybridHoldOutConfig | None:
    """The hold-out settings of the run in `folder`, if it has this corpus and was split by position."""
    try:
        identity = json.loads((folder / MARKER).read_bytes())["identity"]
        same = identity["the training corpus"] == corpus_digest[:16] and identity["the validation corpus"] is None
        return HybridHoldOutConfig.model_validate(identity["hold_out"]) if same else None
    except (OSError, ValueError, KeyError, TypeError):  # no such run; claiming the folder says what is wrong with it
        return None


def split_utterances(recipe: HybridRecipe, data: HybridData, keys: list[str], warnings: list[str]) -> Split:
    """Choose the held-out utterances, alike for every seed. `keys` names the utterances that `data` has read."""
    utt2uniq = Table(data.folder / "utt2uniq")
    corpus_digest = data.digest.hexdigest()
    originals = [utt2uniq.value(key) or key for key in keys]
    utterances = data.fingerprints(name_hashes([_AUGMENTATION.sub("", name) for name in originals]))

    def by_position(count: int | None) -> Fingerprints:
        return dataclasses.replace(utterances, held_out=_hold_out_by_position(originals, count))

    run_folders = [Path(recipe.out)] if recipe.out else Path("runs").glob("*")
    if any(_positional_settings(folder, corpus_digest) == recipe.hold_out for folder in run_folders):
        return Split(by_position(recipe.hold_out.utterances), None)

    earlier = None
    if recipe.init:
        parent = run_of(Path(recipe.init))
        earlier = Fingerprints.read(parent)
        if not earlier and (settings := _positional_settings(parent, corpus_digest)):
            earlier = by_position(settings.utterances)
        if not earlier and (parent / MARKER).is_file():
            warnings.append(f"{recipe.init}: has no record of what it was trained on, so some of that may be held out")

    count = recipe.hold_out.utterances
    total = len(np.unique(utterances.names))
    too_many = count is not None and count > total // 2
    held_out = _hold_out_by_name(utterances, None if too_many else count, earlier)
    if too_many:
        warnings.append(f"hold_out.utterances: {count} are too many of {total}, so {held_out.sum()} are held out")
    if earlier and count != 0 and not held_out.any():
        warnings.append(f"{recipe.init}: was trained on every utterance of {data.folder}; add new ones to validate on")
    utterances = dataclasses.replace(utterances, held_out=held_out).after(earlier)
    return Split(utterances, hashlib.sha256(held_out.tobytes()).hexdigest())
