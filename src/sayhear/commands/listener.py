"""The model that compares texts with their audio, and how much agreement is asked for."""

from __future__ import annotations

import os
from numbers import Real

from sayhear.base.arguments import PathLike
from sayhear.base.errors import OptionError, SayhearError
from sayhear.tasks.ctc.recognizer import Recognizer
from sayhear.tasks.family import LoadOptions
from sayhear.tasks.loading import load

MIN_SCORE = 0.5


def least_score(min_score: float | None) -> float:
    if min_score is not None and not (isinstance(min_score, Real) and 0 <= min_score <= 1):
        raise OptionError("min_score", "--min-score", f"is {min_score!r:.40}; give a number from 0 to 1")
    return MIN_SCORE if min_score is None else min_score


def listener(model: PathLike | Recognizer, device: str | None) -> Recognizer:
    named = isinstance(model, str | os.PathLike)
    if not named and device is not None:
        raise SayhearError("the model is already loaded; give its device to sayhear.load")
    loaded = load(model, device, LoadOptions()) if isinstance(model, str | os.PathLike) else model
    if not isinstance(loaded, Recognizer):
        raise SayhearError(
            f"{model if named else 'model'}: is no CTC recogniser, which it takes to compare a text with its audio; "
            "give one that knows the language, such as facebook/wav2vec2-base-960h for English"
        )
    return loaded
