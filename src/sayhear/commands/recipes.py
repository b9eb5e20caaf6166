"""From a preset's name or a config file, with the command's options and overrides, to a recipe."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from sayhear.base import yaml_config
from sayhear.base.arguments import ColumnRoles, Data, Overrides, PathLike, paths_of
from sayhear.base.errors import SayhearError, error_list, suggest
from sayhear.base.schema import Config, explain
from sayhear.base.yaml_config import Tree
from sayhear.data.config import DataConfig
from sayhear.data.readers.archives import is_tar
from sayhear.formats.coqui import config as coqui
from sayhear.formats.coqui.checkpoint import is_coqui_config
from sayhear.formats.coqui.model import looks_like_json, parse_json
from sayhear.formats.keys import Findings
from sayhear.formats.nemo.config import is_nemo_config, read_config
from sayhear.formats.nemo.exp_manager import Command
from sayhear.runtime.folder import read_versioned
from sayhear.tasks.recipe import HybridRecipe, Recipe, VoiceRecipe, recipe_class
from sayhear.training.checkpoints import last_checkpoints
from sayhear.training.config import LENGTH_KEYS
from sayhear.training.run_folder import FORMAT_VERSION, MARKER

R = TypeVar("R", bound=Recipe | VoiceRecipe | HybridRecipe, covariant=True)
C = TypeVar("C", bound=Config)

_TARS_KEY = "model.train_ds.tarred_audio_filepaths"
_PRESETS = Path(__file__).parents[1] / "presets"


@dataclass(frozen=True)
class Options:
    """What a command sets, whatever the recipe says."""

    data: Data | None = None
    valid: Data | None = None
    init: PathLike | None = None
    out: PathLike | None = None
    steps: int | None = None
    minutes: float | None = None
    save_every: int | None = None
    seed: int | None = None
    device: str | None = None
    split: str | None = None
    columns: ColumnRoles | None = None
    encoding: str | None = None

    def mistakes(self) -> list[str]:
        positive = {"--steps": self.steps, "--minutes": self.minutes, "--save-every": self.save_every}
        found = [f"{flag} is {n}; give a number above 0" for flag, n in positive.items() if n is not None and not n > 0]
        if self.steps is not None and self.minutes is not None:
            found.append("--steps and --minutes both set the length of the run; give one")
        return found

    def given(self) -> set[str]:
        """What a foreign config need not say, as the command does."""
        paths = {key for key in ("data", "valid", "init", "out") if getattr(self, key) is not None}
        return paths | ({"length"} if self.steps or self.minutes else set())

    def changes(self, tars: Any) -> Tree:
        trainer: Tree = {"save_every_steps": self.save_every, "device": self.device}
        trainer = {key: value for key, value in trainer.items() if value is not None}
        if self.steps or self.minutes:
            trainer |= {"steps": self.steps, "minutes": self.minutes, "epochs": None}
        changes: Tree = {"trainer": trainer}
        # Training corpora are read as one, which finds a clip that two of them share. The others are scored apart.
        if self.data is not None:
            paths = paths_of(self.data)
            changes["data"] = {"sources": [{"path": paths[0] if len(paths) == 1 else paths, "tars": tars}]}
        if self.valid is not None:
            changes["valid"] = {"sources": paths_of(self.valid)}
        changes |= {key: os.fspath(path) for key, path in (("init", self.init), ("out", self.out)) if path is not None}
        return changes | ({} if self.seed is None else {"seed": self.seed})


@dataclass(frozen=True)
class LoadedRecipe(Generic[R]):
    recipe: R
    source: str
    warnings: list[str] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)  # a foreign key -> why it has no effect
    prefix: str = ""  # what an override needs before one of the recipe's own keys
    reword: Callable[[str], str] = str  # puts a message about the recipe's keys into the user's own terms


AnyRecipe = LoadedRecipe[Recipe | VoiceRecipe | HybridRecipe]
LoadedForClips = LoadedRecipe[Recipe | VoiceRecipe]


def with_model_changes(old: C, loaded: LoadedForClips, about_old: str = "") -> C:
    """The settings of the `--init` model with the recipe's `model_changes`. An error adds `about_old` to its name."""
    try:
        return old.model_validate(yaml_config.merged(old.model_dump(), loaded.recipe.model_changes))
    except ValidationError as error:
        mistakes = [f"{loaded.prefix}model{'.' * bool(key)}{key}: {why}" for key, why in explain(type(old), error)]
        raise error_list(f"{loaded.source}, for {loaded.recipe.init}{about_old}", mistakes) from None


def preset_names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.yaml"))


def _find(recipe: PathLike) -> Path:
    path = Path(recipe)
    if path.is_file() or (path.exists() and not path.is_dir()):
        return path
    if str(recipe) in preset_names():
        return _PRESETS / f"{recipe}.yaml"
    if path.is_dir():
        raise SayhearError(f"{recipe}: is a folder; give a preset's name or a YAML file, and the corpus as --data")
    raise SayhearError(f"{recipe}: is neither a file nor a preset; {suggest(recipe, preset_names())}")


def _rivals_cleared(base: Tree, changes: Tree) -> Tree:
    """`base` without the values that `changes` replace under another name, such as `steps` for `epochs`."""
    groups = [("trainer", LENGTH_KEYS), ("data", ("batch_seconds", "batch_size"))]
    groups += [("chunks", ("batch_labels", "batch_chunks")), ("network", ("xconfig", "configs"))]
    groups += [("schedule", (f"{phase}_steps", f"{phase}_share")) for phase in ("warmup", "hold", "tail")]
    groups += [("head_only", ("steps", "share"))]
    for section, names in groups:
        old, new = base.get(section), changes.get(section)
        if isinstance(old, dict) and isinstance(new, dict) and any(new.get(name) is not None for name in names):
            base = yaml_config.merged(base, {section: dict.fromkeys(names)})
    if base.get("fit_speaking_rate") and _sets_frame_rate(changes):
        base = base | {"fit_speaking_rate": False}
    return base


def _sets_frame_rate(changes: Tree) -> bool:
    """Whether `changes` decide what `fit_speaking_rate` would."""
    match changes:
        case {"model": {"features": {"hop_samples": _}} | {"encoder": {"stride": _}}} | {
            "data": {"trim_silence": False}
        }:
            return True
    return False


def _laid_over(base: Tree, changes: Tree) -> Tree:
    return yaml_config.merged(_rivals_cleared(base, changes), changes)


def _over_base(tree: Tree, mistakes: list[str]) -> Tree:
    """A recipe that names a preset as its `base` gives only what it changes."""
    if (name := tree.pop("base", None)) is None:
        return tree
    if name not in preset_names():
        mistakes.append(f"base: '{name}' is no preset; {suggest(name, preset_names())}")
        return tree
    return _laid_over(_over_base(yaml_config.read(_PRESETS / f"{name}.yaml"), mistakes), tree)


def _with_model_changes(tree: Tree) -> Tree:
    """A `model` that does not name its kind of encoder only changes the model of `init`."""
    model, changes = tree.get("model"), tree.get("model_changes") or {}
    if not isinstance(model, dict) or not isinstance(changes, dict):
        return tree
    whole = isinstance(encoder := model.get("encoder"), dict) and "kind" in encoder
    if whole or not (tree.get("init") or changes):
        return tree
    return tree | {"model": None, "model_changes": yaml_config.merged(changes, model)}


def _placeholders(value: Any, key: str = "") -> list[str]:
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [found for name, item in items for found in _placeholders(item, f"{key}.{name}".lstrip("."))]
    return [key] if isinstance(value, str) and value == yaml_config.MISSING else []


def _read(path: Path, source: str) -> tuple[str, Tree]:
    with path.open("rb") as file:
        head = file.read(512) if path.is_file() else b""
    if is_tar(head):
        raise SayhearError(f"{source}: is an archive, not a recipe; to fine-tune it, use `train finetune --init`")
    if re.search(rb'"audio_filepath"\s*:', head):
        raise SayhearError(f"{source}: is a corpus, not a recipe; use `train asr-small --data`")
    text = yaml_config.read_text(path)
    if looks_like_json(text) and re.search(r'"model"\s*:\s*"', text):
        return text, parse_json(text, source)
    return text, yaml_config.parse(text, source)


def _saved_replicas(run: Path) -> int | None:
    """The `trainer.replicas` of a run that has a checkpoint."""
    if not last_checkpoints(run):
        return None
    stored = read_versioned(marker, FORMAT_VERSION) if (marker := run / MARKER).is_file() else {}
    return _count(stored.get("identity", {}).get("trainer"), "replicas") or 1


def _count(section: Any, key: str) -> int | None:
    value = section.get(key) if isinstance(section, dict) else None
    return value if type(value) is int and value > 0 else None


def _command(own: Any, options: Options) -> Command:
    """The options, or else the recipe's `own` keys, that NeMo's keys give way to. Those are judged later."""
    own = own if isinstance(own, dict) else {}
    trainer = own["trainer"] if isinstance(own.get("trainer"), dict) else {}
    out = own.get("out") if options.out is None else os.fspath(options.out)
    out, device = (
        value if isinstance(value, str) else None for value in (out, options.device or trainer.get("device"))
    )
    return Command(out, device, _count(trainer, "replicas"), _saved_replicas)


def _from_nemo(tree: Tree, text: str, name: str, options: Options, overridden: list[str], findings: Findings) -> Tree:
    recipe = read_config(tree, text, name, options.given(), _command(tree.get("sayhear"), options), findings)
    # Tars in the file belong to its own manifest, but tars on the command line go with --data.
    if options.data is not None and _TARS_KEY in overridden and _TARS_KEY in findings.ignored:
        for key in (_TARS_KEY, "model.train_ds.is_tarred"):
            findings.ignored.pop(key, None)
        recipe["tars"] = tree["model"]["train_ds"]["tarred_audio_filepaths"]
    return recipe


def _with_reading(recipe: Recipe | VoiceRecipe | HybridRecipe, options: Options) -> Recipe | VoiceRecipe | HybridRecipe:
    """`--columns` and `--encoding` apply to the training data and to `--valid`, and `--split` to the former."""
    columns = dict(options.columns) if isinstance(options.columns, Mapping) else options.columns
    shared = {"columns": columns, "encoding": options.encoding}
    if options.split is None and columns is None and options.encoding is None:
        return recipe
    if isinstance(recipe, HybridRecipe):
        raise SayhearError("--split, --columns and --encoding do not apply to a hybrid's Kaldi folders; remove them")

    def changed(config: DataConfig, changes: Tree) -> DataConfig:
        given = {key: value for key, value in changes.items() if value is not None}
        sources = tuple(source.model_copy(update=given) for source in config.sources)
        return config.model_copy(update={"sources": sources})

    data = changed(recipe.data, shared | {"split": options.split})
    valid = recipe.valid if options.valid is None else changed(recipe.valid, shared)
    return recipe.model_copy(update={"data": data, "valid": valid})


def load_recipe(recipe: PathLike, options: Options, overrides: Overrides = ()) -> AnyRecipe:
    """Every mistake in the config, the options and the overrides is raised at once."""
    path, source = _find(recipe), os.fspath(recipe)
    overrides = [overrides] if isinstance(overrides, str) else overrides
    text, tree = _read(path, source)
    findings = Findings(errors=options.mistakes())
    if findings.errors:
        options = dataclasses.replace(options, steps=1, minutes=None, save_every=None)  # to find the rest too
    # A voice has a `model.decoder`, as NeMo's models do.
    own_recipe = tree.get("task") in ("tts", "hybrid") or "base" in tree
    from_coqui = is_coqui_config(tree) and not own_recipe
    if foreign := from_coqui or (is_nemo_config(tree) and not own_recipe):
        if tree.get("hydra"):
            tree["hydra"] = "its own settings"  # which use resolvers of its own
    else:
        yaml_config.apply_overrides(changes := Tree(), overrides)
        tree = _rivals_cleared(_over_base(tree, findings.errors), changes)
        if options.init is not None and tree.get("task") in ("contrastive", "tts") and path.parent == _PRESETS:
            tree["model"] = None  # a preset's shape is only for starting from nothing
    findings.errors += yaml_config.apply_overrides(tree, overrides)
    if not from_coqui:  # which has no references
        tree, mistakes = yaml_config.resolve(tree, source)
        findings.errors += mistakes

    prefix, tars, own_sections = "", None, None
    if foreign:
        overridden = [override.lstrip("+~").partition("=")[0] for override in overrides]
        own = tree["sayhear"] if isinstance(tree.get("sayhear"), dict) else {}
        if from_coqui:
            tree = coqui.read_config(tree, path, options.given(), overridden, findings)
        else:
            tree = _from_nemo(tree, text, path.stem, options, overridden, findings)
        tree = _laid_over(tree, own)
        findings.warnings += [
            f"{key}: has no effect, as {why}" for key, why in findings.ignored.items() if key in overridden
        ]
        prefix, tars = "sayhear.", tree.pop("tars", None)
        if findings.errors:  # the sections that failed are absent, so only the user's own keys can be judged
            own_sections = set(own)

    tree = _with_model_changes(yaml_config.merged({"name": path.stem} | tree, options.changes(tars)))
    missing = _placeholders(tree)
    findings.errors += [f"{prefix}{key}: a value is required; add {prefix}{key}=VALUE" for key in missing]
    kind = recipe_class(tree)
    try:
        parsed = kind.model_validate(tree)
    except ValidationError as error:
        findings.errors += [
            f"{prefix}{key}: {why}" if key else why
            for key, why in explain(kind, error)
            if key not in missing and (own_sections is None or key.partition(".")[0] in own_sections)
        ]
    if kind is not HybridRecipe and tree.get("model") is None and not tree.get("init") and own_sections is None:
        findings.errors.append("model: is not given, so it must come from a trained one; add --init MODEL")
    if findings.errors:
        raise error_list(source, findings.errors)
    return LoadedRecipe(
        _with_reading(parsed, options), source, findings.warnings, findings.ignored, prefix and f"+{prefix}"
    )
