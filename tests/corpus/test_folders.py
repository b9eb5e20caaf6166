import pytest
from corpus.building import checked, manifest, record, row, warned, write

from sayhear.base.errors import SayhearError
from sayhear.data.readers import read_corpus


def listings(folder, *names):
    for number, name in enumerate(names, 1):
        manifest(folder / name, row(str(folder / f"wavs/u{number}.wav")))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["test.jsonl"], "u1"),
        (["dev.jsonl", "train.jsonl", "test.jsonl"], "u2"),
        (["an4_test_manifest.json", "an4_train_manifest.json"], "u2"),
        (["train_small.jsonl", "train.jsonl"], "u2"),
        (["data/test/metadata.jsonl", "data/train/metadata.jsonl"], "u2"),
        (["all.jsonl", "eval.jsonl"], "u1"),
    ],
)
def test_a_folder_gives_its_training_listing(folder, names, expected):
    listings(folder, *names)
    write(folder / "config.json", '{\n  "path": "wavs", "audio": {"rate": 8000}\n}')
    write(folder / "README.txt", "Our recordings | 2020\nSee wavs.")
    corpus = read_corpus(folder)
    assert corpus.ids == [expected]
    assert warned(corpus, "left out") == (len(names) > 1)


@pytest.mark.parametrize(
    "names", [["dev.jsonl", "test.jsonl"], ["a.jsonl", "b.jsonl"], ["train_100.jsonl", "train_360.jsonl"]]
)
def test_no_choice_is_refused_with_the_candidates(folder, names):
    listings(folder, *names)
    with pytest.raises(SayhearError, match=", ".join(names)):
        read_corpus(folder)


def test_audio_without_transcripts_is_usable_with_one_warning(folder):
    (folder / "wavs/._u1.wav").write_bytes(b"resource fork")
    (folder / "wavs/loop").symlink_to(folder)
    corpus = checked(folder)
    assert (corpus.texts, corpus.problems, len(corpus.warnings)) == ([None] * 4, [], 1)
    with pytest.raises(SayhearError, match="has no transcripts"):
        corpus.require_text()
    assert not read_corpus(folder, need_text=False).warnings


def test_transcripts_beside_the_audio(folder):
    for name in ("u1.txt", "U2.TXT", "u3.lab", "u9.txt", "README.txt"):
        write(folder / "wavs" / name, f"{name[:2]}\n")
    corpus = read_corpus(folder)
    assert corpus.texts == ["u1", "U2", "u3"]
    assert [(p.file[-6:], p.kind) for p in corpus.problems] == [("u4.wav", "empty-text"), ("u9.txt", "missing-audio")]
    assert len(read_corpus(folder, need_text=False)) == 4
    assert read_corpus(folder / "wavs/u1.wav").texts == ["u1"]


def test_vctk(tmp_path):
    for speaker in ("p225", "p226"):
        write(tmp_path / f"txt/{speaker}/{speaker}_001.txt", f"I am {speaker}.\n")
        for microphone in (1, 2):
            record(tmp_path / f"wav48_silence_trimmed/{speaker}/{speaker}_001_mic{microphone}.flac")
    write(tmp_path / "speaker-info.txt", "ID  AGE\np225  23\n")
    corpus = read_corpus(tmp_path)
    assert (corpus.texts, corpus.speakers) == (["I am p225.", "I am p226."], ["p225", "p226"])
    assert not corpus.problems
    assert warned(corpus, "_mic2")


def test_librispeech_keeps_its_test_part_out(tmp_path):
    for part, speaker in (("train-clean-100", 19), ("train-other-500", 20), ("test-clean", 61)):
        record(tmp_path / f"LibriSpeech/{part}/{speaker}/7/{speaker}-7-0000.flac")
        write(tmp_path / f"LibriSpeech/{part}/{speaker}/7/{speaker}-7.trans.txt", f"{speaker}-7-0000 HELLO\n")
    corpus = read_corpus(tmp_path)
    assert (corpus.speakers, corpus.problems) == (["19", "20"], [])
    assert warned(corpus, "test-clean")
    assert read_corpus(tmp_path / "LibriSpeech/test-clean").speakers == ["61"]


def test_nothing_to_read(tmp_path):
    with pytest.raises(SayhearError, match="no listing and no audio"):
        read_corpus(tmp_path)
    write(tmp_path / "train.jsonl", "")
    with pytest.raises(SayhearError, match=r"did you mean 'train\.jsonl'"):
        read_corpus(tmp_path / "trian.jsonl")
