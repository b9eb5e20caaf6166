"""Checkpoints: the last ones, to resume from, the best ones, and those to combine. Each is one safetensors file."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Literal, get_args

import torch
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor, nn

from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.nn.weights import checksum, misfits, read_tensors, write_tensors
from sayhear.training.precision import LossScale

FORMAT_VERSION = 1

Tensors = dict[str, Tensor]
Kind = Literal["last", "best", "part", "combined"]


class Score(BaseModel):
    step: int
    figures: dict[str, float]


class State(BaseModel):
    """All that a run is besides its weights and optimizer. Randomness and data position follow from `step`."""

    step: int = 0
    audio_seconds: float = 0.0
    train_seconds: float = 0.0  # in the steps alone
    spent_seconds: float = 0.0  # of a time limit
    train_loss: float | None = None
    loss_scale: LossScale | None = None
    latest: Score | None = None
    best: list[Score] = Field(default_factory=list)  # the best first
    finished_minutes: float | None = None  # the time limit that the run has used up
    rounds: int = 0  # of averaging; the data position then follows from `visits`, one for each job so far
    visits: int = 0
    first_loss: float | None = None
    parts: list[int] = Field(default_factory=list)  # the steps whose weights are kept to be combined
    combined: Score | None = None
    unscored: bool = False  # a validation at this step has broken off
    history: list[Score] = Field(default_factory=list)  # the latest validations
    alarms: dict[str, str] = Field(default_factory=dict)
    skipped: list[tuple[int, list[str]]] = Field(default_factory=list)  # the latest such steps, with their clips


def last_checkpoints(run: Path) -> list[Path]:
    """Those that a run can go on from, the newest last."""
    return sorted(run.glob("checkpoints/last-*.safetensors"))


def _part(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def snapshot(model: nn.Module, optimizer: torch.optim.Optimizer | None = None) -> Tensors:
    """The tensors of both, by name. They are not copied."""
    tensors = {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
    for index, entry in optimizer.state_dict()["state"].items() if optimizer else ():
        tensors |= {f"optimizer.{index}.{key}": value for key, value in entry.items() if value is not None}
    return tensors


def copied(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}


def restore(tensors: Tensors, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    model.load_state_dict(_part(tensors, "model."))
    moments: dict[int, Tensors] = {}
    for name, tensor in _part(tensors, "optimizer.").items():
        index, _, key = name.partition(".")
        moments.setdefault(int(index), {})[key] = tensor.clone()
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})


class Checkpoints:
    def __init__(self, folder: Path, model: nn.Module, optimizer: torch.optim.Optimizer, keep_last: int) -> None:
        self._folder, self._model, self._optimizer, self._keep_last = folder, model, optimizer, keep_last

    def _path(self, kind: Kind, step: int) -> Path:
        return self._folder / f"{kind}-{step:08}.safetensors"

    def _all(self, kind: Kind) -> list[Path]:
        return sorted(self._folder.glob(f"{kind}-{'[0-9]' * 8}.safetensors"))

    def save(self, kind: Kind, state: State) -> None:
        """Only a last one has all that resuming needs, so only after that are the files that it outdates removed."""
        self._folder.mkdir(exist_ok=True)
        metadata = {"format_version": str(FORMAT_VERSION), "state": json.dumps(state.model_dump())}
        tensors = snapshot(self._model, self._optimizer if kind == "last" else None)
        metadata["optimizer"] = type(self._optimizer).__name__
        metadata["checksum"] = checksum(tensors, metadata["state"].encode())
        write_tensors(newest := self._path(kind, state.step), tensors, metadata)
        if kind == "last":
            kept = {self._path("best", score.step) for score in state.best}
            kept |= {self._path("part", step) for step in state.parts}
            kept |= {self._path("combined", state.combined.step)} if state.combined else set()
            kept.update([path for path in self._all("last") if path <= newest][-self._keep_last :])
            for path in {path for kind in get_args(Kind) for path in self._all(kind)} - kept:
                path.unlink()

    def _read(self, path: Path) -> tuple[dict[str, Tensor], State]:
        tensors, metadata = read_tensors(path)
        if metadata.get("format_version") != str(FORMAT_VERSION):
            raise SayhearError(f"{path}: is no checkpoint of format version {FORMAT_VERSION}; upgrade sayhear")
        if "checksum" in metadata and metadata["checksum"] != checksum(tensors, metadata.get("state", "").encode()):
            raise SayhearError(f"{path}: is damaged, as its checksum does not match; restore it from a copy")
        if (kind := metadata.get("optimizer")) not in (None, type(self._optimizer).__name__):
            raise SayhearError(f"{path}: was trained with {kind}; use that optimizer, or start from it with --init")
        if faults := misfits(_part(tensors, "model."), self._model.state_dict()):
            raise SayhearError(f"{path}: does not fit the recipe's model: {faults}; give --out a new folder")
        try:
            return tensors, State.model_validate(json.loads(metadata.get("state", "")))
        except (ValueError, ValidationError):
            raise SayhearError(f"{path}: is damaged; restore it from a copy") from None

    def weights(self, kind: Kind, step: int) -> Tensors:
        return _part(self._read(self._path(kind, step))[0], "model.")

    @staticmethod
    def _of_another_run(origin: Path) -> list[Path]:
        found = [origin] if origin.is_file() else last_checkpoints(origin)
        if not found or not found[0].match("last-*.safetensors"):
            raise SayhearError(
                f"{origin}: is neither a run with a checkpoint nor one of its last-*.safetensors, so nothing can "
                "resume from it; --init starts from a model's weights"
            )
        return found

    def resume(self, origin: Path | None = None) -> State:
        """Load the newest checkpoint that can be read, or else `origin`'s. With none, it is the state of a new run."""
        paths = self._all("last") or (self._of_another_run(origin) if origin else [])
        for path in reversed(paths):
            try:
                tensors, state = self._read(path)
            except SayhearError as error:
                if path == paths[0]:
                    raise
                console.warn(f"{error}. Going back to the checkpoint before it.")
                continue
            restore(tensors, self._model, self._optimizer)
            state.best = [score for score in state.best if self._path("best", score.step).exists()]
            state.parts = [step for step in state.parts if self._path("part", step).exists()]
            if state.combined and not self._path("combined", state.combined.step).exists():
                state.combined = None
            return state
        return State()
