"""The model folder: `model.json`, `model.safetensors` and, for a recogniser, the tokenizer's file."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, overload

import torch
from pydantic import ValidationError
from torch import nn

from sayhear.base.errors import SayhearError, error_list
from sayhear.base.files import write_bytes
from sayhear.base.schema import Config, explain
from sayhear.models.ctc import CtcConfig, CtcModel
from sayhear.models.hybrid import HybridConfig, HybridModel
from sayhear.models.wav2vec2 import PretrainedConfig, PretrainedModel
from sayhear.nn.weights import misfits, read_tensors, require_finite, write_weights
from sayhear.runtime.search_files import with_search_files, write_search_files
from sayhear.text.tokenizers import Tokenizer, tokenizer_from_files

DESCRIPTION, WEIGHTS = "model.json", "model.safetensors"
FORMAT_VERSION = 1

Model = CtcModel | PretrainedModel
Stored = tuple[Model, Tokenizer | None]  # a recogniser has a tokenizer


class TokenizerEntry(Config):
    kind: str
    files: list[str]
    tight_punctuation: bool = True


class Description(Config):
    format: Literal["sayhear-model"]
    format_version: int

    @classmethod
    def of(cls, **fields: object) -> Self:
        """In the format that this release writes."""
        return cls.model_validate({"format": "sayhear-model", "format_version": FORMAT_VERSION} | fields)


D = TypeVar("D", bound=Description)
C = TypeVar("C", bound=Config)
M = TypeVar("M", bound=nn.Module)


class _Recogniser(Description):
    task: Literal["ctc"]
    model: CtcConfig
    tokenizer: TokenizerEntry


class _Pretrained(Description):
    task: Literal["contrastive"]
    model: PretrainedConfig


class _Hybrid(Description):
    task: Literal["hybrid"] = "hybrid"
    model: HybridConfig


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON object whose `format_version` this release can read."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise SayhearError(f"{path}: is not valid JSON ({error}); restore it from a copy") from None
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise SayhearError(f"{path}: has no format_version, so sayhear did not write it; give another folder")
    if content["format_version"] > newest:
        raise SayhearError(
            f"{path}: has format version {content['format_version']}, and this sayhear reads up to {newest}; "
            "upgrade sayhear"
        )
    return content


def stored_task(folder: Path) -> object:
    return read_versioned(folder / DESCRIPTION, FORMAT_VERSION).get("task")


def read_description(folder: Path, kind: type[C], newest: int = FORMAT_VERSION) -> C:
    try:
        return kind.model_validate(read_versioned(folder / DESCRIPTION, newest))
    except ValidationError as error:
        raise error_list(folder / DESCRIPTION, [f"{k}: {v}" for k, v in explain(kind, error)]) from None


def write_folder(folder: Path, description: Description, model: nn.Module) -> None:
    """The description goes last, as it is what marks the folder as a model."""
    folder.mkdir(parents=True, exist_ok=True)
    write_weights(folder / WEIGHTS, model.state_dict())
    write_bytes(folder / DESCRIPTION, description.model_dump_json(indent=2).encode() + b"\n")


def fill_from_folder(model: nn.Module, folder: Path) -> None:
    tensors, _ = read_tensors(folder / WEIGHTS)
    if faults := misfits(tensors, model.state_dict()):
        raise SayhearError(
            f"{folder / WEIGHTS}: does not fit its folder: {faults}; use the files that were saved together"
        )
    require_finite(tensors, folder / WEIGHTS)
    model.load_state_dict(tensors)
    model.eval()


@contextmanager
def building(source: object, seed: int = 0) -> Iterator[None]:
    """Make an untrained model in here, which does not disturb the caller's random numbers."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            yield
        except ValueError as error:
            raise SayhearError(f"{source}: {error}") from None
        except (RuntimeError, MemoryError) as error:
            raise SayhearError(f"{source}: the model cannot be built ({error}); make it smaller") from None


def read_folder(folder: Path, kind: type[D], build: Callable[[D], M]) -> M:
    """The model of a folder whose description is all that is needed to build it."""
    with building(folder / DESCRIPTION):
        model = build(read_description(folder, kind))
    fill_from_folder(model, folder)
    return model


def save_model(folder: Path, model: Model, tokenizer: Tokenizer | None) -> None:
    """Write or refresh a model folder."""
    folder.mkdir(parents=True, exist_ok=True)
    description: Description
    if tokenizer is None:
        description = _Pretrained.of(task="contrastive", model=model.config)
    else:
        assert isinstance(model, CtcModel)
        config = write_search_files(folder, model.config)
        description = _Recogniser.of(task="ctc", model=config, tokenizer=write_tokenizer(folder, tokenizer))
    write_folder(folder, description, model)


def write_tokenizer(folder: Path, tokenizer: Tokenizer) -> TokenizerEntry:
    files = tokenizer.files()
    for name, content in files.items():
        write_bytes(folder / name, content)
    return TokenizerEntry(kind=tokenizer.kind, files=list(files), tight_punctuation=tokenizer.tight_punctuation)


def read_tokenizer(folder: Path, entry: TokenizerEntry) -> Tokenizer:
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.name in entry.files}
    try:
        tokenizer = tokenizer_from_files(entry.kind, files)
    except SayhearError as error:
        raise SayhearError(f"{folder}: {error}") from None
    tokenizer.tight_punctuation = entry.tight_punctuation
    return tokenizer


def load_model(folder: Path) -> Stored:
    model: Model
    if stored_task(folder) == "contrastive":
        model, tokenizer = blank_model(read_description(folder, _Pretrained).model, None, folder / DESCRIPTION), None
    else:
        description = read_description(folder, _Recogniser)
        tokenizer = read_tokenizer(folder, description.tokenizer)
        model = blank_model(with_search_files(folder, description.model), tokenizer, folder / DESCRIPTION)
    fill_from_folder(model, folder)
    return model, tokenizer


def save_hybrid(folder: Path, model: HybridModel) -> None:
    write_folder(folder, _Hybrid.of(model=model.config), model)


def load_hybrid(folder: Path) -> HybridModel:
    return read_folder(folder, _Hybrid, lambda description: HybridModel(description.model))


@overload
def blank_model(config: CtcConfig, tokenizer: Tokenizer, source: object, seed: int = 0) -> CtcModel: ...
@overload
def blank_model(config: PretrainedConfig, tokenizer: None, source: object, seed: int = 0) -> PretrainedModel: ...
@overload
def blank_model(
    config: CtcConfig | PretrainedConfig, tokenizer: Tokenizer | None, source: object, seed: int = 0
) -> Model: ...
def blank_model(
    config: CtcConfig | PretrainedConfig, tokenizer: Tokenizer | None, source: object, seed: int = 0
) -> Model:
    with building(source, seed):
        if isinstance(config, PretrainedConfig):
            return PretrainedModel(config)
        assert tokenizer is not None
        return CtcModel(config, len(tokenizer.symbols))
