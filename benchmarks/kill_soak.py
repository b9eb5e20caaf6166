"""Kill tiny runs of every task with SIGKILL at random moments, and compare their weights with an unbroken run's.

    python benchmarks/kill_soak.py KILLS

The runs save after every step, so that many kills fall into a save. It exits 1 if any result differs.
"""

import contextlib
import json
import math
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import small_runs
import torch._dynamo  # noqa: F401  (imported once, and not by every run)

import sayhear.commands.nnet3  # noqa: F401
from sayhear import cli


def run(arguments, seconds=math.inf):
    """Whether it finished before it was killed."""
    if not (child := os.fork()):
        with Path("log").open("w") as log, contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
            try:
                status = cli.main(arguments)
            except Exception:
                traceback.print_exc()
                status = 1
        os._exit(status)
    deadline = time.monotonic() + seconds
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            return False
        time.sleep(0.001)
    if ended[1]:
        sys.exit(Path("log").read_text())
    return True


def soak(task, wanted, rng):
    def command(out):
        return small_runs.command(task, f"{task}-{out}", 12, "trainer.save_every_steps=1")

    started = time.monotonic()
    run(command("whole"))
    seconds, counts = time.monotonic() - started, dict.fromkeys(("kills", "in_a_write", "runs", "identical"), 0)
    while counts["kills"] < wanted:
        number = counts["runs"]
        arguments, folder = command(number), Path(f"{task}-{number}")
        while counts["kills"] < wanted:
            began = time.time()
            if run(arguments, rng.uniform(0.05, 0.7) * seconds):
                break
            counts["kills"] += 1
            counts["in_a_write"] += any(path.stat().st_mtime >= began for path in folder.rglob("*.partial"))
        run(arguments)
        counts["runs"] += 1
        counts["identical"] += small_runs.result(folder) == small_runs.result(f"{task}-whole")
    return counts


def main(kills):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        small_runs.write_data()
        each = math.ceil(int(kills) / len(small_runs.TASKS))
        found = {task: soak(task, each, random.Random(task)) for task in small_runs.TASKS}
    print(json.dumps(found))
    return any(counts["identical"] < counts["runs"] for counts in found.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
