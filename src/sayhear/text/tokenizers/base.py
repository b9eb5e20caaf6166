"""What every tokenizer offers."""

from __future__ import annotations

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Literal

from sayhear.text.scripts import word_spans

_OUTER_SPACE = re.compile(r"^\s+|(?<!\s)\s+$")


def is_tag(symbol: str) -> bool:
    """Whether this is a symbol such as <unk> or [CLS], which spells nothing."""
    return len(symbol) > 2 and symbol[0] + symbol[-1] in ("<>", "[]")


class Tokenizer(ABC):
    kind: ClassVar[Literal["characters", "sentencepiece", "wordpiece"]]
    symbols: Sequence[str]  # in id order, without the CTC blank
    alphabet: frozenset[str]  # the characters it can spell, and symbols that stand for a whole word
    unk_id: int | None = None
    bos_id: int | None = None
    eos_id: int | None = None
    # As NeMo writes: no space before a punctuation mark. Otherwise as transformers does: none at either end.
    tight_punctuation = True

    @abstractmethod
    def encode(self, text: str, unknown_id: int | None = None) -> list[int]:
        """The ids of normalised `text`. What it cannot spell becomes `unknown_id`, or else `unk_id`."""

    @abstractmethod
    def unknown(self, text: str) -> set[str]:
        """The characters of `text` that it cannot spell."""

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """What a model folder stores, by file name."""

    @abstractmethod
    def _surfaces(self, ids: Sequence[int]) -> list[str]:
        """The text that each token adds to the output."""

    def without_unknown(self, text: str) -> str:
        # Deleting a character can move its neighbour to a place in the word where that is unknown too.
        while unknown := self.unknown(text):
            text = text.translate(dict.fromkeys(map(ord, unknown)))
        return text

    @property
    def _loose_space(self) -> re.Pattern[str] | None:
        """Matches the spaces that the output omits."""
        return self._space_before_mark if self.tight_punctuation else _OUTER_SPACE

    @cached_property
    def _space_before_mark(self) -> re.Pattern[str] | None:
        plain = [s for s in self.symbols if not is_tag(s) and not s.startswith(("##", "▁"))]
        marks = sorted({c for symbol in plain for c in symbol if unicodedata.category(c)[0] == "P"})
        return re.compile(rf"\s(?=[{re.escape(''.join(marks))}])") if marks else None

    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`, from which CTC's blanks and repeats are already gone."""
        text = "".join(self._surfaces(ids))
        return self._loose_space.sub("", text) if self._loose_space else text

    def words(self, ids: Sequence[int]) -> list[tuple[str, int, int]]:
        """Each word of `decode(ids)` with the positions in `ids` of its first and last token."""
        surfaces = self._surfaces(ids)
        text = "".join(surfaces)
        owners = [position for position, surface in enumerate(surfaces) for _ in surface]
        if self._loose_space:
            omitted = {index for match in self._loose_space.finditer(text) for index in range(*match.span())}
            owners = [owner for index, owner in enumerate(owners) if index not in omitted]
            text = self._loose_space.sub("", text)
        return [("".join(text[start:end].split()), owners[start], owners[end - 1]) for start, end in word_spans(text)]
