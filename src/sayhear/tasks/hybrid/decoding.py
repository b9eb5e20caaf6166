"""Decoding with a Kaldi model: from a data folder's stored features, or from any corpus's audio."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from sayhear.audio import AudioError
from sayhear.base import console
from sayhear.base.arguments import Data, PathLike, paths_of
from sayhear.base.errors import SayhearError, error_list, flag
from sayhear.base.results import Evaluation, Transcript
from sayhear.base.schema import explain
from sayhear.data.corpus import Clip, Corpus, Problem
from sayhear.data.limits import Fault, check_decoded
from sayhear.data.listing import Origin
from sayhear.data.readers import read_corpus
from sayhear.data.readers.request import ALL
from sayhear.decode.graph import Graph
from sayhear.formats.kaldi.options import fitting_feature_configs, read_feature_config
from sayhear.models.hybrid import HybridModel
from sayhear.nn.kaldi_features import KaldiFeatureConfig, statistics_of
from sayhear.runtime.folder import DESCRIPTION, WEIGHTS
from sayhear.runtime.scores import Scores
from sayhear.tasks.hybrid.exported import ExportedHybrid
from sayhear.tasks.hybrid.fingerprints import Fingerprints, run_of
from sayhear.tasks.hybrid.kaldi.data import FEATURES, DataFolder, SpeakerTransforms, archive_writer
from sayhear.tasks.hybrid.recognizer import DecodingConfig, HybridRecognizer, Utterance


@dataclass(frozen=True)
class _Item:
    id: str
    place: str  # of its audio or its features
    text: str | None
    utterance: Utterance


def _feature_config_near(model: HybridModel, source: PathLike) -> KaldiFeatureConfig | None:
    """A model folder of ours may have been put anywhere, so what lies around it says nothing."""
    if Path(source, DESCRIPTION).is_file() or Path(source).name == WEIGHTS or isinstance(model, ExportedHybrid):
        return None
    if len(fitting := fitting_feature_configs(Path(source), model.feature_width)) > 1:
        console.warn(f"{' and '.join(map(str, fitting.values()))} all fit {source}, so none of them is taken")
    elif fitting:
        [(config, path)] = fitting.items()
        console.say(f"Features are computed from audio as {path} says.")
        return config
    return None


def portable(model: HybridModel, source: PathLike) -> HybridModel:
    """`model` with the feature config of its recipe, which it would lose by moving."""
    model.config = model.config.model_copy(
        update={"features": model.config.features or _feature_config_near(model, source)}
    )
    return model


def recognizer_for(
    model: HybridModel, source: PathLike, graph: PathLike | None, decoding: Mapping[str, Any]
) -> HybridRecognizer:
    try:
        settings = DecodingConfig.model_validate({k: str(v) if isinstance(v, Path) else v for k, v in decoding.items()})
    except ValidationError as error:
        raise error_list("decoding", [f"{flag(key)}: {why}" for key, why in explain(DecodingConfig, error)]) from None
    if settings.ivectors and not model.network.ivector_width:
        raise SayhearError(f"{source}: takes no i-vectors; leave --ivectors out")

    @functools.cache
    def features() -> KaldiFeatureConfig:
        if settings.feature_config:
            return read_feature_config(Path(settings.feature_config))
        if found := model.config.features or _feature_config_near(model, source):
            return found
        raise SayhearError(
            f"{source}: does not say how its {model.feature_width} features are computed from audio; "
            "add --feature-config FILE, such as conf/mfcc.conf"
        )

    if graph is None:
        return HybridRecognizer(model, None, settings, features, Path(source))
    if (transitions := model.config.transitions) is None:
        raise SayhearError(f"{source}: is a raw network, with no transition model to decode with; give a .mdl file")
    search = Graph(Path(graph), transitions.table())
    if not search.times_words:
        console.warn(f"{graph}: no phones.txt marks where words begin and end, so their times are spread evenly")
    return HybridRecognizer(model, search, settings, features, Path(source))


def _has_stored_features(recognizer: HybridRecognizer, path: PathLike) -> bool:
    return Path(path, FEATURES).is_file() and not recognizer._settings.feature_config


def _stored(recognizer: HybridRecognizer, folder: Path, need_text: bool, problems: list[Problem]) -> Iterator[_Item]:
    data = DataFolder(folder, recognizer._model, recognizer._settings)
    script, text = data.features.table, data.text
    if need_text and not text.exists:
        raise SayhearError(f"{text.name}: no such file; add the transcripts, or use `sayhear transcribe`")
    if not script.entries:
        raise SayhearError(f"{script.name}: is empty; compute the features again")
    for warning in (*script.warnings, *text.warnings):
        console.warn(warning)
    problems += script.duplicates(set())
    if need_text:
        problems += text.duplicates(set())
        fault = f"is not in {script.name}; compute its features or remove the transcript"
        problems += [
            Problem(text.name, line, "missing-features", f"{key} {fault}")
            for key, (line, _) in text.entries.items()
            if key not in script.entries
        ]
    with console.Progress("decoding", len(script.entries)) as progress:
        for done, (key, (line, place)) in enumerate(script.entries.items()):
            progress.update(done)
            try:
                if need_text and not text.value(key):
                    raise Fault("empty-text", f"{key} has no transcript in {text.name}; add one")
                check_decoded(key + text.value(key) * need_text)
                item = _Item(key, place, text.value(key), data[key])
            except Fault as error:
                problems.append(Problem(script.name, line, error.kind, str(error)))
            else:
                yield item


def _computed(recognizer: HybridRecognizer, corpus: Corpus, problems: list[Problem]) -> Iterator[_Item]:
    """Speaker by speaker, as each one's clips are normalised together."""
    settings, rate = recognizer._settings, recognizer.sample_rate
    transforms = SpeakerTransforms(Path(settings.transforms), recognizer._model.config) if settings.transforms else None
    problems += corpus.problems
    rows: defaultdict[str | int, list[int]] = defaultdict(list)
    for row, speaker in enumerate(corpus.speakers):
        rows[speaker or row].append(row)
    with console.Progress("decoding", len(corpus)) as progress:
        done = 0
        for own in rows.values():
            heard: list[tuple[Clip, Utterance]] = []
            for clip in map(corpus.__getitem__, own):
                try:
                    transform = transforms.of(clip.speaker or clip.id) if transforms else None
                    heard.append(
                        (clip, dataclasses.replace(recognizer._heard(clip.load(rate), clip.id), transform=transform))
                    )
                except (Fault, SayhearError) as error:
                    kind = error.kind if isinstance(error, Fault | AudioError) else "too-short"
                    problems.append(Problem(clip.file, clip.line, kind, str(error)))
            statistics = np.sum([statistics_of(utterance.features) for _, utterance in heard], axis=0)
            for clip, utterance in heard:
                yield _Item(clip.id, clip.audio, clip.text, dataclasses.replace(utterance, statistics=statistics))
                progress.update(done := done + 1)


def _decoded(
    recognizer: HybridRecognizer, items: Iterator[_Item], archive: PathLike | None, force: bool
) -> Iterator[tuple[_Item, Transcript]]:
    with nullcontext() if archive is None else archive_writer(Path(archive), force) as write:
        for item in items:
            try:
                transcript, likelihoods = recognizer._decode(item.utterance, item.id)
            except SayhearError as error:
                raise SayhearError(f"{item.id} ({item.place}): {error}") from None
            if write:
                write(item.id, likelihoods)
            yield item, transcript


def _untrained(items: Iterator[_Item], run: Fingerprints, include: bool, trained: list[str]) -> Iterator[_Item]:
    """The ids of those that the run was trained on are added to `trained`. With `include`, they are given too."""
    any_left = False
    for item in items:
        if was_trained := run.trained_on(item.utterance.features):
            trained.append(item.id)
        if include or not was_trained:
            any_left = True
            yield item
    if trained and not any_left:
        raise SayhearError(
            f"the model was trained on all {len(trained):,} utterances, such as {trained[0]}, so their score would "
            "look too good; give a test set, or add --include-trained"
        )


def evaluate(
    recognizer: HybridRecognizer,
    data: Data,
    scores: Scores,
    archive: PathLike | None,
    force: bool,
    listing: Mapping[str, Any],
) -> Evaluation:
    """`listing` has the user's `split`, `columns` and `encoding`."""
    recognizer._require_graph()
    paths, problems, warnings = paths_of(data), list[Problem](), list[str]()
    folders = [part for path in paths for part in ([path] if Path(path).exists() else path.split(","))]
    items: Iterator[_Item]
    if all(_has_stored_features(recognizer, folder) for folder in folders):
        if given := [flag(name) for name, value in listing.items() if value is not None]:
            raise SayhearError(f"{given[0]}: has no effect on stored features, which are read whole; leave it out")
        items = (item for path in folders for item in _stored(recognizer, Path(path), True, problems))
        origins = tuple(Origin(path, "Kaldi features") for path in folders)
    else:
        (corpus := read_corpus(paths, default_split="test", **listing)).require_text()
        items, warnings, origins = _computed(recognizer, corpus, problems), corpus.warnings, corpus.origins
    name, trained = ", ".join(paths), list[str]()
    if run := Fingerprints.read(run_of(recognizer._source)):
        items = _untrained(items, run, scores.include_trained, trained)
    for item, transcript in _decoded(recognizer, items, archive, force):
        scores.add(item.id, item.place, item.text or "", transcript.text)
    return dataclasses.replace(scores.result(name, problems, warnings, origins), trained_on=len(trained))


def transcribe_folder(recognizer: HybridRecognizer, folder: Path, failures: list[str]) -> Iterator[Transcript]:
    """Each utterance of a data folder, named by its id. What cannot be read is added to `failures`."""
    problems: list[Problem] = []
    if _has_stored_features(recognizer, folder):
        items = _stored(recognizer, folder, False, problems)
    else:
        corpus = read_corpus(folder, split=ALL, need_text=False)
        for warning in corpus.warnings:
            console.warn(warning)
        items = _computed(recognizer, corpus, problems)
    for _, transcript in _decoded(recognizer, items, None, force=False):
        yield transcript
    failures += [str(problem) for problem in problems if problem.kind != "wrong-duration"]
