"""Outputs replace only sayhear's own files, appear whole or not at all, and leave no scratch behind."""

import gzip
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import soundfile

from sayhear import SayhearError
from sayhear.audio import audio_writer, write_audio
from sayhear.base import files

RATE = 16000
SOUND = np.random.default_rng(0).uniform(-0.3, 0.3, 2 * RATE).astype(np.float32)
FORMATS = ["wav", "flac", "mp3", "ogg", "opus"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


def write(path, content, force=False):
    with files.output_file(path, force) as partial:
        partial.write_bytes(content)


@pytest.mark.parametrize("extension", FORMATS)
def test_marked_audio_is_replaceable_until_it_is_changed(tmp_path, extension):
    write_audio(ours := tmp_path / f"ours.{extension}", SOUND, RATE, marked=True)
    write_audio(theirs := tmp_path / f"theirs.{extension}", SOUND, RATE)
    assert np.array_equal(soundfile.read(ours)[0], soundfile.read(theirs)[0])
    (copy := tmp_path / f"copy.{extension}").write_bytes(content := ours.read_bytes())
    files.require_replaceable(copy)
    middle = len(content) // 2
    copy.write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])
    for path in (theirs, copy):
        with pytest.raises(SayhearError, match="--force"):
            files.require_replaceable(path)
        files.require_replaceable(path, force=True)


def test_a_marked_wav_keeps_the_plain_header(tmp_path):
    write_audio(path := tmp_path / "a.wav", SOUND, RATE, marked=True)
    assert path.read_bytes()[36:40] == b"data"


def test_a_gzip_file_is_marked_in_its_name_field(tmp_path):
    with (
        files.output_file(path := tmp_path / "a.gz") as partial,
        partial.open("wb") as plain,
        gzip.GzipFile(files.BLANK_MARK, "wb", fileobj=plain) as packed,
    ):
        packed.write(b"text")
    assert gzip.decompress(path.read_bytes()) == b"text"
    files.require_replaceable(shutil.copyfile(path, tmp_path / "b.gz"))


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    def work():
        with files.output_file(path) as partial:
            partial.write_text("ours")
            path.write_text("theirs")

    path = tmp_path / "a.txt"
    with pytest.raises(SayhearError, match="--force"):
        work()
    assert [item.read_text() for item in tmp_path.iterdir()] == ["theirs"]


@posix
def test_replacing_keeps_links_and_permissions_and_refuses_what_is_no_file(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    write(link, b"new")
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (True, b"new", 0o600)
    os.mkfifo(pipe := tmp_path / "pipe")
    for path in (pipe, tmp_path, real / "below"):
        with pytest.raises(SayhearError, match=path.name):
            write(path, b"new", force=True)


@posix
@pytest.mark.parametrize("extension", FORMATS)
def test_a_failed_last_write_keeps_the_earlier_file(tmp_path, extension):
    import resource

    write_audio(path := tmp_path / f"a.{extension}", SOUND, RATE, marked=True)
    good, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    for short_by in (1, 200, len(good) // 2):
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) - short_by, limits[1]))
        try:
            with pytest.raises(SayhearError, match="cannot be written"):
                write_audio(path, SOUND, RATE, marked=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert [item.read_bytes() for item in tmp_path.iterdir()] == [good]


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    with audio_writer(path := tmp_path / "a.wav", RATE, marked=True) as slower:
        slower(SOUND[:100])
        write_audio(path, SOUND, RATE, marked=True)
        assert soundfile.info(path).frames == len(SOUND)
    assert (soundfile.info(path).frames, list(tmp_path.iterdir())) == (100, [path])


@posix
@pytest.mark.parametrize("exists", [False, True])
def test_scratch_is_cleared_once_its_process_is_dead(tmp_path, exists):
    program = (
        "import pathlib, sys; from sayhear.base import files\n"
        "with files.new_folder(pathlib.Path(sys.argv[1])) as scratch:\n"
        "    (scratch / 'half').touch(); print(flush=True); sys.stdin.read()"
    )
    out = tmp_path / "out"
    if exists:
        out.mkdir()
    (mine := tmp_path / ".out.partial").write_text("the user's")
    with subprocess.Popen([sys.executable, "-c", program, out], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        (half,) = tmp_path.rglob("half")
        files.clear_leftovers(half.parent.parent)
        assert half.exists()
        child.kill()
    with files.new_folder(out) as scratch:
        (scratch / "whole").touch()
    assert set(tmp_path.rglob("*")) == {mine, out, out / "whole"}


def test_another_hosts_scratch_is_cleared_only_after_a_week(tmp_path):
    (path := tmp_path / ".sayhear-00000000-999999999-00000000.partial").touch()
    files.clear_leftovers(tmp_path)
    assert path.exists()
    os.utime(path, (0, time.time() - 8 * 24 * 3600))
    files.clear_leftovers(tmp_path)
    assert not path.exists()


def test_an_empty_folder_is_filled_without_touching_its_parent(tmp_path):
    (out := tmp_path / "out").mkdir()
    os.utime(tmp_path, (0, 0))
    with files.new_folder(out) as scratch:
        (scratch / "a").touch()
    assert (tmp_path.stat().st_mtime, list(out.iterdir())) == (0, [out / "a"])
