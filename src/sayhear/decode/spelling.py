"""What each token adds to the text, so that a search can follow words while they form."""

from __future__ import annotations

import codecs
import functools
import re
import unicodedata
from collections.abc import Collection

from sayhear.text.spelling import PunctuationRemover, has_unspaced, is_unspaced, lower
from sayhear.text.tokenizers import Tokenizer

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_TURKIC_LETTERS, _TURKIC_SHARE = frozenset("ıİğĞşŞ"), 0.05

# The bytes of a character that is not yet whole, and whether the next token is joined on without its space.
Pending = tuple[bytes, bool]

_remove_punctuation = PunctuationRemover()


def without_punctuation(text: str) -> str:
    return " ".join(_remove_punctuation(text).split())


@functools.cache
def parts_words(character: str) -> bool:
    """Whether this is a space, or punctuation that is never part of a word's spelling."""
    return " " in without_punctuation(f"a{character}a")


def _letter_count(content: bytes) -> int:
    """A character of an unspaced script stands for more speech than a letter does, and counts as two."""
    try:
        text = content.decode()
    except UnicodeDecodeError:  # one byte of a character
        return 1
    return sum(1 + is_unspaced(character) for character in text if character.isalnum())


class Speller:
    """If a recogniser has neither a space nor an unspaced script, as with phonemes, each token is a word.

    The `words` that are searched for tell whether the language is one in which a capital I stands for ı.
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
            self._joining.append(joining := not text.endswith(tail))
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
        content = pending[0] + (self._bytes[token].lstrip() if pending[1] else self._bytes[token])
        text, used = codecs.utf_8_decode(content, "replace", False)
        return f"{text} " if self.tokens_are_words else text, (content[used:], self._joining[token])
