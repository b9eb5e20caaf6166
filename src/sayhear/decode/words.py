"""Following words while a beam search forms them from tokens.

`Speller` tells what text each token adds, `Vocabulary` matches that text with a language model's words, and `Boost`
rewards chosen phrases.
"""

from __future__ import annotations

import codecs
import functools
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from sayhear.decode.ngrams import Context, NgramModel
from sayhear.text.spelling import PunctuationRemover, has_unspaced, is_unspaced, lower, split_words
from sayhear.text.tokenizers import Tokenizer

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_TURKIC_LETTERS, _TURKIC_SHARE = frozenset("ıİğĞşŞ"), 0.05

# The bytes of a character that is not yet whole, and whether the next token is joined on without its space.
Pending = tuple[bytes, bool]

_remove_punctuation = PunctuationRemover()


def without_punctuation(text: str) -> str:
    return " ".join(_remove_punctuation(text).split())


@functools.cache
def _separates_words(character: str) -> bool:
    """Whether this is a space, or punctuation that is never part of a word's spelling."""
    return " " in without_punctuation(f"a{character}a")


def _letter_count(content: bytes) -> int:
    """A character of an unspaced script stands for more speech than a letter does, and counts as two."""
    try:
        text = content.decode()
    except UnicodeDecodeError:  # one byte of a character
        return 1
    return sum(2 if is_unspaced(character) else 1 for character in text if character.isalnum())


class Speller:
    """The text that each token adds.

    If a recogniser has neither a space nor an unspaced script, as with phonemes, each token is a word. The `words`
    that are searched for tell whether the language is one in which a capital I stands for ı.
    """

    start: Pending = (b"", False)

    def __init__(self, tokenizer: Tokenizer, words: Collection[str] = ()) -> None:
        symbols = tokenizer.symbols
        # Each token is decoded between two plain ones, which shows its spaces as they come out inside a text.
        plain = next((token for token, symbol in enumerate(symbols) if symbol.lstrip("▁").isalnum()), 0)
        head = tokenizer.decode([plain])
        tail = tokenizer.decode([plain, plain]).removeprefix(head)
        self._bytes, self._joining = list[bytes](), list[bool]()
        for token, symbol in enumerate(symbols):
            text = tokenizer.decode([plain, token, plain]).removeprefix(head)
            joining = not text.endswith(tail)
            self._joining.append(joining)
            text = text.removesuffix(tail.lstrip() if joining else tail)
            byte = _BYTE.fullmatch(symbol) if tokenizer.kind == "sentencepiece" else None
            self._bytes.append(bytes.fromhex(byte[1]) if byte else re.sub(r"\s", " ", text).encode(errors="replace"))
        self.has_bytes = any(map(_BYTE.fullmatch, symbols))
        self.letter_counts = list(map(_letter_count, self._bytes))
        text = "".join(
            content.decode(errors="ignore") for token, content in enumerate(self._bytes) if token != tokenizer.unk_id
        )
        self.tokens_are_words = " " not in text and not has_unspaced(text)
        turkic_words = sum(not _TURKIC_LETTERS.isdisjoint(word) for word in words)
        self._has_dotless_i = ("ı" in text or "İ" in text) and turkic_words > _TURKIC_SHARE * len(words)
        self.letters = frozenset(self.fold(text))
        self._tokens = frozenset(map(self.fold, symbols))
        self.has_case = text != text.lower() and text != text.upper()

    def fold(self, text: str) -> str:
        """A form without case, in which the start of a word is also the start of its form."""
        if self._has_dotless_i:
            text = text.replace("I", "ı")
        return text.lower() if text.isascii() else unicodedata.normalize("NFD", lower(text).casefold())

    def can_spell(self, text: str) -> bool:
        return self.has_bytes or self.letters.issuperset(self.fold(text).replace(" ", ""))

    def can_write(self, word: str) -> bool:
        """Whether this can come out as one word."""
        return self.fold(word) in self._tokens if self.tokens_are_words else self.can_spell(word)

    def step(self, pending: Pending, token: int) -> tuple[str, Pending]:
        unfinished, joining = pending
        content = unfinished + (self._bytes[token].lstrip() if joining else self._bytes[token])
        text, used = codecs.utf_8_decode(content, "replace", False)
        return f"{text} " if self.tokens_are_words else text, (content[used:], self._joining[token])


CACHE_ENTRIES = 1 << 17
_UNKNOWN_MARK = "⁇"  # SentencePiece's
# An unknown word is spelt at this cost a letter. Were it free, running words together would save penalties.
_UNKNOWN_LETTER_LOG_PROB = -1.0


class Cost(NamedTuple):
    """The terms that the search's weights multiply."""

    log_prob: float
    words: int
    unknown: int


_NO_COST = Cost(0.0, 0, 0)


def _breaks(text: str) -> list[int]:
    """Where a word may end without a space: after punctuation, and on both sides of an unspaced character."""
    if text.isalnum() and not has_unspaced(text):
        return []
    return [
        end
        for end in range(1, len(text) + 1)
        if _separates_words(text[end - 1]) or is_unspaced(text[end - 1]) or is_unspaced(text[end : end + 1])
    ]


class Vocabulary:
    """A language model's words as a recogniser writes them: in its case, with its punctuation, and half spelt.

    The `extra` words are as likely as an unknown one, but do not count as unknown.
    """

    def __init__(self, model: NgramModel, speller: Speller, extra: Collection[str] = ()) -> None:
        self.model = model
        self._has_case, self._fold = speller.has_case, speller.fold
        self._ids: dict[str, list[int]] = {}
        for index, word in enumerate(model.words):
            if index not in model.marks:
                self._ids.setdefault(self._fold(word), []).append(index)
        self._ids |= {word: [model.unknown] for word in map(self._fold, extra) if word not in self._ids}
        self._unknown = model.score((), model.unknown)[0]
        self._sorted = sorted(self._ids)
        unigrams = [*model.unigrams.tolist(), self._unknown]
        self._unigrams = np.array([max(unigrams[index] for index in self._ids[word]) for word in self._sorted])
        self.cut = functools.lru_cache(CACHE_ENTRIES)(self._cut)
        self.ended = functools.lru_cache(CACHE_ENTRIES)(self._ended)
        self.begun = functools.lru_cache(CACHE_ENTRIES)(self._begun)

    def _starting_with(self, start: str) -> tuple[int, int]:
        folded = self._fold(start)
        return bisect_left(self._sorted, folded), bisect_left(self._sorted, folded + "\U0010ffff")

    def _may_grow(self, start: str) -> bool:
        """Whether a longer word begins with `start`."""
        first, end = self._starting_with(start)
        return any(word != self._fold(start) for word in self._sorted[first : min(first + 2, end)])

    def _word(self, written: str) -> str:
        """The word without its punctuation, unless the model knows it with that. Punctuation alone gives nothing."""
        if written.isalnum() or written == _UNKNOWN_MARK or self._fold(written) in self._ids:
            return written
        return without_punctuation(written)

    def _cut(self, text: str, finished: bool) -> tuple[tuple[str, ...], str]:
        """Split a text without spaces into the words that have ended, each as long as possible, and the rest.

        A word is ended as soon as it can be. Its cost would otherwise pile up with those of the next words, until
        no token could pay for them all, and the search would stay silent from there on.
        """
        words = []
        while text:
            ends = _breaks(text)
            if not finished and (not ends or self._may_grow(text)):
                break
            if finished:
                ends.append(len(text))
            end = next((end for end in reversed(ends) if self._fold(self._word(text[:end])) in self._ids), ends[0])
            words.append(self._word(text[:end]))
            text = text[end:]
        return tuple(filter(None, words)), text

    def _ended(self, context: Context, word: str) -> tuple[Cost, Context]:
        """The cost of a finished word, and the next context.

        If the model has the word in several cases, the likeliest counts, unless the recogniser chose one of them.
        """
        model = self.model
        if not (ids := self._ids.get(self._fold(word))):
            log_prob, context = model.score(context, model.unknown)
            return Cost(log_prob + _UNKNOWN_LETTER_LOG_PROB * len(word), 1, 1), context
        if self._has_case and len(ids) > 1:
            ids = [index for index in ids if model.words[index] == word] or ids
        log_prob, context = max(model.score(context, index) for index in ids)
        return Cost(log_prob, 1, 0), context

    def _begun(self, written: str) -> Cost:
        """Estimate the cost of an unfinished word, so that it competes fairly with words that have ended."""
        word = self._word(written) if written else ""
        if not word:
            return _NO_COST
        for start in (written, word):
            first, end = self._starting_with(start)
            if first < end:
                return Cost(float(self._unigrams[first:end].max()), 1, 0)
        return Cost(self._unknown + _UNKNOWN_LETTER_LOG_PROB * len(word), 1, 1)


# The text from each word's start that may yet become a phrase.
Matches = tuple[str, ...]


def _is_break(character: str) -> bool:
    return character != "'" and unicodedata.category(character)[0] in "PZC"


def phrase_words(phrase: str) -> list[str]:
    text = unicodedata.normalize("NFC", phrase).replace("’", "'")
    return split_words("".join(" " if _is_break(c) else c for c in text))


class Boost:
    """A reward for phrases, paid out letter by letter and taken back if the phrase breaks off.

    A whole phrase earns `weight` for each of its words. Case and punctuation do not count.
    """

    start: Matches = (" ",)

    def __init__(self, phrases: Iterable[list[str]], weight: float, speller: Speller) -> None:
        self._fold = speller.fold
        self._rewards = {
            f" {' '.join(self._matching_form(' '.join(words)).split())} ": weight * len(words) for words in phrases
        }
        self._partial_rewards = {" ": 0.0}
        for phrase, reward in self._rewards.items():
            for end in range(2, len(phrase)):
                share = reward * (end - 1) / (len(phrase) - 2)
                self._partial_rewards[phrase[:end]] = max(
                    share, self._partial_rewards.get(phrase[:end], share), key=abs
                )

    def _matching_form(self, text: str) -> str:
        """Fold the text, and put spaces around each unspaced character, as a phrase may begin or end at any."""
        return "".join(f" {c} " if is_unspaced(c) else c for c in self._fold(text).replace("’", "'"))

    def _partial_reward(self, matches: Matches) -> float:
        return self._partial_rewards[matches[0]] if matches else 0.0

    def step(self, matches: Matches, text: str) -> tuple[float, Matches]:
        added = -self._partial_reward(matches)
        for character in self._matching_form(text):
            if not _is_break(character):
                grown = [match + character for match in matches]
            elif matches[-1:] == self.start:
                continue
            else:
                grown = [*(f"{match} " for match in matches), " "]
                added += sum(self._rewards.get(match, 0.0) for match in grown)
            matches = tuple(match for match in grown if match in self._partial_rewards)
        return added + self._partial_reward(matches), matches

    def finish(self, matches: Matches) -> float:
        added, matches = self.step(matches, " ")
        return added - self._partial_reward(matches)
