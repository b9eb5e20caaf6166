import errno
import os
import subprocess
import sys

import pytest

from sayhear import SayhearError
from sayhear.training import run_folder

fcntl = pytest.importorskip("fcntl")


@pytest.fixture(params=[None, errno.ENOSYS, errno.ENOLCK])
def flock_error(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    if request.param:
        monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(run_folder, "_LEASE_SECONDS", 2.0)
    return request.param


def test_a_folder_is_held_by_one_process_until_it_ends(tmp_path, flock_error):
    program = f"""
import fcntl, pathlib, sys
from sayhear.base import files
from sayhear.training import run_folder
def flock(*_):
    raise OSError({flock_error}, "no locks")
if {flock_error}:
    fcntl.flock = flock
run_folder._LEASE_SECONDS, run = 2.0, pathlib.Path(sys.argv[1])
with run_folder.locked(run), files.replacing(run / "checkpoints/last") as partial:
    partial.touch()
    print(flush=True)
    sys.stdin.read()
"""
    (tmp_path / "checkpoints").mkdir()
    command = [sys.executable, "-c", program, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        with pytest.raises(SayhearError, match="another process is training"), run_folder.locked(tmp_path):
            pass
        holder.kill()
    for _ in range(2):
        with run_folder.locked(tmp_path):
            assert not list((tmp_path / "checkpoints").iterdir())
