"""From a transcript to the token ids that a model is trained on."""

from __future__ import annotations

from dataclasses import dataclass

from sayhear.base.errors import SayhearError
from sayhear.text.normalize import Normalizer, TextConfig
from sayhear.text.tokenizers import Tokenizer


@dataclass(frozen=True, slots=True)
class Target:
    text: str  # normalised, unknown symbols included
    ids: list[int] | None  # None: the clip is to be left out, because of `unknown`
    unknown: set[str]  # symbols outside the vocabulary, which the caller reports whatever became of them


class TargetEncoder:
    """Applies all of a `TextConfig`: normalising, the rule for unknown symbols, start and end tokens."""

    def __init__(self, config: TextConfig, tokenizer: Tokenizer, *, turkic_corpus: bool = False) -> None:
        self._config, self._tokenizer = config, tokenizer
        self.normalize = Normalizer(config, tokenizer.alphabet, turkic_corpus=turkic_corpus)
        self._start = self._mark("start_token", config.start_token, tokenizer.bos_id)
        self._end = self._mark("end_token", config.end_token, tokenizer.eos_id)
        self._unknown_id = None
        if isinstance(config.unknown, int):
            self._unknown_id = self._checked("unknown", config.unknown)
        elif config.unknown == "token":
            if tokenizer.unk_id is None:
                raise SayhearError("text.unknown: the vocabulary has no unknown token; give an id, 'delete' or 'skip'")
            self._unknown_id = tokenizer.unk_id

    def _checked(self, key: str, token: int) -> int:
        if token >= (size := len(self._tokenizer.symbols)):
            raise SayhearError(f"text.{key}: id {token} is outside the vocabulary; give 0 to {size - 1}")
        return token

    def _mark(self, key: str, setting: bool | int, own: int | None) -> list[int]:
        if isinstance(setting, bool):
            return [own] if setting and own is not None else []
        return [self._checked(key, setting)]

    def __call__(self, transcript: str, language: str = "") -> Target:
        text = spelt = self.normalize(transcript, language)
        if unknown := self._tokenizer.unknown(text):
            if self._config.unknown == "skip":
                return Target(text, None, unknown)
            if self._config.unknown == "delete":
                spelt = self._tokenizer.without_unknown(text)
                if self._config.spaces == "collapse":
                    spelt = " ".join(spelt.split())
        ids = self._tokenizer.encode(spelt, self._unknown_id)
        return Target(text, self._start + ids + self._end, unknown)
