"""The processes that share a run's jobs. The first one leads and owns the run's folder; the others only answer it."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, Any, Protocol

import torch
import torch.distributed as dist

from sayhear.data.corpus import Problem
from sayhear.training.distributed.messages import Message, TrainingAborted, pack, unpack

LOST = (OSError, EOFError, RuntimeError, pickle.UnpicklingError)


class Link(Protocol):
    def write(self, content: bytes) -> None: ...
    def read(self) -> bytes: ...


def send(link: Link, message: Message) -> None:
    link.write(pack(message))


def receive(link: Link) -> Message:
    return unpack(link.read())


class Pipes:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def write(self, content: bytes) -> None:
        self._outgoing.writelines((len(content).to_bytes(8), content))
        self._outgoing.flush()

    def read(self) -> bytes:
        size = int.from_bytes(self._incoming.read(8))
        if not size or len(content := self._incoming.read(size)) < size:
            raise EOFError
        return content


class Rank:
    """Another process under torchrun."""

    def __init__(self, rank: int) -> None:
        self._rank = rank

    def write(self, content: bytes) -> None:
        dist.send(torch.tensor([len(content)]), self._rank)
        dist.send(torch.frombuffer(bytearray(content), dtype=torch.uint8), self._rank)

    def read(self) -> bytes:
        dist.recv(size := torch.zeros(1, dtype=torch.long), self._rank)
        dist.recv(content := torch.empty(int(size), dtype=torch.uint8), self._rank)
        return content.numpy().tobytes()


class Child(Pipes):
    """A process that this one has started."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        super().__init__(process.stdout, process.stdin)
        self._process = process

    def has_ended(self) -> bool:
        return self._process.poll() is not None


@contextmanager
def local_helpers(module: str, count: int) -> Iterator[list[Child]]:
    """Processes that run `module` and talk through their standard input and output, so no port is opened."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with ExitStack() as stack:
        links = []
        for _ in range(count):
            # In a session of its own it is spared Ctrl-C, which is for the leader to handle.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                start_new_session=True,
            )
            stack.enter_context(suppress(BrokenPipeError))
            stack.enter_context(process)
            stack.callback(process.kill)
            links.append(Child(process))
        yield links


class Team:
    def __init__(
        self,
        helpers: Sequence[Link] = (),
        require_alike: Callable[[int, Any], None] = lambda process, identity: None,
        on_problem: Callable[[Problem], None] = lambda problem: None,
    ) -> None:
        """Each helper first reports the run's identity as it has prepared it, and later the clips that it skips."""
        self._helpers, self._require_alike, self._on_problem, self._greeted = helpers, require_alike, on_problem, 0
        self.size = 1 + len(helpers)

    def _with(self, number: int, action: Callable[[Link], Message | None]) -> Message:
        try:
            answer = action(self._helpers[number - 1]) or {}
        except LOST:
            raise TrainingAborted(
                f"process {number} has ended, perhaps for lack of memory; repeat the command to go on"
            ) from None
        for fields in answer.get("problems", ()):
            self._on_problem(Problem(**fields))
        if "error" in answer:
            raise TrainingAborted(f"process {number} failed: {answer['error']}")
        return answer

    def _greet(self, helpers: int) -> None:
        for number in range(self._greeted + 1, helpers + 1):
            self._require_alike(number, self._with(number, receive)["identity"])
            self._greeted = number

    def share(self, orders: Sequence[Message], here: Callable[[Message], Message]) -> list[Message]:
        """The answers to all orders. The first is carried out `here`."""
        self._greet(len(orders) - 1)
        for number, order in enumerate(orders[1:], 1):
            self._with(number, partial(send, message=order))
        return [here(orders[0]), *(self._with(number, receive) for number in range(1, len(orders)))]

    def dismiss(self, result: Message) -> None:
        """Tell every helper how the run has ended."""
        with suppress(TrainingAborted):
            self._greet(len(self._helpers))
            for number in range(1, self.size):
                self._with(number, partial(send, message={"result": result}))
