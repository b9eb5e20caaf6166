"""The model folder: `model.json`, `model.safetensors` and, for a recogniser, the tokenizer's files."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, Literal, Protocol, Self, TypeVar

import torch
from pydantic import ValidationError
from torch import nn

from sayhear.base.errors import SayhearError, error_list
from sayhear.base.files import write_bytes
from sayhear.base.schema import Config, explain, read_versioned
from sayhear.nn.weights import misfits, read_tensors, require_finite, write_weights
from sayhear.text.tokenizers import Tokenizer, tokenizer_from_files

DESCRIPTION, WEIGHTS = "model.json", "model.safetensors"
FORMAT_VERSION = 1

C = TypeVar("C", bound=Config)
M = TypeVar("M", bound=nn.Module)


class StoredModel(Protocol):
    """A model with its weights, and all else that its folder holds."""

    @property
    def task(self) -> str:
        """The name of its family in `tasks/registry.py`."""


class TokenizerEntry(Config):
    kind: str
    files: list[str]
    tight_punctuation: bool = True


class Description(Config):
    """The content of `model.json`. A family's subclass adds `task`, and what it needs to build the model."""

    format: Literal["sayhear-model"]
    format_version: int

    @classmethod
    def of(cls, **fields: object) -> Self:
        """A description in the format that this release writes."""
        return cls.model_validate({"format": "sayhear-model", "format_version": FORMAT_VERSION} | fields)


class _NetworkDescription(Description, Generic[C]):
    task: str
    model: C


def stored_task(folder: Path) -> object:
    return read_versioned(folder / DESCRIPTION, FORMAT_VERSION).get("task")


def read_description(folder: Path, kind: type[C], newest: int = FORMAT_VERSION) -> C:
    try:
        return kind.model_validate(read_versioned(folder / DESCRIPTION, newest))
    except ValidationError as error:
        raise error_list(folder / DESCRIPTION, [f"{k}: {v}" for k, v in explain(kind, error)]) from None


def write_folder(folder: Path, description: Description, model: nn.Module) -> None:
    """The description is written last, because it marks the folder as a model."""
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
    """Build an untrained model in this block, without disturbing the caller's random numbers."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            yield
        except ValueError as error:
            raise SayhearError(f"{source}: {error}") from None
        except (RuntimeError, MemoryError) as error:
            raise SayhearError(f"{source}: the model cannot be built ({error}); make it smaller") from None


def read_network(folder: Path, config_class: type[C], build: Callable[[C], M]) -> M:
    """Read the folder of a model that needs nothing but its config to be built."""
    description = read_description(folder, _NetworkDescription[config_class])  # type: ignore[valid-type]
    with building(folder / DESCRIPTION):
        model = build(description.model)
    fill_from_folder(model, folder)
    return model


def write_network(folder: Path, model: nn.Module) -> None:
    """Write or refresh the folder that `read_network` reads. The model has a `task` and a `config`."""
    description = _NetworkDescription[type(model.config)].of(task=model.task, model=model.config)  # type: ignore[misc]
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
