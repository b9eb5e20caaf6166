"""Computing beside the event loop, with a bound on what waits, and only while a client still wants the result."""

from __future__ import annotations

import asyncio
import ctypes
import platform
import threading
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

from sayhear.serve.replies import Refusal

T = TypeVar("T")
Check = Callable[[float], None]  # raises once the work is no longer wanted; it fits a recogniser's `progress`


_HEAVY_SECONDS = 0.25  # of computing
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def _tidily(work: Callable[[Check], T], check: Check) -> T:
    """glibc keeps what heavy work has freed, for each thread apart. After light work, getting it back costs more."""
    started = time.thread_time()
    try:
        return work(check)
    finally:
        if _GLIBC and time.thread_time() - started > _HEAVY_SECONDS:
            _GLIBC.malloc_trim(0)


class _Dropped(Exception):
    pass


class Places:
    """Used from the event loop alone."""

    def __init__(self, limit: int, noun: str) -> None:
        self._limit, self._noun, self.taken = limit, noun, 0

    @contextmanager
    def take(self) -> Iterator[None]:
        if self.taken >= self._limit:
            message = f"the server is at its limit of {self._noun} ({self._limit}); try again shortly"
            raise Refusal(429, "server_busy", message)
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1


class Lane:
    """One thread, which takes its work in order.

    Each kind of work has a lane, so that it never waits for another kind. A thread for each request would do that
    too, but every thread keeps its own kernels and freed memory.
    """

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, name)

    async def run(self, work: Callable[[Check], T]) -> T:
        """If cancelled, it returns only once the work has stopped, so that what the work uses can be freed."""
        unwanted = threading.Event()

        def check(_: float) -> None:
            if unwanted.is_set():
                raise _Dropped

        future = self._thread.submit(_tidily, work, check)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            unwanted.set()
            while not (future.cancel() or future.done()):
                with suppress(Exception, asyncio.CancelledError):
                    await asyncio.wrap_future(future)
            raise

    async def steps(self, work: Generator[T]) -> AsyncGenerator[T]:
        """Each step queues anew, so that long work takes turns with short. No step may give None."""
        with closing(work):
            while (item := await self.run(lambda _: next(work, None))) is not None:
                yield item


async def race(*calls: Coroutine[Any, Any, None]) -> None:
    """Run until one ends, and cancel the rest."""
    tasks = [asyncio.create_task(call) for call in calls]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    faults = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    del task, tasks, outcomes  # an error that its own frame holds would keep the request's audio until a collection
    if faults:
        raise faults.pop(0)
