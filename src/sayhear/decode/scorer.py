"""The score that a language model and boosted phrases add to a path."""

from __future__ import annotations

import functools

from sayhear.decode.boost import Boost, Matches
from sayhear.decode.ngrams import Context, NgramModel
from sayhear.decode.settings import SearchConfig
from sayhear.decode.spelling import Pending, Speller
from sayhear.decode.vocabulary import Cost, Vocabulary

_REMEMBERED = 1 << 17
_CONTEXT_GAIN = 3.0  # about how much likelier a word turns out in its context than was estimated without
_LONGEST_WORD = 100  # characters; an endless word would otherwise cost ever more for each token
_FIRST_PIECE = 100  # NeMo's train_kenlm.py writes piece N as the character N + 100

_State = tuple[Pending, Context, str, Matches]  # the text is the word under way


def piece_numbers(model: NgramModel, pieces: int) -> list[int] | None:
    """The word for each piece, if this is one of NeMo's models of pieces and not a model of words."""
    words = {word: index for index, word in enumerate(model.words) if index not in model.marks}
    coded = all(len(word) == 1 and 0 <= ord(word) - _FIRST_PIECE < pieces for word in words)
    if not coded or all(map(str.isalpha, words)):
        return None
    return [words.get(chr(token + _FIRST_PIECE), model.unknown) for token in range(pieces)]


class TextScorer:
    """With `pieces`, the language model scores each token as that word."""

    def __init__(
        self,
        config: SearchConfig,
        speller: Speller,
        vocabulary: Vocabulary | None = None,
        boost: Boost | None = None,
        pieces: list[int] | None = None,
    ) -> None:
        self._config, self._speller, self._vocabulary = config, speller, vocabulary
        self._boost, self._pieces = boost, pieces
        self.start: _State = (speller.start, vocabulary.model.start if vocabulary else (), "", Boost.start)
        self.most_gain = _CONTEXT_GAIN + (max(config.word_bonus, 0) if vocabulary else 0)
        self.most_gain += abs(config.boost_weight) if boost else 0
        self._estimate = functools.lru_cache(_REMEMBERED)(self._weigh_begun)
        self.step = functools.lru_cache(_REMEMBERED)(self._step)

    def _weigh(self, cost: Cost) -> float:
        config = self._config
        return config.lm_weight * cost.log_prob + config.word_bonus * cost.words - config.unknown_penalty * cost.unknown

    def _weigh_begun(self, word: str) -> float:
        return self._weigh(self._vocabulary.begun(word)) if self._vocabulary else 0.0

    def _words(self, vocabulary: Vocabulary, context: Context, word: str, text: str) -> tuple[float, Context, str]:
        added = -self._estimate(word)
        runs = (word + text).split(" ")
        for position, run in enumerate(runs, 1):
            ended, word = vocabulary.cut(run, position < len(runs) or len(run) > _LONGEST_WORD)
            for written in ended:
                cost, context = vocabulary.ended(context, written)
                added += self._weigh(cost)
        return added + self._estimate(word), context, word

    def _step(self, state: _State, token: int) -> tuple[float, _State]:
        (pending, context, word, matches), added = state, 0.0
        text, pending = self._speller.step(pending, token)
        if self._vocabulary and self._pieces:
            log_prob, context = self._vocabulary.model.score(context, self._pieces[token])
            added = self._weigh(Cost(log_prob, 1, 0))
        elif self._vocabulary:
            added, context, word = self._words(self._vocabulary, context, word, text)
        if self._boost:
            reward, matches = self._boost.step(matches, text)
            added += reward
        return added, (pending, context, word, matches)

    def finish(self, state: _State) -> float:
        _, context, word, matches = state
        added = self._boost.finish(matches) if self._boost else 0.0
        if self._vocabulary:
            last, context, _ = self._words(self._vocabulary, context, word, " ")
            model = self._vocabulary.model
            added += last + (0.0 if model.end is None else self._config.lm_weight * model.score(context, model.end)[0])
        return added
