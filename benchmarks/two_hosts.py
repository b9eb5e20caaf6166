"""Train on two hosts, lose one, and resume. The hosts are network namespaces, so this needs Linux and root.

    python benchmarks/two_hosts.py

A host is lost in two ways: its processes are killed, or its cable is pulled first, so that the other hears nothing.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import small_runs

HOSTS = [f"sayhear-{os.getpid()}-{number}" for number in range(2)]
STEPS = 150


def ip(line):
    return subprocess.run(["ip", *line.split()], check=True, capture_output=True, text=True).stdout


@contextlib.contextmanager
def network():
    with contextlib.ExitStack() as stack:
        for host in HOSTS:
            ip(f"netns add {host}")
            stack.callback(ip, f"netns delete {host}")
            stack.callback(switch_off, host)
        ip(f"-n {HOSTS[0]} link add cable type veth peer name cable netns {HOSTS[1]}")
        for number, host in enumerate(HOSTS, 1):
            for line in (f"address add 10.0.0.{number}/24 dev cable", "link set cable up", "link set lo up"):
                ip(f"-n {host} {line}")
        yield


def switch_off(host):
    for process in ip(f"netns pids {host}").split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(process), signal.SIGKILL)


def start(out):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=10.0.0.1"]
    own = ["-m", "sayhear", *small_runs.command("ctc", out, STEPS)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "cable", "OMP_NUM_THREADS": "1"}
    started = []
    for rank, host in enumerate(HOSTS):
        with Path(f"{rank}.log").open("w") as log:
            line = ["ip", "netns", "exec", host, *launch, f"--node-rank={rank}", *own]
            started.append(subprocess.Popen(line, env=environment, stdout=log, stderr=log))
    return started


def finish(out):
    if any(process.wait(300) for process in start(out)):
        sys.exit(Path("0.log").read_text() + Path("1.log").read_text())
    return small_runs.result(out)


def lose(lost, silently, wanted):
    processes = start(out := f"run-{lost}-{silently}")
    while not any(Path(out).glob("checkpoints/last-*")) and processes[0].poll() is None:
        time.sleep(0.02)
    if silently:
        ip(f"-n {HOSTS[lost]} link set cable down")
    switch_off(HOSTS[lost])
    started = time.monotonic()
    processes[1 - lost].wait(300)
    seconds, said = time.monotonic() - started, Path(f"{1 - lost}.log").read_text().splitlines()
    ip(f"-n {HOSTS[lost]} link set cable up")
    errors = [line for line in said if line.startswith("error: ")]
    return {
        "lost": lost,
        "silently": silently,
        "seconds": round(seconds),
        "said": errors,
        "same": finish(out) == wanted,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), network():
        small_runs.write_data()
        whole = finish("whole")
        for case in ((1, False), (1, True), (0, True)):
            print(json.dumps(lose(*case, whole)), flush=True)
