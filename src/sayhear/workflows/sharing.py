"""Sharing a run's jobs among processes: those that the first one starts on its machine, or those of torchrun."""

from __future__ import annotations

import dataclasses
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path

import torch

from sayhear import console
from sayhear.errors import SayhearError
from sayhear.nn.device import choose_device, cores, tuned_for_training
from sayhear.recipe import recipe_class
from sayhear.results import TrainResult
from sayhear.training.optimizers import build_optimizer
from sayhear.training.rounds import job_threads, run_jobs, threads_of_a_job
from sayhear.training.team import LOST, Link, Message, Pipes, Rank, launched, local_helpers, receive, send
from sayhear.workflows import run_folder
from sayhear.workflows.prepare import prepare
from sayhear.workflows.recipes import AnyRecipe, LoadedRecipe


def on_device(loaded: AnyRecipe, process: int) -> AnyRecipe:
    """Unless the recipe names one GPU, the processes of a machine take its GPUs in turn."""
    trainer = loaded.recipe.trainer
    if (device := choose_device(trainer.device)).type != "cuda" or device.index is not None:
        return loaded
    trainer = trainer.model_copy(update={"device": f"cuda:{process % torch.cuda.device_count()}"})
    return dataclasses.replace(loaded, recipe=loaded.recipe.model_copy(update={"trainer": trainer}))


def _local_processes(loaded: AnyRecipe) -> int:
    trainer = loaded.recipe.trainer
    if (averaging := trainer.averaging) is None:
        return 1
    if getattr(loaded.recipe.data, "parse_line", None):  # a function cannot be handed to another process
        if (averaging.processes or 1) > 1:
            raise SayhearError("data.parse_line works in one process only; remove trainer.averaging.processes")
        return 1
    if (device := choose_device(trainer.device)).type == "cuda":
        room = torch.cuda.device_count() if device.index is None else 1
    else:
        room = max(cores() // threads_of_a_job(averaging), 1)
    return min(averaging.processes or room, averaging.jobs_final)


@contextmanager
def helpers_of(loaded: AnyRecipe) -> Iterator[list[Link]]:
    """For the leading process. Local helpers prepare the run while it does."""
    if place := launched():
        if (averaging := loaded.recipe.trainer.averaging) and averaging.processes not in (None, place[1]):
            console.warn(f"trainer.averaging.processes has no effect, as torchrun has started {place[1]}")
        yield [Rank(rank) for rank in range(1, place[1])]
        return
    with local_helpers(__name__, _local_processes(loaded) - 1) as links:
        for process, link in enumerate(links, 1):
            recipe = on_device(loaded, process).recipe.model_dump(mode="json")
            with suppress(*LOST):  # it shows when the helper is first needed
                send(link, {"recipe": recipe, "source": loaded.source})
        yield links


def serve(loaded: AnyRecipe, leader: Link, stopped: Callable[[], object] = bool) -> Message:
    """Run the jobs that `leader` hands over, until it tells the run's result."""
    try:
        with tuned_for_training(), job_threads(loaded.recipe.trainer.averaging):
            with redirect_stderr(io.StringIO()):  # the leader says all of this too
                prepared = prepare(loaded, lambda problem: console.warn(f"skipped {problem.message}"))
            job, optimizer = prepared.job, build_optimizer(prepared.job.optimizer, prepared.job.task.model)
            answer: Message = {"identity": run_folder.identity(loaded.recipe, prepared)}
            while True:
                try:
                    send(leader, answer)
                    order = receive(leader)
                except LOST:
                    raise SayhearError("the leading process has ended; its messages say why") from None
                if "result" in order:
                    return dict(order["result"])
                answer = run_jobs(job, optimizer, order, stopped)
    except Exception as error:
        with suppress(*LOST):
            send(leader, {"error": str(error) or type(error).__name__})
        raise


def follow(loaded: AnyRecipe) -> TrainResult:
    """For every process under torchrun but the first."""
    result = serve(loaded, Rank(0))
    return TrainResult(model=Path(result.pop("model")), run=Path(result.pop("run")), **result)


def _help() -> None:
    leader, parent = Pipes(sys.stdin.buffer, os.fdopen(os.dup(1), "wb")), os.getppid()
    os.dup2(2, 1)  # nothing that is printed may get among the messages
    with suppress(Exception):  # the leader has been told, or is gone
        start = receive(leader)
        recipe = recipe_class(start["recipe"]).model_validate(start["recipe"])
        serve(LoadedRecipe(recipe, start["source"]), leader, lambda: os.getppid() != parent)
    os._exit(0)


if __name__ == "__main__":
    _help()
