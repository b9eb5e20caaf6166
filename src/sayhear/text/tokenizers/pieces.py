"""SentencePiece models, BPE or unigram."""

from __future__ import annotations

import codecs
from collections.abc import Sequence

import sentencepiece

from sayhear.base.errors import SayhearError
from sayhear.text.tokenizers.base import Tokenizer, is_tag

FILE_NAME = "tokenizer.model"
WORD_START = "▁"


class SentencePieceTokenizer(Tokenizer):
    kind = "sentencepiece"

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._processor = processor = sentencepiece.SentencePieceProcessor()
        try:
            processor.LoadFromSerializedProto(model)
        except (RuntimeError, OSError, ValueError):
            raise SayhearError(f"not a SentencePiece model; give the {FILE_NAME} that training wrote") from None
        self.symbols = tuple(processor.id_to_piece(token) for token in range(processor.get_piece_size()))
        self.unk_id = processor.unk_id()
        self.bos_id = processor.bos_id() if processor.bos_id() >= 0 else None
        self.eos_id = processor.eos_id() if processor.eos_id() >= 0 else None
        self._bytes = [self._output(token, symbol) for token, symbol in enumerate(self.symbols)]
        self._characters = frozenset(s.replace(WORD_START, " ") for s in self.symbols if len(s) == 1)
        tags = filter(is_tag, self.symbols)
        self.alphabet = self._characters | {t for t in tags if t in processor.encode(t, out_type=str)}

    def _output(self, token: int, symbol: str) -> bytes:
        if self._processor.is_unknown(token):
            return " ⁇ ".encode()
        if self._processor.is_control(token):
            return b""
        if self._processor.is_byte(token):
            return bytes([int(symbol[1:-1], 16)])
        return symbol.replace(WORD_START, " ").encode()

    def encode(self, text: str, unknown_id: int | None = None) -> list[int]:
        ids: list[int] = self._processor.encode(_encodable(text))
        return ids if unknown_id is None else [unknown_id if token == self.unk_id else token for token in ids]

    def unknown(self, text: str) -> set[str]:
        # The model's own normalisation, byte pieces or user symbols may spell more than its characters do.
        suspects = set(text) - self._characters
        if not suspects or self.unk_id not in self.encode(text):
            return set()
        return {character for character in suspects if self.unk_id in self.encode(character)} or suspects

    def files(self) -> dict[str, bytes]:
        return {FILE_NAME: self._model}

    def _surfaces(self, ids: Sequence[int]) -> list[str]:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        surfaces = [decoder.decode(self._bytes[token]) for token in ids]
        if surfaces:
            surfaces[-1] += decoder.decode(b"", final=True)
        for position, token in enumerate(ids):  # no space before the first word
            if self.symbols[token].startswith(WORD_START):
                surfaces[position] = surfaces[position].removeprefix(" ")
            if surfaces[position]:
                break
        return surfaces


def _encodable(text: str) -> str:
    """`text` without lone surrogates, which JSON can hold and the library cannot take."""
    return text if text.isascii() else text.encode(errors="surrogatepass").decode(errors="replace")
