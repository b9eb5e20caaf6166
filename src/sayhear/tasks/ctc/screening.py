"""Checking transcripts against a model: can its vocabulary spell them, and have their clips frames enough?"""

from __future__ import annotations

import math
import operator
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import torch

from sayhear.base import console
from sayhear.data.corpus import Corpus, Problem
from sayhear.models.ctc import CtcModel
from sayhear.tasks.ctc.vocabulary import listed
from sayhear.text.normalize import Target, TargetEncoder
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
