"""What a CTC model hears in a recording, in a form that is small and free of case, punctuation and spaces."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sayhear.audio import Samples
from sayhear.base.errors import SayhearError
from sayhear.decode.ctc import Tokens, greedy_tokens
from sayhear.decode.forced import BLANK, FrameCosts, Indices
from sayhear.tasks.ctc.align.pauses import Loudness
from sayhear.tasks.ctc.recognizer import Recognizer
from sayhear.tasks.ctc.streaming.track import LogProbs
from sayhear.text.spelling import lower
from sayhear.text.tokenizers.kinds import Tokenizer, is_tag

_PART_SECONDS, _CHOICE_SECONDS = 120.0, 10.0  # a part ends at the quietest place of its last seconds


def _caseless(text: str) -> str:
    return unicodedata.normalize("NFD", lower(text).casefold())


def letters_in(text: str) -> str:
    """What is said of a text, without case."""
    return "".join(c for c in _caseless(text) if unicodedata.category(c)[0] in "LMN")


def length_of(text: str) -> int:
    """In Latin letters, of which a Chinese, Japanese or Korean sign stands for about three."""
    letters = unicodedata.normalize("NFC", letters_in(text))
    return sum(3 if unicodedata.east_asian_width(letter) == "W" else 1 for letter in letters)


@dataclass(frozen=True)
class Heard:
    costs: FrameCosts
    frame_seconds: float
    tokenizer: Tokenizer
    tokens: list[int]  # of the greedy transcript
    words: list[str]
    # The rest have an item for each of those tokens that is said, which spaces and marks are not.
    places: Indices  # among `tokens`
    sounds: Indices
    starts: Indices
    ends: Indices
    lengths: Indices
    word_numbers: Indices

    def time(self, frame: float) -> float:
        return round(float(frame) * self.frame_seconds, 3)

    def text(self, first: int, end: int) -> str:
        """What was heard from one said token up to another."""
        tokens = self.tokens[self.places[first] : self.places[end - 1] + 1] if first < end else []
        return " ".join(self.tokenizer.decode(tokens).split())


class Ear:
    """Sorts a model's classes into sounds. Those that differ in case are one, and all that is not said is blank."""

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer, self.tokenizer = recognizer, recognizer._tokenizer
        self._frame_seconds = recognizer._model.frame_seconds
        numbers, lengths = {"": BLANK}, [0]
        for symbol in self.tokenizer.symbols:
            if (sound := self._sound(symbol)) not in numbers:
                numbers[sound] = len(numbers)
                lengths.append(1 if is_tag(symbol) else length_of(symbol))
        self.lengths = np.array(lengths)  # of each sound
        self.sounds = np.array([numbers[self._sound(symbol)] for symbol in self.tokenizer.symbols])  # of each token
        tokens = {symbol: token for token, symbol in enumerate(self.tokenizer.symbols)} | {"": -1}
        self._tokens = [tokens[symbol] for symbol in recognizer.symbols]  # of each class
        sounds = np.array([numbers[self._sound(symbol)] for symbol in recognizer.symbols])
        self._order = np.argsort(sounds, kind="stable")
        self._firsts = np.searchsorted(sounds[self._order], np.arange(len(numbers)))

    @staticmethod
    def _sound(symbol: str) -> str:
        is_byte = symbol.startswith("<0x")
        return _caseless(symbol) if is_byte or (letters_in(symbol) and not is_tag(symbol)) else ""

    def heard(self, parts: Iterable[LogProbs]) -> Heard:
        """From the consecutive `log_probs` of a recording."""
        costs, runs, frames = [], Tokens(), 0
        for log_probs in parts:
            if np.isnan(log_probs).any():
                raise SayhearError("the model gave values that are not numbers; check the audio's level, and the model")
            costs.append(FrameCosts.of(np.maximum.reduceat(log_probs[:, self._order], self._firsts, axis=1)))
            runs.extend(greedy_tokens(log_probs, -1, frames))
            frames += len(log_probs)
        tokens = np.array(self._tokens)[runs.ids]
        starts, ends, tokens = (np.asarray(values)[tokens >= 0] for values in (runs.starts, runs.ends, tokens))
        words, sounds = self.tokenizer.words(tokens.tolist()), self.sounds[tokens]
        said = np.flatnonzero(sounds != BLANK)
        numbers = np.maximum(np.searchsorted([first for _, first, _ in words], said, "right") - 1, 0)
        transcript = self.tokenizer, tokens.tolist(), [word for word, *_ in words]
        columns = said, sounds[said], starts[said], ends[said], self.lengths[sounds[said]], numbers
        return Heard(FrameCosts.joined(costs), self._frame_seconds, *transcript, *columns)

    def log_probs(self, blocks: Iterable[Samples], loudness: Loudness) -> Iterator[LogProbs]:
        """Of audio at the model's rate, a few minutes at a time, as all of a large vocabulary's would fill memory."""
        rate, held, count, done = self._recognizer.sample_rate, list[Samples](), 0, 0
        hop = round(self._frame_seconds * rate)
        for block in blocks:
            loudness.add(block)
            held.append(block)
            if (count := count + len(block)) > (_PART_SECONDS + _CHOICE_SECONDS) * rate:
                samples, latest = np.concatenate(held), done / rate + _PART_SECONDS
                frames = round((sum(loudness.pause(latest - _CHOICE_SECONDS, latest)) / 2 * rate - done) / hop)
                log_probs = self._recognizer.log_probs(samples[: frames * hop])[:frames]
                yield np.pad(log_probs, ((0, frames - len(log_probs)), (0, 0)), "edge")
                held, count, done = [samples[frames * hop :]], count - frames * hop, done + frames * hop
        yield self._recognizer.log_probs(np.concatenate(held))[: max(count // hop, 1)]  # none outlasts the audio
