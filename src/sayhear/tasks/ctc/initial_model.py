"""The model that a run starts from: a new one, or that of `--init` fitted to the recipe and the data."""

from __future__ import annotations

from sayhear.base.errors import SayhearError
from sayhear.commands.recipes import LoadedRecipe, with_model_changes
from sayhear.data.corpus import Corpus
from sayhear.models.ctc import CtcConfig, CtcModel
from sayhear.models.wav2vec2 import (
    PretrainedConfig,
    PretrainedModel,
    QuantizerConfig,
    WaveformConfig,
    pretrainable,
)
from sayhear.nn.mel import MelConfig
from sayhear.nn.weights import misfits
from sayhear.runtime.folder import Model, blank_model
from sayhear.tasks.ctc.search import require_searchable
from sayhear.tasks.ctc.vocabulary import carry_head, new_tokenizer, tokenizer_after
from sayhear.tasks.loading import open_stored
from sayhear.tasks.recipe import Recipe, differences
from sayhear.text.tokenizers import Tokenizer

_TRAINING_ONLY = {"dither", "narrowband_prob", "narrowband_hz", "dropout", "gradient_scale", "init"}


def _changed(old: CtcConfig, loaded: LoadedRecipe[Recipe]) -> CtcConfig:
    """The old model with the recipe's `model_changes`."""
    kinds = f"{old.features.kind} features and a {old.encoder.kind} encoder"
    hint = "" if isinstance(old.features, WaveformConfig) else " (the preset 'finetune' suits any model)"
    return with_model_changes(old, loaded, f", which has {kinds}{hint}")


def _misfit(loaded: LoadedRecipe[Recipe], faults: str) -> SayhearError:
    recipe, fix = loaded.recipe, f"add {loaded.prefix}model=null"
    if recipe.model is None:
        fix = "remove the model keys that change it"
    elif recipe.task == "ctc":
        fix = f"use the preset 'finetune', or {fix}"
    return SayhearError(
        f"{recipe.init}: does not fit the encoder of {loaded.source}: {faults}. To keep that model's own shape, {fix}"
    )


def _config_after(old_model: Model, loaded: LoadedRecipe[Recipe], notes: list[str]) -> CtcConfig:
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


def _carry_network(old: Model, new: Model, loaded: LoadedRecipe[Recipe]) -> None:
    optional = tuple(f"{module}." for module in new.encoder.optional_modules)
    fresh = {name: tensor for name, tensor in new.encoder.state_dict().items() if name.startswith(optional)}
    if faults := misfits(weights := fresh | old.encoder.state_dict(), new.encoder.state_dict()):
        raise _misfit(loaded, faults)
    new.features.load_state_dict(new.features.state_dict() | old.features.state_dict())  # a mask may be new
    new.encoder.load_state_dict(weights)


def initial_model(loaded: LoadedRecipe[Recipe], corpus: Corpus) -> tuple[CtcModel, Tokenizer, list[str]]:
    """A recogniser, its tokenizer, and what the user should know about them."""
    recipe = loaded.recipe
    if recipe.init is None:
        assert recipe.model is not None
        tokenizer, notes = new_tokenizer(recipe, corpus)
        require_searchable(loaded.source, recipe.model, tokenizer)
        return blank_model(recipe.model, tokenizer, loaded.source, recipe.seed), tokenizer, notes

    old, old_tokenizer = open_stored(recipe.init)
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
    config = _config_after(old, loaded, notes)
    if (config.blank_position or 0) > len(tokenizer.symbols):
        config = config.model_copy(update={"blank_position": None})
    if not isinstance(old, CtcModel) or config.decoding != old.config.decoding:
        require_searchable(loaded.source, config, tokenizer)
    elif config.decoding and old_tokenizer and tuple(tokenizer.symbols) != tuple(old_tokenizer.symbols):
        notes.append("--init: its beam search was for another vocabulary, so the new model does not keep it")
        config = config.model_copy(update={"decoding": None})
    model = blank_model(config, tokenizer, loaded.source, recipe.seed)
    _carry_network(old, model, loaded)
    if isinstance(old, CtcModel) and old_tokenizer:
        notes += carry_head(old, old_tokenizer.symbols, model, tokenizer.symbols)
    return model, tokenizer, notes


def model_to_pretrain(loaded: LoadedRecipe[Recipe]) -> tuple[PretrainedModel, list[str]]:
    """A new model, or that of `--init` with its quantiser if it has the one asked for; and notes on it."""
    recipe, notes = loaded.recipe, list[str]()
    old = None if recipe.init is None else open_stored(recipe.init)[0]
    if old is not None:
        pretrainable(old.config.features, old.config.encoder, recipe.init)
    config = recipe.model if old is None else _config_after(old, loaded, notes)
    assert config is not None
    features, encoder = pretrainable(config.features, config.encoder, loaded.source)
    if features.gradient_scale == 0:
        notes.append("the convolutions are frozen; model.features.gradient_scale=0.1 trains them")
    trained = old.quantizer if isinstance(old, PretrainedModel) else None
    quantizer = recipe.contrastive.quantizer or (trained.config if trained else QuantizerConfig())
    features = features.model_copy(update={"learned_mask": True}) if old else features
    network = PretrainedConfig(features=features, encoder=encoder, quantizer=quantizer)
    model = blank_model(network, None, loaded.source, recipe.seed)
    if old is not None:
        _carry_network(old, model, loaded)
        if model.quantizer and trained and trained.config == quantizer:
            model.quantizer.load_state_dict(trained.state_dict())
        else:
            lost = "; its CTC head is not used" if isinstance(old, CtcModel) else ""
            notes.append(
                f"--init: has no quantiser{' of this shape' if trained else ''}, so a new one is trained{lost}"
            )
    return model, notes
