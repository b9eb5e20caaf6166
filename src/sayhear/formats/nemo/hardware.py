"""Lightning's devices, nodes and strategy. Its batch size is that of one process, so they set the size of a step."""

from __future__ import annotations

import os
import re
from typing import Any

import torch
from pydantic import PositiveInt

from sayhear.formats.keys import Section
from sayhear.formats.nemo.resuming import Command
from sayhear.training.distributed.launch import launched

_GPU = ("gpu", "cuda")


def _read_devices(trainer: Section, key: str) -> int | list[int] | None:
    """A count, the GPUs' numbers, or None for all that there are."""
    asked: int | list[int] | str = trainer.take(key, int | list[int] | str, 1)
    if asked in (-1, "-1", "auto"):
        return None
    if isinstance(asked, str) and re.fullmatch(r" *[0-9]+ *(, *[0-9]+ *)*,? *", asked):
        return list(map(int, re.findall(r"[0-9]+", asked))) if "," in asked else int(asked)
    if isinstance(asked, str) or min(asked if isinstance(asked, list) else [asked], default=0) < 0:
        trainer.error(key, f"{asked!r:.40} names no devices; give a count, a list of GPUs, or -1 for all")
        return 1
    return asked or 0


def _splits_batches(trainer: Section, accelerator: str) -> bool:
    """Under `dp`, the devices of a machine split one batch."""
    written = trainer.take("strategy", str | dict[str, Any], "dp" if accelerator == "dp" else "auto")
    name = str(written.get("_target_") if isinstance(written, dict) else written).rpartition(".")[2].lower()
    if name.startswith(("fsdp", "deepspeed")):
        trainer.warn("strategy", "nothing is sharded: each process holds the whole model, as under ddp")
    elif name.startswith(("auto", "ddp", "single")):
        trainer.ignore("processes always share a step as under ddp, and unused weights do no harm", "strategy")
    elif name != "dp":
        trainer.error("strategy", f"'{name:.40}' is not supported; use auto or ddp")
    return name == "dp"


def _room(trainer: Section, key: str, asked: int | list[int] | None, device: str, on_cpu: bool) -> int:
    """How many processes this machine can take."""
    if on_cpu and device == "cpu":
        return len(asked) if isinstance(asked, list) else asked or 1
    if device not in ("auto", *_GPU) or not torch.cuda.is_available():
        return 1
    if isinstance(asked, list) and sorted(asked) != list(range(len(asked))):
        fix = f"choose them with CUDA_VISIBLE_DEVICES={','.join(map(str, asked))}"
        # With just as many visible, they have been chosen. Otherwise the run would take GPUs that were not given to it.
        report = trainer.error if torch.cuda.device_count() > len(asked) else trainer.warn
        report(key, f"several processes take the first GPUs; {fix}")
    return torch.cuda.device_count()


def read_hardware(trainer: Section, command: Command, saved_replicas: int | None) -> dict[str, Any]:
    """A run that goes on keeps its `saved_replicas`, so that its steps stay the same on any number of processes."""
    accelerator = trainer.take("accelerator", str, "auto")
    if accelerator not in ("auto", "cpu", *_GPU, "mps", "ddp", "dp"):
        trainer.error("accelerator", f"'{accelerator}' is not supported; use auto, cpu or gpu")
    if accelerator == "mps" or (accelerator in _GPU and not torch.cuda.is_available()):
        trainer.warn("accelerator", "there is no CUDA GPU here, so the CPU is used; --device cuda insists on one")
    key = "gpus" if trainer.given("gpus") and not trainer.given("devices") else "devices"
    if key == "devices":
        trainer.ignore("devices replaces it", "gpus")
    asked, nodes = _read_devices(trainer, key), trainer.take("num_nodes", PositiveInt, 1)
    on_cpu = accelerator == "cpu" or (asked == 0 and accelerator not in _GPU)
    device = "cpu" if on_cpu else "auto"
    if isinstance(asked, list) and len(asked) == 1 and not on_cpu and torch.cuda.is_available():
        device = f"cuda:{asked[0]}"

    if place := launched():
        room = int(os.environ.get("LOCAL_WORLD_SIZE", max(place[1] // nodes, 1)))
    else:
        room = _room(trainer, key, asked, command.device or device, on_cpu)
    count = room if asked is None else len(asked) if isinstance(asked, list) else max(asked, 1)
    splits = _splits_batches(trainer, accelerator)
    wanted = nodes * (1 if splits else count)
    replicas = command.replicas or saved_replicas or wanted
    processes = place[1] if place else min(count, room, count if splits else replicas)

    if replicas != wanted and not command.replicas:
        trainer.warn(
            key,
            f"the run began with {replicas} in all and not {wanted}, and its steps keep their size; "
            "for steps of another size, give --init this run and --out a new folder",
        )
    if place and processes != count * nodes:
        trainer.warn(key, f"torchrun has started {processes} processes, which share the batches of {replicas}")
    if not place and nodes > 1:
        trainer.warn("num_nodes", f"this machine does the work of all {nodes}; torchrun shares it among machines")
    if not place and count > room:
        who = "one process accumulates" if processes == 1 else f"{processes} processes accumulate"
        trainer.warn(key, f"there are not {count} GPUs to use here, so {who} their batches into steps of the same size")

    shares_norms = trainer.take("sync_batchnorm", bool, False)
    if processes == replicas == 1:
        trainer.ignore("one process is used", "sync_batchnorm")
    elif shares_norms and processes < replicas:
        trainer.warn("sync_batchnorm", f"batch norm sees {processes} of the {replicas} devices' batches at a time")
    trainer.ignore("no two processes ever get the same batch", "use_distributed_sampler", "replace_sampler_ddp")
    return {
        "device": device,
        "devices": 1 if place else processes,
        "replicas": replicas,
        "sync_batch_norm": True if shares_norms and processes > 1 else None,
    }
