"""A runner's side of a contest: it works only in its turn, and reports what it did. Every tool is counted by this."""

import json
import os
import resource
import sys
import time
from types import SimpleNamespace


def _cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


class Meter:
    """Call `did` after each step. The steps that warm up are not timed, and neither is what comes before them."""

    def __init__(self) -> None:
        self.settings = SimpleNamespace(**json.loads(sys.argv[1]))
        self._reports = os.fdopen(int(sys.argv[2]), "w", buffering=1)
        self._left, self._counter = self.settings.warm_up, None
        self._audio = self._started = self._cpu = 0.0
        if not self._left:
            self._end_turn({})

    @property
    def counting(self) -> bool:
        """This turn's arithmetic is counted, and its time is not."""
        return self._counter is not None

    def did(self, audio_seconds: float, **figures: float) -> None:
        self._audio += audio_seconds
        self._left -= 1
        if not self._left:
            self._end_turn(figures)

    def _end_turn(self, figures: dict[str, float]) -> None:
        if self.settings.device == "cuda":
            import torch

            torch.cuda.synchronize()
            figures["device_bytes"] = torch.cuda.max_memory_allocated()
        figures = {"seconds": time.monotonic() - self._started, "cpu_seconds": _cpu_seconds() - self._cpu} | figures
        figures["audio_seconds"] = self._audio
        if self._counter:
            self._counter.__exit__(None, None, None)
            figures["flops"], self._counter = self._counter.get_total_flops(), None
        self._reports.write(json.dumps(figures) + "\n")
        if not (order := sys.stdin.readline().strip()):
            os._exit(0)  # from deep inside a trainer, which would otherwise save or explain
        if order == "count":
            from side_by_side.peak import flop_counter

            self._counter = flop_counter().__enter__()
        self._left, self._audio = self.settings.steps, 0.0
        self._started, self._cpu = time.monotonic(), _cpu_seconds()
