"""One token for each character."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence

from sayhear.base.errors import SayhearError
from sayhear.text.tokenizers.base import Tokenizer

FILE_NAME = "characters.json"


def fault_in(symbols: Sequence[str]) -> str | None:
    """Why `symbols` is no vocabulary, with the fix."""
    if not symbols or not all(isinstance(symbol, str) and symbol for symbol in symbols):
        return "should be a list of characters, none of them empty"
    if repeated := [symbol for symbol, count in Counter(symbols).items() if count > 1]:
        return f"lists {', '.join(map(repr, repeated))} more than once; remove the repeats"
    return None


class CharacterTokenizer(Tokenizer):
    """A symbol longer than one character, such as <noise>, matches only a whole word."""

    kind = "characters"

    def __init__(self, symbols: Sequence[str]) -> None:
        self.symbols = tuple(symbols)
        if not self.symbols or not all(isinstance(symbol, str) for symbol in self.symbols):
            raise SayhearError("a character vocabulary should be a list of strings, and not empty")
        # Published models exist that list a symbol twice; they were trained on its last id.
        self._ids = {symbol: index for index, symbol in enumerate(self.symbols)}
        self.alphabet = frozenset(self._ids) - {""}
        self._whole_words = {symbol for symbol in self.symbols if len(symbol) > 1}
        self.unk_id = self._ids.get("<unk>", self._ids.get("[UNK]"))
        self.bos_id, self.eos_id = self._ids.get("<s>"), self._ids.get("</s>")

    def _split(self, text: str) -> Sequence[str]:
        if not self._whole_words:
            return text
        units: list[str] = []
        for word in text.split(" "):
            units += [word, " "] if word in self._whole_words else [*word, " "]
        return units[:-1]

    def encode(self, text: str, unknown_id: int | None = None) -> list[int]:
        fallback = self.unk_id if unknown_id is None else unknown_id
        if fallback is not None:
            return [self._ids.get(unit, fallback) for unit in self._split(text)]
        try:
            return list(map(self._ids.__getitem__, self._split(text)))
        except KeyError as error:
            raise SayhearError(
                f"{text!r:.60}: {error} is not in the vocabulary; add it there or correct the text"
            ) from None

    def unknown(self, text: str) -> set[str]:
        units = self._split(text)
        return set() if self.alphabet.issuperset(units) else set(units) - self.alphabet

    def without_unknown(self, text: str) -> str:
        return "".join(unit for unit in self._split(text) if unit in self.alphabet)

    def files(self) -> dict[str, bytes]:
        return {FILE_NAME: json.dumps(self.symbols).encode() + b"\n"}

    def _surfaces(self, ids: Sequence[int]) -> list[str]:
        marks = (self.bos_id, self.eos_id)
        return ["" if token in marks else self.symbols[token] for token in ids]
