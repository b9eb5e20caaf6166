"""The messages that the leader and its workers send one another."""

from __future__ import annotations

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor

from sayhear.base.results import TrainResult
from sayhear.data.corpus import Problem
from sayhear.training.averaging import Round
from sayhear.training.precision import LossScale
from sayhear.training.setup import StepResult
from sayhear.training.task import Position


@dataclass(frozen=True)
class LocalGroup:
    """A process's place in a group on one machine, whose members find one another through a file."""

    store_file: str
    rank: int
    size: int


@dataclass(frozen=True)
class StartWorker:
    """To a worker that the leader has started: prepare this run."""

    recipe: dict[str, Any]
    source: str
    group: LocalGroup | None = None  # None: it runs jobs of model averaging, and joins no group
    threads: int = 0  # for a member of a group
    custom_encoders: tuple[str, ...] = ()  # where to import the encoders that the leader's program has registered


@dataclass(frozen=True)
class WorkerStarted:
    """To the leader: this worker is alive and about to join the group."""


@dataclass(frozen=True)
class BeginSteps:
    """To data-parallel workers: load this model and optimizer state, and read batches from `step` on."""

    step: int
    total: int
    tensors: dict[str, Tensor]


@dataclass(frozen=True)
class TakeStep:
    """To data-parallel workers: take the next step."""

    position: Position
    lr: float
    loss_scale: LossScale | None


@dataclass(frozen=True)
class Validate:
    """To data-parallel workers: score these weights on a share of the set with this name."""

    name: str
    weights: dict[str, Tensor]


@dataclass(frozen=True)
class Stopped:
    """To data-parallel workers: a signal has stopped the run, and it is saved."""

    signal_number: int


@dataclass(frozen=True)
class WorkerReady:
    """To the leader of model averaging: this worker has prepared the run with this identity."""

    identity: dict[str, Any]
    skipped_clips: list[Problem]


@dataclass(frozen=True)
class RunJobs:
    """To a worker of model averaging: run these jobs of a round, each from `tensors`."""

    round: Round
    jobs: list[int]
    total: int
    tensors: dict[str, Tensor]
    loss_scale: LossScale | None


@dataclass(frozen=True)
class JobResult:
    number: int
    tensors: dict[str, Tensor]
    result: StepResult
    loss: float  # the mean over its steps; infinite for a job that diverged
    loss_scale: LossScale | None


@dataclass(frozen=True)
class JobsDone:
    """To the leader of model averaging: the answer to `RunJobs`."""

    jobs: list[JobResult]
    skipped_clips: list[Problem]


@dataclass(frozen=True)
class WorkerFailed:
    """To the leader, in place of `WorkerStarted` or of any answer in model averaging."""

    error: str


@dataclass(frozen=True)
class Finished:
    """To all workers: the run has ended with this result."""

    result: TrainResult


Order = StartWorker | BeginSteps | TakeStep | Validate | Stopped | RunJobs | Finished
Answer = WorkerStarted | WorkerReady | JobsDone | WorkerFailed
Message = Order | Answer

# A message may come from another machine, so only tensors, plain values and these classes are unpickled.
_FIELD_CLASSES = (JobResult, LocalGroup, LossScale, Position, Problem, Round, StepResult, TrainResult, type(Path()))
_ALLOWED_CLASSES = [*get_args(Message), *_FIELD_CLASSES]


def pack(message: Message) -> bytes:
    content = io.BytesIO()
    torch.save(message, content)
    return content.getvalue()


def unpack(content: bytes) -> Message:
    with torch.serialization.safe_globals(_ALLOWED_CLASSES):
        message: Message = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    return message
