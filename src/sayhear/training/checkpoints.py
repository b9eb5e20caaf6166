"""Checkpoints: the last ones, to resume from, and the best ones. Each is one safetensors file."""

from __future__ import annotations

import json
from pathlib import Path

import torch
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor, nn

from sayhear import console
from sayhear.errors import SayhearError
from sayhear.inference.weights import misfits, read_tensors, write_tensors
from sayhear.training.precision import LossScale

FORMAT_VERSION = 1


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


def _part(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


class Checkpoints:
    def __init__(self, folder: Path, model: nn.Module, optimizer: torch.optim.Optimizer, keep_last: int) -> None:
        self._folder, self._model, self._optimizer, self._keep_last = folder, model, optimizer, keep_last

    def _path(self, kind: str, step: int) -> Path:
        return self._folder / f"{kind}-{step:08}.safetensors"

    def _all(self, kind: str) -> list[Path]:
        return sorted(self._folder.glob(f"{kind}-{'[0-9]' * 8}.safetensors"))

    def _write(self, kind: str, state: State, extra: dict[str, Tensor]) -> None:
        self._folder.mkdir(exist_ok=True)
        tensors = {f"model.{name}": tensor for name, tensor in self._model.state_dict().items()}
        metadata = {"format_version": str(FORMAT_VERSION), "state": json.dumps(state.model_dump())}
        write_tensors(self._path(kind, state.step), tensors | extra, metadata)

    def save_best(self, state: State) -> None:
        self._write("best", state, {})

    def save_last(self, state: State) -> None:
        """Save all that resuming needs. Only then are the files that it outdates removed."""
        moments = {
            f"optimizer.{index}.{key}": value
            for index, entry in self._optimizer.state_dict()["state"].items()
            for key, value in entry.items()
            if value is not None
        }
        self._write("last", state, moments)
        kept = {self._path("best", score.step) for score in state.best}
        kept.update([path for path in self._all("last") if path <= self._path("last", state.step)][-self._keep_last :])
        for path in {*self._all("last"), *self._all("best")} - kept:
            path.unlink()

    def _read(self, path: Path) -> tuple[dict[str, Tensor], State]:
        tensors, metadata = read_tensors(path)
        if metadata.get("format_version") != str(FORMAT_VERSION):
            raise SayhearError(f"{path}: is no checkpoint of format version {FORMAT_VERSION}; upgrade sayhear")
        if faults := misfits(_part(tensors, "model."), self._model.state_dict()):
            raise SayhearError(f"{path}: does not fit the recipe's model: {faults}; give --out a new folder")
        try:
            return tensors, State.model_validate(json.loads(metadata.get("state", "")))
        except (ValueError, ValidationError):
            raise SayhearError(f"{path}: is damaged; restore it from a copy") from None

    def best_weights(self, step: int) -> dict[str, Tensor]:
        return _part(self._read(self._path("best", step))[0], "model.")

    def resume(self) -> State:
        """Load the newest checkpoint that can be read. With none, the state is that of a new run."""
        paths = self._all("last")
        for path in reversed(paths):
            try:
                tensors, state = self._read(path)
            except SayhearError as error:
                if path == paths[0]:
                    raise
                console.warn(f"{error}. Going back to the checkpoint before it.")
                continue
            self._model.load_state_dict(_part(tensors, "model."))
            moments: dict[int, dict[str, Tensor]] = {}
            for name, tensor in _part(tensors, "optimizer.").items():
                index, _, key = name.partition(".")
                moments.setdefault(int(index), {})[key] = tensor
            self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
            state.best = [score for score in state.best if self._path("best", score.step).exists()]
            return state
        return State()
