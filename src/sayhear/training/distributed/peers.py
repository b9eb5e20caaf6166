"""The processes that share each step. All of them make the same calls in the same order."""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from sayhear.data.corpus import Problem
from sayhear.nn.layers import BatchNorm
from sayhear.training.distributed.launch import lost_contact
from sayhear.training.distributed.messages import Message, pack, unpack

_VALUES_IN_A_BUCKET = 2**24


class Peers:
    """For a process that is alone."""

    rank, size, shares_norms = 0, 1, False
    stop_signal = 0  # that any of the processes has received

    def tell(self, order: Message) -> None:
        """From the first process to the others."""

    def add_up(self, values: Sequence[float]) -> list[float]:
        return list(values)

    def gather(self, value: Any) -> list[Any]:
        """Each process's plain value, in the order of their ranks."""
        return [value]

    def add_gradients(self, weights: Sequence[Tensor]) -> None:
        return

    @contextmanager
    def norms_shared(self, model: nn.Module, counted: bool) -> Iterator[None]:
        """For one pass forward. A batch that is not `counted` only keeps the other processes company."""
        yield


ALONE = Peers()


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, peers: Group) -> Tensor:
        ctx.peers = peers
        return peers.summed(x.clone())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.peers.summed(gradient.contiguous().clone()), None


class Group(Peers):
    """Orders and counts go through gloo. So do gradients, unless they lie on GPUs and NCCL is there."""

    def __init__(self, device: torch.device, shares_norms: bool) -> None:
        self.rank, self.size, self.shares_norms = dist.get_rank(), dist.get_world_size(), shares_norms
        self.signals: list[int] = []
        # Clips that this process has skipped travel with the next gathering, and the first process is told of each.
        self.problems: list[Problem] = []
        self.on_problem: Callable[[Problem], None] = lambda problem: None
        self._on_devices = None
        if device.type == "cuda" and dist.is_nccl_available():
            torch.cuda.set_device(device)
            with lost_contact():
                self._on_devices = dist.new_group(backend="nccl")

    def summed(self, tensor: Tensor) -> Tensor:
        with lost_contact():
            dist.all_reduce(tensor, group=self._on_devices if tensor.is_cuda else None)
        return tensor

    def tell(self, order: Message) -> None:
        content = torch.frombuffer(bytearray(pack(order)), dtype=torch.uint8)
        with lost_contact():
            dist.broadcast(torch.tensor([len(content)]), 0)
            dist.broadcast(content, 0)

    def listen(self) -> Message:
        with lost_contact():
            dist.broadcast(size := torch.zeros(1, dtype=torch.long), 0)
            dist.broadcast(content := torch.empty(int(size), dtype=torch.uint8), 0)
        return unpack(content.numpy().tobytes())

    def add_up(self, values: Sequence[float]) -> list[float]:
        signal = self.signals[0] if self.signals else 0
        *sums, numbers, stopping = self.summed(
            torch.tensor([*values, signal, bool(signal)], dtype=torch.float64)
        ).tolist()
        self.stop_signal = round(numbers / stopping) if stopping else 0
        return sums

    def gather(self, value: Any) -> list[Any]:
        content = json.dumps([value, list(map(dataclasses.asdict, self.problems))]).encode()
        self.problems.clear()
        with lost_contact():
            dist.all_reduce(size := torch.tensor([len(content)]), dist.ReduceOp.MAX)
            own = torch.frombuffer(bytearray(content.ljust(int(size))), dtype=torch.uint8)
            dist.all_gather(found := [torch.empty_like(own) for _ in range(self.size)], own)
        values, problems = zip(*(json.loads(one.numpy().tobytes()) for one in found), strict=True)
        for fields in itertools.chain(*problems):
            self.on_problem(Problem(**fields))
        return list(values)

    def add_gradients(self, weights: Sequence[Tensor]) -> None:
        """A weight that no process has used, as a frozen or dropped layer's, is not sent and keeps no gradient."""
        users = self.add_up([weight.grad is not None for weight in weights])
        used, bucket, values = [weight for weight, count in zip(weights, users, strict=True) if count], [], 0
        for number, weight in enumerate(used, 1):
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            bucket.append(weight.grad)
            if (values := values + weight.numel()) >= _VALUES_IN_A_BUCKET or number == len(used):
                sums = self.summed(torch.cat([own.flatten() for own in bucket])).split([own.numel() for own in bucket])
                torch._foreach_copy_(bucket, [flat.view(own.shape) for flat, own in zip(sums, bucket, strict=True)])
                bucket, values = [], 0

    @contextmanager
    def norms_shared(self, model: nn.Module, counted: bool) -> Iterator[None]:
        norms = [module for module in model.modules() if isinstance(module, BatchNorm)] if self.shares_norms else []
        for norm in norms:
            norm.add_up = lambda own: _Sum.apply(own * counted, self)  # type: ignore[no-untyped-call]
        try:
            yield
        finally:
            for norm in norms:
                norm.add_up = None
