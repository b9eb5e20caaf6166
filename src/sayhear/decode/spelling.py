"""What each token adds to the text, so that a search can follow words while they form."""

from __future__ import annotations

import codecs
import re
import unicodedata

from sayhear.spelling import lower
from sayhear.text.tokenizers import Tokenizer

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")

# The bytes of a character that is not yet whole, and whether the next token is joined on without its space.
Pending = tuple[bytes, bool]


def folded(text: str) -> str:
    """A form without case, in which the start of a word is also the start of its form."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFD", lower(text).casefold())


class Speller:
    """In a script without spaces, each token is a word."""

    start: Pending = (b"", False)

    def __init__(self, tokenizer: Tokenizer) -> None:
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
        self.has_spaces = any(b" " in own for own in self._bytes)
        self.has_bytes = any(map(_BYTE.fullmatch, symbols))
        text = "".join(
            own.decode(errors="ignore") for token, own in enumerate(self._bytes) if token != tokenizer.unk_id
        )
        self.letters = frozenset(folded(text))
        self.has_case = text != text.lower() and text != text.upper()

    def can_spell(self, text: str) -> bool:
        return self.has_bytes or self.letters.issuperset(folded(text).replace(" ", ""))

    def step(self, pending: Pending, token: int) -> tuple[str, Pending]:
        content = pending[0] + (self._bytes[token].lstrip() if pending[1] else self._bytes[token])
        text, used = codecs.utf_8_decode(content, "replace", False)
        return text if self.has_spaces else f"{text} ", (content[used:], self._joining[token])
