"""Rows in memory are a corpus like any other."""

import gc
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from corpus.building import RATE, faults, flac_bytes, sound

import sayhear
from sayhear.base.errors import SayhearError
from sayhear.data.readers import read_corpus

PCM = sound(0.5, seed=1)[:, 0]
FLOATS = PCM / 32768


class Decoder:
    """As the `AudioDecoder` of `datasets`."""

    def get_all_samples(self):
        return SimpleNamespace(data=torch.tensor(FLOATS[None]), sample_rate=RATE)


@pytest.fixture(autouse=True)
def scratch(folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder / "tmp"))
    return folder / "tmp"


@pytest.mark.parametrize(
    "audio",
    [
        {"audio_filepath": "wavs/u1.wav", "duration": np.float32(0.5)},
        {"audio": Path("wavs/u1.wav")},
        {"audio": flac_bytes(seed=1)},
        {"audio": (PCM, RATE)},
        {"audio": (torch.tensor(FLOATS[None], requires_grad=True), np.int64(RATE))},
        {"audio": FLOATS.tolist(), "sample_rate": RATE},
        {"speech": np.stack([FLOATS, FLOATS], 1), "sampling_rate": float(RATE)},
        {"audio": {"array": FLOATS, "sampling_rate": RATE, "path": "x.mp3"}, "path": "/elsewhere/x.mp3"},
        {"audio": {"bytes": flac_bytes(seed=1), "path": None}, "features": np.zeros((80, 3000)), "when": object()},
        {"audio": {"bytes": None, "path": "wavs/u1.wav"}, "file": "/elsewhere/u1.wav"},
        {"audio": Decoder()},
    ],
    ids=range(11),
)
def test_every_form_of_audio_gives_the_same_samples(audio):
    corpus = read_corpus(iter([audio | {"text": "hello", "speaker_id": np.int64(7)}]))
    [clip] = corpus
    assert (clip.text, clip.speaker, clip.seconds, corpus.problems, corpus.warnings) == ("hello", "7", 0.5, [], [])
    np.testing.assert_array_equal(clip.load(RATE), FLOATS)


def test_a_fault_names_its_row():
    audio = [
        (PCM, RATE),
        FLOATS,
        (FLOATS, 16),
        (FLOATS * np.nan, RATE),
        (FLOATS[:0], RATE),
        (PCM.astype(np.int64), RATE),
        (np.zeros((100, 100)), RATE),
        b"no audio at all",
        "absent.wav",
        (PCM, RATE),
    ]
    report = sayhear.check([*({"audio": item, "text": "hello"} for item in audio), 5])
    kinds = "bad-line bad-line non-finite-audio empty-audio bad-line bad-line unreadable-audio missing-audio duplicate"
    assert report.usable == 1 and faults(report) == list(enumerate([*kinds.split(), "bad-line"], 2))
    assert str(report.problems[0]).startswith(f"{report.name}:2 bad-line the samples have no rate")


def test_segments_splits_and_columns_are_read_as_in_a_manifest():
    rows = [
        {"sound": (PCM, RATE), "van": start, "tot": start + 0.2, "said": part, "split": part}
        for start, part in ((0.0, "train"), (0.25, "test"))
    ]
    [clip] = read_corpus(rows, split="test", columns="start=van,end=tot,text=said")
    assert (clip.offset, clip.seconds, clip.text) == (0.25, 0.2, "test")


def test_the_name_follows_the_content_and_the_files_go_with_the_last_corpus(scratch):
    first, same, other = (read_corpus([{"audio": (PCM, rate), "text": "a"}]) for rate in (RATE, RATE, 2 * RATE))
    name = first.name
    assert name == same.name != other.name
    del first, other
    gc.collect()
    assert len(same[0].load(RATE)) == len(PCM) and len(list(scratch.iterdir())) == 1
    del same
    gc.collect()
    assert not list(scratch.iterdir())
    with pytest.raises(SayhearError, match="were given in memory; give them again"):
        read_corpus(name)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"audio": "a.wav", "text": "a"}, "is one mapping"),
        (SimpleNamespace(iloc=None, columns=None), "is a data frame"),
        (["wavs", {"audio": "a.wav"}], "mixes paths"),
        (iter(()), "no data was given"),
        (5, "is not a path"),
    ],
)
def test_what_is_neither_paths_nor_rows_is_refused(data, message):
    with pytest.raises(SayhearError, match=message):
        sayhear.check(data)


def test_rows_are_packed():
    sayhear.pack([{"audio": (sound(0.5, seed), RATE), "text": f"clip {seed}"} for seed in (0, 1)], "shards")
    corpus = read_corpus("shards")
    assert corpus.texts == ["clip 0", "clip 1"]
    np.testing.assert_array_equal(corpus[1].load(RATE), FLOATS)
