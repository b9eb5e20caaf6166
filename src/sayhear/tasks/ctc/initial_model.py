"""The model that a run starts from: a new one, or that of `--init` fitted to the recipe and the data.

The vocabulary of a run, and what a trained head knows of it.
"""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import torch

from sayhear.base.arguments import PathLike
from sayhear.base.console import some_of
from sayhear.base.errors import SayhearError
from sayhear.data.corpus import Corpus
from sayhear.models.ctc import CtcConfig, CtcModel, StoredCtc
from sayhear.models.wav2vec2 import (
    PretrainedConfig,
    PretrainedModel,
    WaveformConfig,
)
from sayhear.nn.mel import MelConfig
from sayhear.nn.weights import misfits
from sayhear.tasks.ctc.folder import blank_model
from sayhear.tasks.ctc.recipe import CtcRecipe
from sayhear.tasks.ctc.search import require_searchable
from sayhear.tasks.family import RECOGNIZER
from sayhear.tasks.loading import open_any, wrong_kind
from sayhear.tasks.recipe import LoadedRecipe, differences, with_model_changes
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


Model = CtcModel | PretrainedModel

_TRAINING_ONLY = {"dither", "narrowband_prob", "narrowband_hz", "dropout", "gradient_scale", "init"}


def open_encoder(source: PathLike) -> tuple[Model, Tokenizer | None]:
    """A recogniser with its tokenizer, or a model that is only pre-trained."""
    model = open_any(source)
    if isinstance(model, PretrainedModel):
        return model, None
    if not isinstance(model, StoredCtc):
        raise wrong_kind(source, model, RECOGNIZER)
    return model


def _changed(old: CtcConfig, loaded: LoadedRecipe[CtcRecipe]) -> CtcConfig:
    """The old model with the recipe's `model_changes`."""
    kinds = f"{old.features.kind} features and a {old.encoder.kind} encoder"
    hint = "" if isinstance(old.features, WaveformConfig) else " (the preset 'finetune' suits any model)"
    return with_model_changes(old, loaded, f", which has {kinds}{hint}")


def _misfit(loaded: LoadedRecipe[CtcRecipe], faults: str) -> SayhearError:
    recipe, fix = loaded.recipe, f"add {loaded.prefix}model=null"
    if recipe.model is None:
        fix = "remove the model keys that change it"
    elif recipe.task == "ctc":
        fix = f"use the preset 'finetune', or {fix}"
    return SayhearError(
        f"{recipe.init}: does not fit the encoder of {loaded.source}: {faults}. To keep that model's own shape, {fix}"
    )


def config_after_init(old_model: Model, loaded: LoadedRecipe[CtcRecipe], notes: list[str]) -> CtcConfig:
    """The recipe's model, but with the features that the old weights were trained on.

    Only a key that changes the old model can give it another normalisation, as streaming needs.
    """
    old = old_model.config
    if isinstance(old, PretrainedConfig):
        old = CtcConfig(features=old.features, encoder=old.encoder)
    new = loaded.recipe.model or _changed(old, loaded)
    if new.features.width != old.features.width and new.encoder.required_feature_width is not None:
        raise _misfit(loaded, f"its features are {old.features.width} wide, not {new.features.width}")
    features = old.features
    if new.features.kind == features.kind:
        features = features.model_copy(update=new.features.model_dump(include=_TRAINING_ONLY))
    if loaded.recipe.model is None and isinstance(features, MelConfig) and isinstance(new.features, MelConfig):
        if (wanted := new.features.normalize) != features.normalize:
            notes.append(
                f"--init: the recipe changes its features: normalize ({features.normalize}, now {wanted}). "
                "Its weights must adapt to that, so train for longer"
            )
        features = features.model_copy(update={"normalize": wanted})
    if changed := differences(new.features.model_dump(), features.model_dump()):
        notes.append(f"--init: its features are used in place of the recipe's: {', '.join(changed)}")
    changed = differences(old.encoder.model_dump(), new.encoder.model_dump())
    harmless = old.encoder.training_settings | new.encoder.training_settings
    if changed := [change for change in changed if change.split()[0].split(".")[-1] not in harmless]:
        notes.append(f"--init: the recipe changes its encoder: {', '.join(changed[:8])}")
    return new.model_copy(update={"features": features, "blank_position": old.blank_position})


def carry_network(old: Model, new: Model, loaded: LoadedRecipe[CtcRecipe]) -> None:
    optional = tuple(f"{module}." for module in new.encoder.optional_modules)
    fresh = {name: tensor for name, tensor in new.encoder.state_dict().items() if name.startswith(optional)}
    if faults := misfits(weights := fresh | old.encoder.state_dict(), new.encoder.state_dict()):
        raise _misfit(loaded, faults)
    new.features.load_state_dict(new.features.state_dict() | old.features.state_dict())  # a mask may be new
    new.encoder.load_state_dict(weights)


def initial_model(loaded: LoadedRecipe[CtcRecipe], corpus: Corpus) -> tuple[CtcModel, Tokenizer, list[str]]:
    """A recogniser, its tokenizer, and what the user should know about them."""
    recipe = loaded.recipe
    if recipe.init is None:
        assert recipe.model is not None
        tokenizer, notes = new_tokenizer(recipe, corpus)
        require_searchable(loaded.source, recipe.model, tokenizer)
        return blank_model(recipe.model, tokenizer, loaded.source, recipe.seed), tokenizer, notes

    old, old_tokenizer = open_encoder(recipe.init)
    if old_tokenizer:
        tokenizer, notes = tokenizer_after(old_tokenizer, recipe, corpus)
    elif recipe.tokenizer.reuse in ("keep", "extend"):
        raise SayhearError(
            f"{recipe.init}: is only pre-trained, so it has no vocabulary to reuse; remove tokenizer.reuse"
        )
    else:
        # Its 50 frames a second suit characters, which are also what can be exported.
        undecided = recipe.tokenizer.kind == "auto" and not recipe.tokenizer.is_fixed
        tokenizer, notes = new_tokenizer(recipe, corpus, characters=undecided)
        tokenizer.tight_punctuation = False
    config = config_after_init(old, loaded, notes)
    if (config.blank_position or 0) > len(tokenizer.symbols):
        config = config.model_copy(update={"blank_position": None})
    if not isinstance(old, CtcModel) or config.decoding != old.config.decoding:
        require_searchable(loaded.source, config, tokenizer)
    elif config.decoding and old_tokenizer and tuple(tokenizer.symbols) != tuple(old_tokenizer.symbols):
        notes.append("--init: its beam search was for another vocabulary, so the new model does not keep it")
        config = config.model_copy(update={"decoding": None})
    model = blank_model(config, tokenizer, loaded.source, recipe.seed)
    carry_network(old, model, loaded)
    if isinstance(old, CtcModel) and old_tokenizer:
        notes += carry_head(old, old_tokenizer.symbols, model, tokenizer.symbols)
    return model, tokenizer, notes
