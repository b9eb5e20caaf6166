"""Choosing a language model's weights by the errors that they leave on a dev set."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from sayhear.base import console
from sayhear.base.errors import SayhearError, flag
from sayhear.base.results import Tuning
from sayhear.data.corpus import Clip, Corpus
from sayhear.runtime.scores import Scores, loaded_batches
from sayhear.tasks.ctc.emissions import Stretch
from sayhear.tasks.ctc.recognizer import Recognizer

# The weights move together too, as a heavier model makes each word dearer and the bonus makes up for it.
_MOVES: list[dict[str, float]] = [
    {"lm_weight": 0.4, "word_bonus": 1.6},
    {"word_bonus": 2.0},
    {"lm_weight": 0.4},
    {"unknown_penalty": 4.0},
]
_SCALES = (1.0, 0.5, 0.25)
_MOST_TRIALS = 60


def descend(start: Mapping[str, float], errors_with: Callable[[dict[str, float]], int]) -> dict[str, float]:
    """A pattern search: take any step that leaves fewer errors, and shorten the steps once none does."""
    best = dict(start)
    tried = {tuple(best.values()): (fewest := errors_with(best))}
    for scale in _SCALES:
        improved = True
        while improved:
            improved = False
            for move, sign in ((move, sign) for move in _MOVES for sign in (1, -1)):
                trial = {name: round(value + sign * scale * move.get(name, 0), 3) for name, value in best.items()}
                possible = all(value >= 0 or name == "word_bonus" for name, value in trial.items())
                if possible and (key := tuple(trial.values())) not in tried and fewest and len(tried) < _MOST_TRIALS:
                    tried[key] = errors_with(trial)
                    if tried[key] < fewest:
                        best, fewest, improved = trial, tried[key], True
    return best


def weights_to_tune(recognizer: Recognizer) -> dict[str, float]:
    if not (weights := recognizer._weights):
        raise SayhearError("--tune chooses the weights of a language model; add --lm ARPA")
    return weights


def tune(recognizer: Recognizer, corpus: Corpus, scores: Scores) -> tuple[Recognizer, Tuning]:
    """The network hears the corpus once; only the search is repeated."""
    weights = weights_to_tune(recognizer)
    corpus.require_text()
    problems, heard = list(corpus.problems), list[tuple[Clip, list[Stretch]]]()
    with console.Progress("hearing the dev set", len(corpus)) as progress:
        for loaded in loaded_batches(corpus, lambda clip: clip.load(recognizer.sample_rate), problems):
            frames = map(list, recognizer._run(list(loaded.values()), None))
            heard += zip(map(corpus.__getitem__, loaded), frames, strict=True)
            progress.update(len(heard))
    trials: dict[tuple[float, ...], Scores] = {}
    with console.Progress("tuning", _MOST_TRIALS) as progress:

        def errors_with(trial: dict[str, float]) -> int:
            own, candidate = trials.setdefault(tuple(trial.values()), scores.afresh()), recognizer._with_weights(trial)
            for clip, stretches in heard:
                text = candidate._transcript(clip.audio, stretches, None).text
                own.add(clip.id, clip.audio, clip.text or "", text, language=clip.language)
            progress.update(len(trials), f"WER {min(each.total.wer for each in trials.values()):.1%}")
            return own.total.errors

        best = descend(weights, errors_with)
    result = trials[tuple(best.values())].result(corpus.name, problems, corpus.warnings)
    options = " ".join(f"{flag(name)} {value:g}" for name, value in best.items())
    tuning = Tuning(best, options, result.wer, trials[tuple(weights.values())].total.wer, len(trials), result.left_out)
    return recognizer._with_weights(best), tuning
