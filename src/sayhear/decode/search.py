"""A beam search made ready for one recogniser: its language model and phrases read, and checked against it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import numpy.typing as npt

from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.text_files import TextFile, is_decoded
from sayhear.decode.arpa import read_arpa
from sayhear.decode.beam import Hypothesis, beam_search
from sayhear.decode.boost import Boost, phrase_words
from sayhear.decode.greedy import Tokens, greedy_tokens
from sayhear.decode.restore import with_lost_stretches
from sayhear.decode.scorer import TextScorer, piece_numbers
from sayhear.decode.settings import LM_WEIGHTS, SearchConfig
from sayhear.decode.spelling import Speller
from sayhear.decode.vocabulary import Vocabulary
from sayhear.text.tokenizers import Tokenizer
from sayhear.text.tokenizers.kinds import is_tag


def _given_phrases(config: SearchConfig) -> Iterator[tuple[str, str]]:
    yield from (("--boost", phrase) for phrase in config.boost)
    if config.boost_file is not None:
        file = TextFile(Path(config.boost_file))
        for warning in file.warnings():
            console.warn(warning)
        if not (lines := list(file.filled_lines())):
            raise SayhearError(f"{file.name}: is empty; write one phrase on each line")
        yield from ((f"{file.name}:{number}", line) for number, line in lines)


def _phrases(given: Iterable[tuple[str, str]], speller: Speller) -> list[list[str]]:
    phrases = []
    for place, phrase in given:
        if not is_decoded(phrase):
            raise SayhearError(f"{place}: is not valid UTF-8; save it as UTF-8")
        if not (words := phrase_words(phrase)):
            raise SayhearError(f"{place}: {phrase!r:.60} holds no word; give a word or a phrase")
        if strange := [letter for letter in phrase if not speller.can_spell("".join(phrase_words(letter)))]:
            raise SayhearError(
                f"{place}: the model cannot write the {strange[0]!r} of {phrase!r:.60}; spell it in the model's letters"
            )
        phrases.append(list("".join(words)) if speller.tokens_are_words else words)
    return phrases


def _check_fit(path: Path, vocabulary: Vocabulary, speller: Speller) -> None:
    words = [word for word in vocabulary.model.words if not is_tag(word)]
    strange = [word for word in words if not speller.can_write(word)]
    spacing = ", with a space after each token" if speller.tokens_are_words else ""
    fix = f"build it from text in the recogniser's alphabet{spacing}"
    such = f", such as {', '.join(f'{word!r:.30}' for word in strange[:3])}" if strange else ""
    if len(strange) == len(words):
        raise SayhearError(f"{path}: the recogniser can write none of its words{such}; {fix}")
    if strange:
        console.warn(f"{path}: the recogniser cannot write {len(strange):,} of its {len(words):,} words{such}")


def _also_greedily(
    parts: Iterable[npt.NDArray[np.float32]], blank: int, greedy: Tokens
) -> Iterator[npt.NDArray[np.float32]]:
    """The same parts. Their greedy tokens are added to `greedy` as they pass."""
    frames = 0
    for part in filter(len, parts):
        greedy.extend(greedy_tokens(part, blank, frames))
        frames += len(part)
        yield part


class Search:
    def __init__(self, tokenizer: Tokenizer, config: SearchConfig, lm: Path | None = None) -> None:
        self.config, self._tokenizer = config, tokenizer
        given, model = list(_given_phrases(config)), None if lm is None else read_arpa(lm)
        self._speller = Speller(tokenizer, model.words if model else [phrase for _, phrase in given])
        phrases = _phrases(given, self._speller)
        self._boost = Boost(phrases, config.boost_weight, self._speller) if phrases else None
        self._vocabulary, self._pieces = None, None
        if lm and model:
            extra = {word for words in phrases for word in words} if config.boost_weight > 0 else ()
            self._vocabulary = Vocabulary(model, self._speller, extra)
            if tokenizer.kind != "characters":
                self._pieces = piece_numbers(model, len(tokenizer.symbols))
            if not self._pieces:
                _check_fit(lm, self._vocabulary, self._speller)
            elif "unknown_penalty" in config.model_fields_set:
                raise SayhearError(
                    f"{lm}: is a model of pieces, to which no word is unknown; leave --unknown-penalty out"
                )
        self._scorer = self._new_scorer()

    def _new_scorer(self) -> TextScorer:
        return TextScorer(self.config, self._speller, self._vocabulary, self._boost, self._pieces)

    @property
    def weights(self) -> dict[str, float]:
        """Those of the language model, if there is one."""
        names = LM_WEIGHTS[: 2 if self._pieces else 3]
        return {name: getattr(self.config, name) for name in names} if self._vocabulary else {}

    def with_weights(self, weights: Mapping[str, float]) -> Search:
        other = copy.copy(self)
        other.config = self.config.model_copy(update=weights)
        other._scorer = other._new_scorer()
        return other

    def __call__(self, parts: Iterable[npt.NDArray[np.float32]], blank: int) -> list[Hypothesis]:
        """The best, or the `n_best`, that differ in their words. Each has the score of its best token sequence."""
        config, found = self.config, dict[tuple[str, ...], Hypothesis]()
        wanted = config.n_best or 1
        # More than are wanted, as several may spell one text in different tokens.
        spare = 0 if wanted == 1 else config.beam
        parts = _also_greedily(parts, blank, greedy := Tokens())
        for hypothesis in beam_search(parts, blank, self._scorer, config.beam, config.beam_threshold, spare):
            tokens = with_lost_stretches(hypothesis.tokens, greedy, self._speller.letter_counts)
            found.setdefault(tuple(self._tokenizer.decode(tokens.ids).split()), Hypothesis(tokens, hypothesis.score))
            if len(found) == wanted:
                break
        return list(found.values())
