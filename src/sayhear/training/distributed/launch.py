"""Joining a group of processes, and leaving it promptly and with the reason when one of them fails or falls silent."""

from __future__ import annotations

import datetime
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import torch.distributed as dist
from torch._C._distributed_c10d import FileStore, HashStore, PrefixStore, Store
from torch.distributed.rendezvous import rendezvous

from sayhear.base import console
from sayhear.base.errors import Interrupted, SayhearError
from sayhear.training.distributed.messages import TrainingAborted

_LONGEST_WAIT = datetime.timedelta(days=30)  # a process may have long to wait; one that is gone shows by its silence
_BEAT_SECONDS, _SILENCE_SECONDS, _GRACE_SECONDS = 1.0, 30.0, 15.0
_FAILURE, _RESUME = "failure", "The same command again resumes the run"
ENDED_AT_THE_START = "a process has ended as it started, perhaps for lack of memory; use fewer"
_JOIN_VARIABLE, _JOIN_SECONDS = "SAYHEAR_JOIN_SECONDS", 90
_ABSENT = f"see whether one has ended, or allow them more time in {_JOIN_VARIABLE}"
_stores: list[Store] = []  # that of the group which this process is in


def launched() -> tuple[int, int] | None:
    """This process's rank and the number of all, if torchrun started it."""
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (int(rank), int(size)) if rank.isdecimal() and size.isdecimal() and int(size) > 1 else None


def _failure() -> str | None:
    """What the first process to fail has left as its message."""
    with suppress(RuntimeError):
        if _stores and _stores[0].check([_FAILURE]):
            return _stores[0].get(_FAILURE).decode(errors="replace")
    return None


@contextmanager
def lost_contact() -> Iterator[None]:
    """Around an exchange, whose own errors, but for a GPU's, speak only of sockets."""
    try:
        yield
    except RuntimeError as error:
        lost = "another process has ended, or its machine has"
        cause = f"an exchange has failed ({str(error)[:500]})" if re.search("NCCL|CUDA", str(error)) else lost
        raise TrainingAborted(_failure() or f"{cause}. {_RESUME}") from None


def _watch(store: Store, rank: int, size: int, done: threading.Event) -> None:
    """An exchange with a machine that has vanished never returns, so this ends the process from the side."""
    watched = range(1, size) if rank == 0 else range(1)
    heard, failures = dict.fromkeys(watched, (0, time.monotonic())), list[tuple[str, float]]()

    def listen() -> None:
        with suppress(RuntimeError):  # the store is gone, which then shows as silence
            while not done.wait(_BEAT_SECONDS):
                store.add(f"beat {rank}", 1)
                for other in watched:
                    if (beats := store.add(f"beat {other}", 0)) != heard[other][0]:
                        heard[other] = beats, time.monotonic()
                if not failures and (message := _failure()):
                    failures.append((message, time.monotonic()))

    threading.Thread(target=listen, daemon=True).start()
    last = time.monotonic()
    while not done.wait(_BEAT_SECONDS):
        if (now := time.monotonic()) - last > _SILENCE_SECONDS / 2:  # this process was itself suspended
            heard.update({other: (beats, now) for other, (beats, _) in heard.items()})
        silent, last = [other for other, (_, when) in heard.items() if now - when > _SILENCE_SECONDS], now
        if silent and not failures:
            failures.append((f"process {silent[0]} has not been heard for {_SILENCE_SECONDS:.0f} s. {_RESUME}", now))
        # Until then the process may yet notice by itself, and save.
        if failures and now - failures[0][1] > _GRACE_SECONDS:
            console.say(f"error: {failures[0][0]}")
            os._exit(2)


def _seconds_to_join() -> int:
    seconds = os.environ.get(_JOIN_VARIABLE, str(_JOIN_SECONDS))
    if not re.fullmatch("[1-9][0-9]{0,6}", seconds):
        raise SayhearError(f"{_JOIN_VARIABLE} is {seconds!r:.40}; give a whole number of seconds, such as 600")
    return int(seconds)


def _join_unless(gone: Callable[[], bool], join: Callable[[], None], fault: str) -> None:
    """Joining waits for every process, even for one that has ended, so it is left to a thread that can be given up."""
    faults: list[Exception] = []

    def run() -> None:
        try:
            join()
        except Exception as error:
            faults.append(error)

    (thread := threading.Thread(target=run, daemon=True)).start()
    while thread.is_alive() and not gone():
        thread.join(0.1)
    thread.join(_BEAT_SECONDS)
    if not thread.is_alive() and not faults:
        return
    # torch names a group by a count of attempts, which must start anew for this process to meet any others.
    dist.init_process_group("gloo", store=HashStore(), rank=0, world_size=1)
    dist.destroy_process_group()
    raise SayhearError(fault) if gone() else faults[0]


@contextmanager
def process_group(meeting: tuple[str, int, int] | None = None, gone: Callable[[], bool] = bool) -> Iterator[None]:
    """torchrun's, or with a file to meet in, this process's rank and the number of all, one on this machine alone.

    For that one, `gone` tells whether another of its processes has ended.
    """
    store: Store
    patience = _seconds_to_join()
    deadline = time.monotonic() + patience
    try:
        if meeting:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
            store, rank, size = FileStore(meeting[0], meeting[2]), *meeting[1:]
        else:
            store, rank, size = next(rendezvous("env://", timeout=datetime.timedelta(seconds=patience)))
            store.set_timeout(_LONGEST_WAIT)
        # torchrun keeps its store when it starts the processes again.
        own = PrefixStore(f"sayhear {os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}", store)
        join = partial(dist.init_process_group, "gloo", store=own, rank=rank, world_size=size, timeout=_LONGEST_WAIT)
        if meeting:
            _join_unless(gone, join, ENDED_AT_THE_START)
        else:  # a process elsewhere that has ended shows only by staying away
            absent = f"not all {size} processes have joined after {patience:g} s; {_ABSENT}"
            _join_unless(lambda: time.monotonic() > deadline, join, absent)
    except (RuntimeError, ValueError) as error:
        fix = f"check torchrun's endpoint, name the network interface in GLOO_SOCKET_IFNAME, {_ABSENT}"
        raise SayhearError(f"the processes cannot reach one another ({str(error)[:200]}); {fix}") from None
    _stores.append(own)
    done = threading.Event()
    if not meeting:  # on one machine, a process that ends closes its connections
        threading.Thread(target=_watch, args=(own, rank, size, done), daemon=True).start()
    try:
        yield
    except (Exception, Interrupted) as error:
        if not _failure():
            with suppress(RuntimeError):
                own.set(
                    _FAILURE, f"process {rank} on {socket.gethostname()} failed: {str(error) or type(error).__name__}"
                )
        if isinstance(error, TrainingAborted):
            raise SayhearError(str(error)) from None
        raise
    finally:
        dist.destroy_process_group()  # which may itself wait for a machine that has vanished
        done.set()
        _stores.clear()
