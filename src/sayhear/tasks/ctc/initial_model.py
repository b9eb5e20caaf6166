"""The model that a run starts from: a new one, or that of `--init` fitted to the recipe and the data."""

from __future__ import annotations

from sayhear.base.arguments import PathLike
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
from sayhear.tasks.ctc.vocabulary import carry_head, new_tokenizer, tokenizer_after
from sayhear.tasks.family import RECOGNIZER
from sayhear.tasks.loading import open_any, wrong_kind
from sayhear.tasks.recipe import LoadedRecipe, differences, with_model_changes
from sayhear.text.tokenizers import Tokenizer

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
