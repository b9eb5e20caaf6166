"""Keeping clips that a model has learned from out of its scores."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sayhear.base.console import counted
from sayhear.base.errors import SayhearError
from sayhear.data.corpus import Corpus
from sayhear.data.fingerprints import Mask, copied_from, read_history
from sayhear.tasks.ctc.recognizer import Recognizer
from sayhear.tasks.tts.voice import Voice


def _trained_on(models: Sequence[Recognizer | Voice], corpus: Corpus) -> Mask:
    return np.asarray(np.any([read_history(model._history_file).trained_on(corpus) for model in models], axis=0))


def _without(corpus: Corpus, seen: Mask, how_seen: str, include: bool) -> Corpus:
    """`how_seen` completes "The clips were ..."."""
    if not seen.any():
        return corpus
    first = corpus[int(seen.argmax())]
    share = f"{seen.sum():,} of {counted(len(corpus), 'clip')}"
    finding = f"{corpus.name}: {share}, first {first.file}:{first.line}, were {how_seen}"
    if seen.all() and not include:
        raise SayhearError(
            f"{finding}, so a score would look too good. Give other recordings, or add --include-trained to use these"
        )
    kept = corpus.select(np.ones_like(seen) if include else ~seen)
    outcome = "so the score looks too good" if include else "so they are left out; --include-trained uses them too"
    kept.warnings.append(f"{finding}, {outcome}")
    return kept


def unseen_by(models: Sequence[Recognizer | Voice], corpus: Corpus, *, include: bool) -> tuple[Corpus, int]:
    """The clips to score, and how many of `corpus` one of the models was trained on. With `include`, those stay."""
    trained = _trained_on(models, corpus)
    return _without(corpus, trained, "trained on", include), int(trained.sum())


def fit_for_tuning(recognizer: Recognizer, dev: Corpus, test: Corpus, *, include: bool) -> Corpus:
    """`dev` without the clips that were trained on or are to be scored. The test set stays whole, to be comparable."""
    dev, _ = unseen_by([recognizer], dev, include=include)
    return _without(dev, copied_from(dev, test), "given for both tuning and scoring", include)
