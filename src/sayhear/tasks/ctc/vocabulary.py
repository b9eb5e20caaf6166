"""The vocabulary of a run, and what a trained head knows of it."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import torch

from sayhear.base.console import some_of
from sayhear.data.corpus import Corpus
from sayhear.models.ctc import CtcModel
from sayhear.tasks.ctc.recipe import CtcRecipe
from sayhear.text.normalize import Normalizer, capital_of, is_in_capitals
from sayhear.text.spelling import looks_turkic
from sayhear.text.tokenizers import CharacterTokenizer, Tokenizer, build_tokenizer

_FAMILIES = {"characters": "characters", "bpe": "sentencepiece", "unigram": "sentencepiece", "wordpiece": "wordpiece"}
_WORD_MARKS = str.maketrans("▁", " ")
_ANOTHER_SCRIPT = 0.9  # of the letters written are unknown
_ACCENT_HANDICAP = 3.0  # in log-probability


def listed(symbols: Iterable[str], most: int = 40) -> str:
    return some_of(map(repr, symbols), most, " ")


def _words(corpus: Corpus, recipe: CtcRecipe, alphabet: frozenset[str] | None = None) -> Counter[str]:
    """The words to fit a vocabulary to; none if the recipe fixes it."""
    if recipe.tokenizer.is_fixed:
        return Counter()
    normalizer = Normalizer(recipe.text, alphabet, turkic_corpus=looks_turkic(corpus.texts))
    return normalizer.word_counts(corpus.texts, corpus.languages)


def new_tokenizer(recipe: CtcRecipe, corpus: Corpus, *, characters: bool = False) -> tuple[Tokenizer, list[str]]:
    """The recipe's tokenizer, or with `characters` one of that kind."""
    config = recipe.tokenizer.model_copy(update={"kind": "characters"}) if characters else recipe.tokenizer
    return build_tokenizer(config, _words(corpus, recipe))


def _extended(old: Tokenizer, recipe: CtcRecipe, corpus: Corpus) -> Tokenizer | None:
    """The old characters and, in their case, the transcripts' new ones. None if hardly a letter is shared."""
    capitals = recipe.text.case != "keep" and is_in_capitals(old.alphabet)
    # A letter that capitals would lose, as ß does in SS, becomes a symbol of its own.
    written = set("".join(filter(None, corpus.texts))) if capitals else set()
    if capitals and looks_turkic(corpus.texts):  # I stands for ı among Turkish capitals, and for i among others
        written = written - {"ı"} if "İ" in old.alphabet else written | {"ı"}
    words = _words(corpus, recipe, old.alphabet | {c for c in written if c.islower() and capital_of(c) is None})
    unknown = {symbol for word in words for symbol in old.unknown(word)}
    letters = sum(len(word) * count for word, count in words.items())
    strange = sum(sum(map(unknown.__contains__, word)) * count for word, count in words.items())
    if recipe.tokenizer.reuse == "auto" and strange > _ANOTHER_SCRIPT * letters:
        return None
    if any(" " in text for text in filter(None, corpus.texts)):
        unknown |= old.unknown(" ")
    return CharacterTokenizer([*old.symbols, *sorted({(capitals and capital_of(c)) or c for c in unknown})])


def tokenizer_after(old: Tokenizer, recipe: CtcRecipe, corpus: Corpus) -> tuple[Tokenizer, list[str]]:
    """The recipe's own vocabulary if it fixes one; else the old one, kept, extended or replaced."""
    config = recipe.tokenizer
    if config.reuse == "keep":
        return old, []
    if config.is_fixed or (config.reuse != "extend" and _FAMILIES.get(config.kind, old.kind) != old.kind):
        return new_tokenizer(recipe, corpus)
    if old.kind == "characters":
        extended = None if config.reuse == "replace" else _extended(old, recipe, corpus)
        tokenizer, notes = (extended, []) if extended else new_tokenizer(recipe, corpus, characters=True)
        tokenizer.tight_punctuation = old.tight_punctuation
        return tokenizer, notes

    words = _words(corpus, recipe, old.alphabet)
    spaced = any(" " in text for text in filter(None, corpus.texts))
    if config.reuse == "replace" or any(map(old.unknown, [*words, " " * spaced])):
        # A model that was built for word pieces may have too few frames for characters.
        pieces = config.model_copy(update={"kind": "bpe"}) if config.kind in ("auto", "characters") else config
        tokenizer, notes = build_tokenizer(pieces, words)
        notes += ["--init: word pieces cannot be extended, so they are learned anew"] * (config.reuse == "extend")
        return tokenizer, notes
    resized = config.kind != "auto" and config.size != len(old.symbols)
    return old, [f"--init: its {len(old.symbols)} word pieces are kept, in place of {config.size} new ones"] * resized


@torch.no_grad()
def carry_head(old: CtcModel, old_symbols: Sequence[str], new: CtcModel, new_symbols: Sequence[str]) -> list[str]:
    """Copy the learned row of the blank and of each symbol that both have. Returns a note on what has changed."""
    rows = {symbol.translate(_WORD_MARKS).lower(): row for row, symbol in enumerate(old_symbols)}
    rows |= {symbol: row for row, symbol in enumerate(old_symbols)}

    def row_of(symbol: str) -> int | None:
        return rows.get(symbol, rows.get(symbol.translate(_WORD_MARKS).lower()))

    sources = list(map(row_of, new_symbols))
    weight, bias = old.head.weight, old.head.bias
    for row, source in enumerate([*sources, old.blank]):
        if source is not None:
            new.head.weight[row], new.head.bias[row] = weight[source], bias[source]
            continue
        # An accented letter starts just behind its plain one. Any other new symbol starts as the average symbol,
        # which trained weights make unlikely. Both get a little noise.
        plain = row_of(unicodedata.normalize("NFD", new_symbols[row])[0]) if len(new_symbols[row]) == 1 else None
        new.head.weight[row].mul_(0.1).add_(weight[: old.blank].mean(0) if plain is None else weight[plain])
        new.head.bias[row] = bias[: old.blank].mean() if plain is None else bias[plain] - _ACCENT_HANDICAP

    if list(new_symbols) == list(old_symbols):
        return []
    added = [symbol for symbol, source in zip(new_symbols, sources, strict=True) if source is None]
    used = set(sources)
    gone = [symbol for row, symbol in enumerate(old_symbols) if row not in used]
    return [
        f"--init: {len(new_symbols) - len(added)} symbols keep what they have learned"
        + (f"; {len(added)} are new: {listed(added)}" if added else "")
        + (f"; {len(gone)} are no longer used: {listed(gone)}" if gone else "")
    ]
