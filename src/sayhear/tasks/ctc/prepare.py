"""Preparing a CTC recogniser's run: its model, its vocabulary, and the clips that it can learn from.

Checking transcripts against a model: can its vocabulary spell them, and have their clips frames enough?

How fast a corpus is spoken, and the frame rate that a CTC model needs to learn it.

CTC gives each token a frame of its own. A clip's silent frames count towards that, but the model can only learn to put
a token where it is heard, so what matters is the rate while someone is speaking.
"""

from __future__ import annotations

import dataclasses
import math
import operator
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import torch

from sayhear.audio import AudioError
from sayhear.base import console
from sayhear.data.config import SilenceTrim
from sayhear.data.corpus import Corpus, Problem
from sayhear.data.dataset import Dataset
from sayhear.models.ctc import CtcModel
from sayhear.nn.mel import MelConfig
from sayhear.tasks.ctc.folder import blank_model
from sayhear.tasks.ctc.initial_model import initial_model, listed
from sayhear.tasks.ctc.recipe import CtcRecipe
from sayhear.tasks.ctc.task import CtcTask
from sayhear.tasks.prepare import ClipPreparation
from sayhear.text.normalize import Target, TargetEncoder
from sayhear.text.spelling import looks_turkic
from sayhear.text.tags import describe_tags

_ROWS_BETWEEN_UPDATES, _WORDS_REMEMBERED = 4096, 500_000
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class Screening:
    usable: npt.NDArray[np.bool_]
    problems: list[Problem]
    warnings: list[str]


def frames_needed(ids: list[int]) -> int:
    """CTC needs a frame for each token, and a blank between two that are the same."""
    return len(ids) + sum(map(operator.eq, ids, ids[1:]))


class WordFrames(dict[str, float]):
    """The most frames that each written word needs, with one for what parts it from the next.

    Most transcripts fit with room to spare, and adding these up shows that far sooner than encoding them.
    """

    def __init__(self, targets: TargetEncoder) -> None:
        self._targets = targets
        self._marks = len(targets("").ids or ())  # start and end tokens

    def __missing__(self, word: str) -> float:
        once, twice = self._targets(word), self._targets(f"{word} {word}")
        ids = None if twice.unknown else once.ids
        frames = math.inf if ids is None else frames_needed(ids) + 1 if len(ids) > self._marks else 0
        if len(self) < _WORDS_REMEMBERED:
            self[word] = frames
        return frames

    def surely_fit(self, text: str, frames: int, language: str = "") -> bool:
        by_word = self._targets.normalize.is_word_by_word(text, language)
        return by_word and 0 < sum(map(self.__getitem__, text.split())) <= frames


def _fault(target: Target, frames: int, symbols: int) -> tuple[str, str] | None:
    """The kind and message of what keeps a clip from being trained on."""
    if (ids := target.ids) is None:
        return (
            "unknown-symbol",
            f"the vocabulary lacks {listed(sorted(target.unknown))}; respell the text, or extend the vocabulary",
        )
    if not ids:
        return "empty-text", "nothing is left of the text once it is normalised; write out what is said"
    if min(ids) < 0 or max(ids) >= symbols:
        return "unknown-symbol", f"a token id is outside the vocabulary; give ids from 0 to {symbols - 1}"
    if (needed := frames_needed(ids)) > frames:
        return "text-does-not-fit", (
            f"the text needs {needed} frames, but the model makes {frames} of this clip; check the transcript, "
            "or use word pieces or a smaller stride"
        )
    return None


def screen(corpus: Corpus, model: CtcModel, targets: TargetEncoder, key_prefix: str) -> Screening:
    samples = torch.from_numpy(np.rint(corpus.seconds * model.sample_rate).astype(np.int64))
    frames, given_ids = model.lengths(samples).tolist(), corpus.has_token_ids.tolist()
    usable, problems = np.ones(len(corpus), bool), []
    unknown, tags = Counter[str](), Counter[str]()
    words, changed, with_digits = WordFrames(targets), "", ""
    with console.Progress("checking transcripts", len(corpus)) as progress:
        for row, (written, language) in enumerate(zip(corpus.texts, corpus.languages, strict=True)):
            text, fault = written or "", None
            if given_ids[row]:
                fault = _fault(Target("", list(corpus[row].token_ids or ()), set()), frames[row], model.blank)
            elif not words.surely_fit(text, frames[row], language):
                tags.update(tag.text for tag in targets.normalize.removed_tags(text))
                unknown.update((target := targets(text, language)).unknown)
                fault = _fault(target, frames[row], model.blank)
            if fault:
                usable[row], clip = False, corpus[row]
                problems.append(Problem(clip.file, clip.line, *fault))
            elif not given_ids[row]:
                if not changed and (normalized := targets.normalize(text, language)) != text:
                    changed = " becomes ".join(
                        repr(form[:60] + "..." * (len(form) > 60)) for form in (text, normalized)
                    )
                if not with_digits and _DIGIT.search(text) and _DIGIT.search(targets.normalize(text)):
                    with_digits = f"{corpus[row].file}:{corpus[row].line}"
            if row % _ROWS_BETWEEN_UPDATES == 0:
                progress.update(row)

    warnings = []
    if changed:
        warnings.append(
            f"transcripts are normalised for training: {changed}. To keep case and punctuation, "
            f"add {key_prefix}text.case=keep {key_prefix}text.punctuation=keep"
        )
    if tags:
        warnings.append(
            f"the transcripts are learned without {describe_tags(tags)}; {key_prefix}text.tags=keep keeps tags"
        )
    if unknown:
        counted = ", ".join(f"{symbol!r} in {clips:,}" for symbol, clips in unknown.most_common(30))
        skipped = any(problem.kind == "unknown-symbol" for problem in problems)
        outcome = f"Those clips are left out; {key_prefix}text.unknown=delete drops only the symbols"
        warnings.append(
            f"{len(unknown)} symbols are outside the vocabulary ({counted} clips). "
            + (outcome if skipped else "They are deleted or replaced, as the recipe says")
        )
    if with_digits:
        warnings.append(f"digits, as at {with_digits}, are hard to learn; write numbers as words")
    return Screening(usable, problems, warnings)


class CtcPreparation(ClipPreparation[CtcRecipe, CtcTask]):
    def build_task(self, dataset: Dataset) -> tuple[CtcTask, Dataset]:
        loaded, recipe = self.loaded, self.recipe
        dataset.corpus.require_text()
        model, tokenizer, notes = initial_model(loaded, dataset.corpus)
        self.warnings += notes
        targets = TargetEncoder(recipe.text, tokenizer, turkic_corpus=looks_turkic(dataset.corpus.texts))

        if rate := speaking_rate(dataset, targets):
            if fitted := fitted_to(rate, recipe, model):
                recipe, note = fitted
                assert recipe.model is not None
                model = blank_model(recipe.model, tokenizer, loaded.source, recipe.seed)
                config = dataset.config.model_copy(update={"trim_silence": recipe.data.trim_silence})
                dataset = dataclasses.replace(dataset, config=config)
                self.warnings.append(note)
            self.warnings += too_fast(rate, model, loaded.prefix)

        screening = screen(dataset.corpus, model, targets, loaded.prefix)
        if screening.problems:
            dataset = dataset.select(screening.usable)
            dataset.corpus.problems += screening.problems
        self.warnings += screening.warnings
        self.warn_of_little_data(dataset, "to recognise new speech well")
        task = CtcTask(model, tokenizer, targets, recipe.spec_augment, recipe.loss, recipe.masking, recipe.head_only)
        return task, dataset

    def vocabulary(self, task: CtcTask) -> tuple[list[str], str]:
        symbols = list(task.tokenizer.symbols)
        return symbols, f"{len(symbols)} symbols ({task.tokenizer.kind})"


_SAMPLED_CLIPS, _MAX_CLIP_SECONDS = 200, 60
_SAMPLE_RATE, _FRAME_SAMPLES = 16000, 320
_SILENT_BELOW_DB = 35.0  # the loudest frame
_FAST_CLIPS_PERCENTILE = 90
_WANTED_FRAMES_PER_TOKEN, _TOO_FEW_FRAMES_PER_TOKEN = 1.6, 1.2
_SPEED_UPS = (1.25, 1.6, 2.0, 2.5)  # of the frame rate
_SILENCE_WORTH_TRIMMING = 0.15


@dataclass(frozen=True)
class SpeakingRate:
    tokens_per_second: float
    """In the faster clips, without the silence at their ends. A repeated token counts twice, for its blank."""
    silent_share: float


def speaking_rate(dataset: Dataset, targets: TargetEncoder) -> SpeakingRate | None:
    """Measured on an even sample of the clips. None if none of them can be read and spelt."""
    trim = SilenceTrim(below_db=_SILENT_BELOW_DB, frame_samples=2 * _FRAME_SAMPLES, hop_samples=_FRAME_SAMPLES)
    rows = np.flatnonzero(dataset.corpus.seconds <= _MAX_CLIP_SECONDS)
    rates, whole, spoken = [], 0, 0
    for clip in dataset.corpus.select(rows[:: max(len(rows) // _SAMPLED_CLIPS, 1)]):
        try:
            samples = clip.load(_SAMPLE_RATE, dataset.config.channel)
        except AudioError:  # training reports it
            continue
        if ids := clip.token_ids or targets(clip.text or "").ids:
            speech = len(trim.apply(samples))
            rates.append(frames_needed(list(ids)) * _SAMPLE_RATE / speech)
            whole, spoken = whole + len(samples), spoken + speech
    return SpeakingRate(float(np.percentile(rates, _FAST_CLIPS_PERCENTILE)), 1 - spoken / whole) if rates else None


def _comparison(rate: SpeakingRate, model: CtcModel) -> str:
    return (
        f"the faster clips have {rate.tokens_per_second:.0f} tokens a second of speech, which is too many for "
        f"{1 / model.frame_seconds:.3g} frames a second"
    )


def fitted_to(rate: SpeakingRate, recipe: CtcRecipe, model: CtcModel) -> tuple[CtcRecipe, str] | None:
    """The recipe with a higher frame rate and a note on it, if it allows that and `model` has too few frames."""
    if not recipe.fit_speaking_rate or recipe.init or recipe.model is None:
        return None
    features, shortfall = recipe.model.features, _WANTED_FRAMES_PER_TOKEN * rate.tokens_per_second * model.frame_seconds
    if shortfall <= 1 or not isinstance(features, MelConfig):
        return None
    speed_up = next((factor for factor in _SPEED_UPS if factor >= shortfall), _SPEED_UPS[-1])
    features = features.model_copy(update={"hop_samples": max(round(features.hop_samples / speed_up), 1)})
    changes: dict[str, object] = {"model": recipe.model.model_copy(update={"features": features})}
    note = f"{_comparison(rate, model)}, so the run takes model.features.hop_samples={features.hop_samples}"
    if rate.silent_share > _SILENCE_WORTH_TRIMMING and recipe.data.trim_silence is None:
        trim = SilenceTrim(below_db=_SILENT_BELOW_DB, hop_samples=256)
        changes["data"] = recipe.data.model_copy(update={"trim_silence": trim})
        note += f", and trims the silence that takes {rate.silent_share:.0%} of the training clips"
    return recipe.model_copy(update=changes), f"{note}; fit_speaking_rate=false keeps the recipe as written"


def too_fast(rate: SpeakingRate, model: CtcModel, key_prefix: str) -> list[str]:
    """A warning for a model whose frame rate is fixed, and too low to learn this speech."""
    if _TOO_FEW_FRAMES_PER_TOKEN * rate.tokens_per_second * model.frame_seconds <= 1:
        return []
    return [
        f"{_comparison(rate, model)}, so the model may never learn them; use word pieces "
        f"({key_prefix}tokenizer.kind=bpe), or lower {key_prefix}model.features.hop_samples"
    ]
