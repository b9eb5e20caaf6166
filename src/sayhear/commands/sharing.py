"""Sharing a run among processes: those that the first one starts on its machine, or those of torchrun."""

from __future__ import annotations

import dataclasses
import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from sayhear.base import console
from sayhear.base.errors import Interrupted, SayhearError
from sayhear.base.results import TrainResult
from sayhear.data.corpus import Problem
from sayhear.nn.device import choose_device, cores, tuned_for_training
from sayhear.nn.layers import BatchNorm
from sayhear.tasks.prepare import prepare
from sayhear.tasks.prepared import Prepared
from sayhear.tasks.recipe import AnyRecipe, LoadedRecipe, differences
from sayhear.tasks.registry import recipe_class
from sayhear.training import run_folder
from sayhear.training.distributed.follower import follow_orders
from sayhear.training.distributed.launch import ENDED_AT_THE_START, launched, process_group
from sayhear.training.distributed.messages import Message, TrainingAborted
from sayhear.training.distributed.peers import Group
from sayhear.training.distributed.team import LOST, Link, Pipes, Rank, local_helpers, receive, send
from sayhear.training.feed import ValidFeed
from sayhear.training.optim.optimizers import build_optimizer
from sayhear.training.rounds import run_jobs
from sayhear.training.threads import job_threads, threads_of_a_job, with_threads


def _gpus(device: torch.device) -> int:
    return torch.cuda.device_count() if device.index is None else 1


def on_device(loaded: AnyRecipe, process: int) -> AnyRecipe:
    """Unless the recipe names one GPU, the processes of a machine take its GPUs in turn."""
    trainer = loaded.recipe.trainer
    if (device := choose_device(trainer.device)).type != "cuda":
        return loaded
    if process >= (gpus := _gpus(device)) and not trainer.averaging:
        raise SayhearError(f"each process needs a GPU of its own, and {device} offers {gpus} here; start no more")
    if device.index is not None:
        return loaded
    trainer = trainer.model_copy(update={"device": f"cuda:{process % gpus}"})
    return dataclasses.replace(loaded, recipe=loaded.recipe.model_copy(update={"trainer": trainer}))


def _local_processes(loaded: AnyRecipe) -> int:
    trainer, device = loaded.recipe.trainer, choose_device(loaded.recipe.trainer.device)
    averaging, asked = trainer.averaging, trainer.devices if trainer.devices > 1 else None
    asked = (averaging and averaging.processes) or asked
    if getattr(getattr(loaded.recipe, "data", None), "parse_line", None):
        if (asked or 1) > 1:
            fix = "use torchrun, or remove trainer.devices and trainer.averaging.processes"
            raise SayhearError(f"data.parse_line cannot be handed to other processes; {fix}")
        return 1
    if averaging is None:
        return trainer.devices
    room = _gpus(device) if device.type == "cuda" else max(cores() // threads_of_a_job(averaging), 1)
    return min(asked or room, averaging.jobs_final)


def _start(loaded: AnyRecipe, process: int) -> Message:
    return {"recipe": on_device(loaded, process).recipe.model_dump(mode="json"), "source": loaded.source}


@contextmanager
def _local_group(loaded: AnyRecipe, size: int) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, local_helpers(__name__, size - 1) as links:
        meeting, threads = f"{folder}/meeting", max(torch.get_num_threads() // size, 1)
        try:
            for process, link in enumerate(links, 1):
                send(link, _start(loaded, process) | {"meeting": (meeting, process, size), "threads": threads})
            for link in links:
                receive(link)
        except LOST:
            raise SayhearError(ENDED_AT_THE_START) from None
        with with_threads(threads), process_group((meeting, 0, size), lambda: any(link.has_ended() for link in links)):
            yield


@contextmanager
def helpers_of(loaded: AnyRecipe) -> Iterator[Sequence[Link]]:
    """For the leading process: those that take jobs of averaging. Those that share steps are in a process group.

    Local helpers prepare the run while the leader does.
    """
    trainer = loaded.recipe.trainer
    if place := launched():
        if trainer.averaging and trainer.averaging.processes not in (None, place[1]):
            console.warn(f"trainer.averaging.processes has no effect, as torchrun has started {place[1]}")
        if trainer.devices not in (1, here := int(os.environ.get("LOCAL_WORLD_SIZE", trainer.devices))):
            console.warn(f"trainer.devices has no effect, as torchrun has started {here} on this machine")
        yield [Rank(rank) for rank in range(1, place[1])] if trainer.averaging else []
    elif (processes := _local_processes(loaded)) > 1 and not trainer.averaging:
        with _local_group(loaded, processes):
            yield []
    else:
        with local_helpers(__name__, processes - 1) as links:
            for process, link in enumerate(links, 1):
                with suppress(*LOST):  # it shows when the helper is first needed
                    send(link, _start(loaded, process))
            yield links


def _prepare_quietly(loaded: AnyRecipe, on_skip: Callable[[Problem], None]) -> Prepared:
    with redirect_stderr(io.StringIO()):  # the leader says all of this too
        return prepare(loaded, on_skip)


def serve(loaded: AnyRecipe, leader: Link, stopped: Callable[[], object] = bool) -> Message:
    """Run the jobs that `leader` hands over, until it tells the run's result."""
    try:
        with tuned_for_training(), job_threads(loaded.recipe.trainer.averaging):
            prepared = _prepare_quietly(loaded, (problems := list[Problem]()).append)
            job, optimizer = prepared.job, build_optimizer(prepared.job.optimizer, prepared.job.task.model)
            answer: Message = {"identity": run_folder.identity(loaded.recipe, prepared)}
            while True:
                try:
                    send(leader, answer | {"problems": list(map(dataclasses.asdict, problems))})
                    problems.clear()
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


def require_alike(identity: dict[str, Any], process: int, its_own: dict[str, Any]) -> None:
    if changed := differences(identity, its_own):
        raise TrainingAborted(f"process {process} differs in {', '.join(changed)}; give all the same recipe and data")


def peers_of(prepared: Prepared, identity: dict[str, Any]) -> Group:
    """Meet the other processes that share each step, once all have prepared the run."""
    config, model = (job := prepared.job).config, job.task.model
    splits = config.accumulate * config.replicas < dist.get_world_size()
    wanted = splits if config.sync_batch_norm is None else config.sync_batch_norm
    has_norms = any(isinstance(module, BatchNorm) for module in model.modules())
    peers = Group(next(model.parameters()).device, wanted and has_norms)
    settled: dict[str, Any] = {"shared batch norms": peers.shares_norms, "precision": job.precision.name}
    for name, feed in (("validation", job.valid), ("test", prepared.test)):
        settled[f"the {name} batches"] = feed.layout if isinstance(feed, ValidFeed) else None
    first, *others = peers.gather(identity | settled)
    for rank, other in enumerate(others, 1):
        require_alike(first, rank, other)
    return peers


def _share_steps(loaded: AnyRecipe) -> Message:
    with tuned_for_training():
        prepared = _prepare_quietly(loaded, (problems := list[Problem]()).append)
        peers = peers_of(prepared, run_folder.identity(loaded.recipe, prepared))
        peers.problems = problems
        order = follow_orders(prepared.job, prepared.job.scored | {"test": prepared.test}, peers)
    if "stopped" in order:
        raise Interrupted("Stopped.", order["stopped"])
    return dict(order["result"])


def follow(loaded: AnyRecipe) -> TrainResult:
    """For every process under torchrun but the first."""
    result = serve(loaded, Rank(0)) if loaded.recipe.trainer.averaging else _share_steps(loaded)
    return TrainResult(model=Path(result.pop("model")), run=Path(result.pop("run")), **result)


def _help() -> None:
    leader, parent = Pipes(sys.stdin.buffer, os.fdopen(os.dup(1), "wb")), os.getppid()
    os.dup2(2, 1)  # nothing that is printed may get among the messages

    def orphaned() -> bool:
        return os.getppid() != parent

    with suppress(Exception, Interrupted):  # the leader has been told, or is gone
        start = receive(leader)
        loaded = LoadedRecipe(recipe_class(start["recipe"]).model_validate(start["recipe"]), start["source"])
        if "meeting" in start:
            torch.set_num_threads(start["threads"])
            send(leader, {})
            with process_group(start["meeting"], orphaned):
                _share_steps(loaded)
        else:
            serve(loaded, leader, orphaned)
    os._exit(0)


if __name__ == "__main__":
    _help()
