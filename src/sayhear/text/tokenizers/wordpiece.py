"""BERT's WordPiece, cased: words and marks are split apart, then matched longest piece first."""

from __future__ import annotations

import functools
import string
import unicodedata
from collections.abc import Sequence

from sayhear.base.errors import SayhearError
from sayhear.text.tokenizers.base import Tokenizer, is_tag

FILE_NAME = "vocab.txt"
CONTINUES = "##"
TAGS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")

_HAN_RANGES = ((0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x2FA1F))


class _Splitter(dict[int, str]):
    """A `str.translate` table that puts spaces around the characters that are words by themselves."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        alone = (
            character in string.punctuation
            or unicodedata.category(character)[0] == "P"
            or any(first <= code <= last for first, last in _HAN_RANGES)
        )
        self[code] = result = f" {character} " if alone else character
        return result


_SPLITTER = _Splitter()


def split_words(text: str) -> list[str]:
    return text.translate(_SPLITTER).split()


class WordPieceTokenizer(Tokenizer):
    kind = "wordpiece"

    def __init__(self, vocab: Sequence[str]) -> None:
        self.symbols = tuple(vocab)
        self._ids = {symbol: index for index, symbol in enumerate(self.symbols)}
        if "[UNK]" not in self._ids:
            raise SayhearError(
                f"not a WordPiece vocabulary, as it has no line [UNK]; beside a SentencePiece {FILE_NAME}, "
                "give tokenizer.model instead"
            )
        self.unk_id = self._unk = self._ids["[UNK]"]
        self.bos_id, self.eos_id = self._ids.get("[CLS]"), self._ids.get("[SEP]")
        self._tags = self._ids.keys() & TAGS
        self.alphabet = frozenset(s for s in self.symbols if len(s) == 1) | {" "} | self._tags
        self._longest = max(map(len, self.symbols))
        self._match = functools.lru_cache(maxsize=1 << 16)(self._match_word)

    def _match_word(self, word: str) -> tuple[tuple[int, ...], str]:
        """The ids of `word`, or else no ids and the character at which no piece fits."""
        ids, start = [], 0
        while start < len(word):
            prefix = CONTINUES if start else ""
            for end in range(min(len(word), start + self._longest), start, -1):
                if (token := self._ids.get(prefix + word[start:end])) is not None:
                    break
            else:
                return (), word[start]
            ids.append(token)
            start = end
        return tuple(ids), ""

    def _words(self, text: str) -> list[str]:
        if "[" not in text:
            return split_words(text)
        return [part for word in text.split() for part in ([word] if word in self._tags else split_words(word))]

    def encode(self, text: str, unknown_id: int | None = None) -> list[int]:
        fallback = (self._unk if unknown_id is None else unknown_id,)
        return [token for word in self._words(text) for token in self._match(word)[0] or fallback]

    def unknown(self, text: str) -> set[str]:
        found: set[str] = set()
        for word in self._words(text):
            if stuck := self._match(word)[1]:
                found |= {stuck} | {c for c in word if c not in self._ids and CONTINUES + c not in self._ids}
        return found

    def files(self) -> dict[str, bytes]:
        return {FILE_NAME: "".join(f"{symbol}\n" for symbol in self.symbols).encode()}

    def _surfaces(self, ids: Sequence[int]) -> list[str]:
        surfaces, previous = [], ""
        for token in ids:
            symbol = self.symbols[token]
            if is_tag(symbol) and token != self.unk_id:
                surfaces.append("")
                continue
            if symbol.startswith(CONTINUES) and symbol != CONTINUES:
                surfaces.append(symbol.removeprefix(CONTINUES))
            else:
                # Encoding cut "don't" in three; a word that follows an apostrophe is joined to it again.
                surfaces.append(symbol if previous in ("", "'") else f" {symbol}")
            previous = symbol
        return surfaces
