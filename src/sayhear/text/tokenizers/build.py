"""Getting the tokenizer that a recipe asks for: from a list, from files, or from the transcripts."""

from __future__ import annotations

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from sayhear.base.errors import SayhearError, suggest
from sayhear.base.schema import Config
from sayhear.text.tokenizers import characters, learn, pieces, wordpiece
from sayhear.text.tokenizers.base import Tokenizer

_FILE_NAMES = {"characters": characters.FILE_NAME, "sentencepiece": pieces.FILE_NAME, "wordpiece": wordpiece.FILE_NAME}
_LARGEST_FILE_BYTES = 64 << 20
_AUTO_NEW_WORD_SHARE, _AUTO_MIN_COUNT = 0.02, 3
_UNWRITABLE = re.compile("[\x00\ud800-\udfff]")  # no tokenizer file can hold these, so they stay unknown


class TokenizerConfig(Config):
    kind: Literal["auto", "characters", "bpe", "unigram", "wordpiece"] = "characters"
    size: int = Field(128, ge=1, le=1_000_000)  # of a learned subword vocabulary
    min_count: int = Field(1, ge=1)  # bpe and wordpiece learn only pieces seen this often; `size` is then a cap
    symbols: tuple[str, ...] | None = None  # a fixed character list, in id order
    path: str | None = None  # a tokenizer file, or a folder that holds one
    reuse: Literal["auto", "keep", "extend", "replace"] = "auto"  # what becomes of the vocabulary of `init`

    @property
    def is_fixed(self) -> bool:
        return self.symbols is not None or self.path is not None

    @field_validator("symbols")
    @classmethod
    def _check_symbols(cls, symbols: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if symbols is None:
            return None
        symbols = tuple(unicodedata.normalize("NFC", symbol) for symbol in symbols)  # as transcripts are
        if fault := characters.fault_in(symbols):
            raise ValueError(fault)
        return symbols

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if self.symbols is not None and self.path is not None:
            raise ValueError("symbols and path both give the vocabulary; remove one")
        if self.is_fixed and self.reuse in ("keep", "extend"):
            raise ValueError(f"reuse is {self.reuse}, but symbols or path gives another vocabulary; remove one")
        if self.symbols is not None and self.kind not in ("auto", "characters"):
            raise ValueError(f"symbols is a character list, but kind is {self.kind}; set kind to characters")
        return self


def tokenizer_from_files(kind: str, files: Mapping[str, bytes]) -> Tokenizer:
    """The inverse of `Tokenizer.kind` and `Tokenizer.files`."""
    if kind not in _FILE_NAMES:
        raise SayhearError(f"'{kind}' is no kind of tokenizer; {suggest(kind, _FILE_NAMES)}")
    name = _FILE_NAMES[kind]
    if name not in files:
        raise SayhearError(f"{name} is missing; a {kind} tokenizer needs it")
    return _parse(kind, files[name], name)


def _parse(kind: str, content: bytes, origin: object) -> Tokenizer:
    try:
        if kind == "sentencepiece":
            return pieces.SentencePieceTokenizer(content)
        text = content.decode("utf-8-sig")
        if kind == "wordpiece":
            return wordpiece.WordPieceTokenizer(re.split("\r?\n", text.rstrip("\r\n")))
        symbols = json.loads(text)
        return characters.CharacterTokenizer(symbols if isinstance(symbols, list) else [])
    except SayhearError as error:
        raise SayhearError(f"{origin}: {error}") from None
    except (ValueError, RecursionError):
        raise SayhearError(f"{origin}: is damaged or no {kind} vocabulary; give an intact copy") from None


def _kind_by_content(content: bytes) -> str:
    if re.search(rb"(?m)^(\xef\xbb\xbf)?\[UNK\]\r?$", content):
        return "wordpiece"
    return "characters" if re.match(rb'(\xef\xbb\xbf)?\s*\[\s*"', content) else "sentencepiece"


def _load(path: Path, kind: str) -> Tokenizer:
    if path.is_dir():
        # A SentencePiece folder has a vocab.txt too, so only `kind` can ask for that file first.
        names = {"wordpiece": [wordpiece.FILE_NAME], "characters": list(_FILE_NAMES.values())}
        wanted = names.get("characters" if kind == "auto" else kind, [pieces.FILE_NAME])
        found = [path / name for name in wanted if (path / name).is_file()]
        if not found:
            raise SayhearError(
                f"{path}: holds no {' or '.join(wanted)}; give the tokenizer's folder or file, "
                "or no path to learn one from the transcripts"
            )
        path = found[0]
    if not path.is_file():
        raise SayhearError(f"{path}: no such tokenizer; correct the path, or give none to learn one")
    try:
        if path.stat().st_size > _LARGEST_FILE_BYTES:
            raise SayhearError(f"{path}: is over 64 MB, so it is no tokenizer; give the tokenizer's file")
        content = path.read_bytes()
    except OSError as error:
        raise SayhearError(f"{path}: cannot be read ({error.strerror}); check its permissions") from None
    return _parse("wordpiece" if path.name == wordpiece.FILE_NAME else _kind_by_content(content), content, path)


def build_tokenizer(config: TokenizerConfig, texts: Iterable[str]) -> tuple[Tokenizer, list[str]]:
    """The tokenizer and any warnings. `texts` are normalised transcripts, or a Counter of their words."""
    if config.symbols is not None:
        return characters.CharacterTokenizer(config.symbols), []
    if config.path is not None:
        return _load(Path(config.path).expanduser(), config.kind), []

    written = texts if isinstance(texts, Counter) else Counter(word for text in texts for word in text.split())
    words: Counter[str] = Counter()
    for word, count in written.items():
        for part in _UNWRITABLE.sub(" ", word).split():
            words[part] += count
    if not words:
        raise SayhearError("the transcripts hold no text to learn a vocabulary from; check the text column")

    tokenizer: Tokenizer
    if config.kind == "auto" and _words_recur(words):
        return learn.learn_bpe(words, config.size, max(config.min_count, _AUTO_MIN_COUNT)), []
    if config.kind in ("auto", "characters"):
        return characters.CharacterTokenizer(sorted(set("".join(words)) | {" "})), []
    if config.kind == "bpe":
        tokenizer = learn.learn_bpe(words, config.size, config.min_count)
    elif config.kind == "wordpiece":
        tokenizer = learn.learn_wordpiece(words, config.size, config.min_count)
    else:
        tokenizer = learn.learn_unigram(words, config.size)
    return tokenizer, _size_warnings(config, len(tokenizer.symbols))


def _words_recur(words: Counter[str]) -> bool:
    """Whether new speech will hardly hold a new word: the chance is about the share of words seen just once.

    Then whole-word pieces spare the model from learning to spell. Otherwise characters generalise better.
    """
    return sum(count == 1 for count in words.values()) < _AUTO_NEW_WORD_SHARE * words.total()


def _size_warnings(config: TokenizerConfig, size: int) -> list[str]:
    warnings = []
    capped = config.min_count > 1 and config.kind != "unigram"
    if config.min_count > 1 and not capped:
        warnings.append("tokenizer: min_count has no effect on a unigram vocabulary, which has no merges")
    if size > config.size:
        warnings.append(f"tokenizer: {config.size} tokens cannot hold the alphabet, so it has {size}")
    elif size < config.size and not capped:
        warnings.append(f"tokenizer: the transcripts give only {size} of the {config.size} tokens asked for")
    return warnings
