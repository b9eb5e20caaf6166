"""A command whose reader has gone, as `head` does, still does its work and gives its own exit status."""

import os
import subprocess
import sys
from pathlib import Path

import small_runs
import tones


def unread(*arguments, **options):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "sayhear", *map(str, arguments)]
    with os.fdopen(writer, "wb") as pipe:
        return subprocess.run(command, stdout=pipe, stderr=pipe, timeout=300, **options).returncode


def test_training_writes_its_model(cli):
    small_runs.write_data()
    assert unread(*small_runs.command("ctc", "run", 2)) == 0
    assert Path("run/model/model.safetensors").is_file()


def test_transcribing_writes_every_file_and_counts_failures(trained, tmp_path):
    tones.write_corpus(tmp_path, clips=4)
    assert unread("transcribe", trained.model, tmp_path, "gone.wav", "--out", tmp_path / "out") == 1
    assert len(list((tmp_path / "out").rglob("*.txt"))) == 4


def test_problems_and_mistakes_keep_their_status(tmp_path):
    listing = tones.write_corpus(tmp_path, clips=4)
    min(tmp_path.rglob("*.wav")).unlink()
    assert unread("check", listing, "--list") == 1
    assert unread("check", tmp_path / "gone") == 2
    assert unread("--help") == 0


def test_an_endless_stream_stops(trained):
    program = (
        "import sys, numpy, tones\n"
        "speech = (numpy.concatenate([tones.say('cab'), numpy.zeros(16000)]) * 32767).astype('<i2').tobytes()\n"
        "while True: sys.stdout.buffer.write(speech)"
    )
    folder = Path(tones.__file__).parent
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, cwd=folder) as source:
        try:
            assert unread("transcribe", trained.model, "--stream", stdin=source.stdout) == 0
        finally:
            source.kill()
