import json
import tarfile

import numpy as np
import pytest
import soundfile
from corpus.building import RATE, faults, manifest, record, row, sound, write

from sayhear.base.errors import SayhearError
from sayhear.data.readers import read_corpus
from sayhear.data.writing import pack


@pytest.fixture
def corpus(folder):
    record(folder / "other/u1.wav", seed=9, channels=2)
    record(folder / "take.v2-sub1.mp3", 1)
    record(folder / "old.aiff")
    soundfile.write(folder / "deep.wav", sound(1) / 33333, RATE, "PCM_24")
    rows = [
        row("wavs/u1.wav", "one\u2028é", 0.51, speaker="ann", lang="en"),
        row("other/u1.wav", token_labels=[1, 2]),
        row("wavs/u2.wav", duration=0.2, offset=0),
        row("wavs/u2.wav", duration=0.3, offset=0.2),
        row("take.v2-sub1.mp3", duration=None),
        row("take.v2-sub1.mp3", offset=0.25),
        row("deep.wav", offset=0.25),
        row("old.aiff"),
        row("gone.wav"),
    ]
    return read_corpus(manifest(folder / "a.jsonl", *rows))


@pytest.mark.parametrize("shards", [None, 3, 20])
def test_shards_read_back_exactly(corpus, tmp_path, shards):
    out = tmp_path / "packed"
    result = pack(corpus, out, shards=shards)
    assert (result.clips, result.shards, faults(result)) == (8, min(shards or 1, 8), [(9, "missing-audio")])
    json.dumps(result.to_json())
    last = result.shards - 1
    for data in (out, f"{out}/sharded_manifests/manifest__OP_0..{last}_CL_.json", f"{out}/audio_{{0..{last}}}.tar"):
        packed = read_corpus(data)
        assert (packed.fingerprint(), packed.problems, packed.warnings) == (corpus.fingerprint(), [], [])
        for ours, theirs in zip(corpus, packed, strict=True):
            assert (ours.speaker, ours.language) == (theirs.speaker, theirs.language)
            np.testing.assert_array_equal(ours.load_channels()[0], theirs.load_channels()[0])


def test_member_names_suit_nemo(corpus, tmp_path):
    pack(corpus, tmp_path / "packed")
    with tarfile.open(tmp_path / "packed/audio_0.tar") as tar:
        names = tar.getnames()
    assert len({name.partition(".")[0] for name in names}) == 8
    assert all(name.count(".") == 1 and "/" not in name and "-sub" not in name for name in names)


def test_pack_never_overwrites(corpus, tmp_path):
    write(tmp_path / "packed/notes.txt", "mine")
    with pytest.raises(SayhearError, match="already holds"):
        pack(corpus, tmp_path / "packed")


def test_a_later_format_is_refused(corpus, tmp_path):
    pack(corpus, tmp_path / "packed")
    write(tmp_path / "packed/sayhear.json", '{"format": "sayhear-shards", "version": 2}')
    with pytest.raises(SayhearError, match="format version 2"):
        read_corpus(tmp_path / "packed")
