"""Reading and writing tensors, and putting them into a model only if every one fits."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from sayhear.console import some_of
from sayhear.errors import SayhearError
from sayhear.files import replacing

_NAMED = 4


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    # The library streams into a private file of a random name. In a folder of a fixed name, what a crash leaves
    # of that goes with the next save.
    (scratch := path.with_name(".tensors.partial")).mkdir(exist_ok=True)
    try:
        safetensors.torch.save_file(plain, written := scratch / path.name, metadata)
        written.chmod(scratch.stat().st_mode & 0o666)
        with replacing(path) as partial:
            written.replace(partial)
    except safetensors.SafetensorError as error:
        raise OSError(None, str(error), str(path)) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors of a safetensors file, and its metadata."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, file.metadata() or {}
    except (safetensors.SafetensorError, OSError) as error:
        raise SayhearError(f"{path}: is missing or damaged ({error}); restore it from a copy") from None


def misfits(tensors: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> str:
    """How `tensors` differ from the `wanted` ones in names and shapes; empty if they fit."""
    faults = [
        f"{name} is {list(tensors[name].shape)} but should be {list(like.shape)}"
        for name, like in wanted.items()
        if name in tensors and tensors[name].shape != like.shape
    ]
    faults += [f"{name} is missing" for name in wanted if name not in tensors]
    faults += [f"{name} has no place" for name in tensors if name not in wanted]
    return some_of(faults, _NAMED)


def non_finite(tensors: Mapping[str, Tensor]) -> list[str]:
    return [name for name, tensor in tensors.items() if not tensor.isfinite().all()]


def require_finite(tensors: Mapping[str, Tensor], source: Path) -> None:
    if broken := non_finite(tensors):
        raise SayhearError(f"{source}: {broken[0]} holds NaN or infinite values; use a checkpoint from before that")
