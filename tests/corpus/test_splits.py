import json

import pytest
from corpus.building import manifest, record, row, write

import sayhear
from sayhear.base.errors import SayhearError
from sayhear.commands.recipes import Options, load_recipe
from sayhear.data.config import DataConfig
from sayhear.data.dataset import open_dataset
from sayhear.data.readers import read_corpus


def files(root, names):
    for name in names:
        manifest(root / f"{name}.jsonl", row(str(record(root / f"wavs/{name}.wav")), name))


def listed_folders(root, names):
    for name in names:
        record(root / f"data/{name}/a.wav")
        write(root / f"data/{name}/metadata.csv", f"file_name,text\na.wav,{name}\n")


def bare_folders(root, names):
    for name in names:
        write(record(root / f"{name}/ann/a.wav").with_suffix(".txt"), name)


def column(root, names):
    rows = "".join(f"{record(root / f'wavs/{n}.wav')},{name},{name}\n" for n, name in enumerate(names))
    write(root / "clips.csv", f"path,text,subset\n{rows}")


def key(root, names):
    rows = [row(str(record(root / f"wavs/{n}.wav")), name, split=name) for n, name in enumerate(names)]
    manifest(root / "clips.jsonl", *rows)


every_layout = pytest.mark.parametrize("layout", [files, listed_folders, bare_folders, column, key])


@pytest.fixture
def root(tmp_path):
    return tmp_path / "corpus"


@every_layout
def test_each_use_gets_its_own_split(root, layout):
    layout(root, ["test", "train", "validation"])
    for use, text in (("train", "train"), ("dev", "validation"), ("test", "test")):
        corpus = read_corpus(root, default_split=use)
        assert (corpus.texts, corpus.origins[0].split, set(corpus.splits)) == ([text], use, {"train", "dev", "test"})
    assert read_corpus(root).texts == read_corpus(root, split="train", default_split="test").texts == ["train"]
    assert len(read_corpus(root, split="all")) == 3


@every_layout
def test_the_training_split_is_never_scored_unasked(root, layout):
    layout(root, ["train"])
    with pytest.raises(SayhearError, match=r"no test split.*--split train"):
        read_corpus(root, default_split="test")


@every_layout
def test_the_test_split_is_never_trained_on_unasked(root, layout):
    layout(root, ["test"])
    with pytest.raises(SayhearError, match="no train split"):
        open_dataset(DataConfig(sources=str(root)))
    assert len(open_dataset(DataConfig(sources={"path": str(root), "split": "test"}))) == len(read_corpus(root)) == 1


@every_layout
def test_a_split_of_another_name(root, layout):
    layout(root, ["train", "test-clean", "test-other"] if layout is not column else ["train", "test"])
    name = "test-other" if layout is not column else "test"
    assert read_corpus(root, split=name).texts == [name]
    with pytest.raises(SayhearError, match="no holdout split"):
        read_corpus(root, split="holdout")


def test_a_named_part_and_a_corpus_without_splits_are_read_whole(folder):
    for name, more in (("train.jsonl", {}), ("dev.jsonl", {"split": "dev"}), ("clips.jsonl", {})):
        path = manifest(folder / name, row("wavs/u1.wav", **more))
        assert len(read_corpus(path, default_split="test")) == 1
    with pytest.raises(SayhearError, match="leave out --split"):
        read_corpus(path, split="test")


def test_rows_marked_as_held_out_leave_a_training_listing(folder):
    path = manifest(folder / "train.jsonl", row("wavs/u1.wav", split="train"), row("wavs/u2.wav", split="dev"))
    assert read_corpus(path, default_split="train").ids == ["u1"]


def test_the_options_reach_the_recipe_and_the_report(root):
    key(root, ["train", "test"])
    recipe = load_recipe("asr-small", Options(data=root, valid=root, split="test", encoding="utf-8")).recipe
    assert (recipe.data.sources[0].split, recipe.valid.sources[0].split) == ("test", None)
    assert recipe.valid.sources[0].encoding == "utf-8"
    report = sayhear.check(root, split="test")
    assert report.to_json()["read"][0]["split"] == "test"
    assert "clips.jsonl (JSON, utf-8, split test): audio=audio_filepath, text=text" in report.to_text()


@pytest.mark.parametrize("layout", [files, bare_folders])
def test_runs_and_models_are_no_part_of_a_corpus(root, layout):
    layout(root, ["train"])
    before = read_corpus(root)
    for folder, marker in (("runs/training", "run.json"), ("voice", "model.json")):
        write(root / folder / marker, json.dumps({"format": "sayhear-" + marker[:-5]}))
        manifest(root / folder / "notes.json", row(str(record(root / folder / "samples/1.wav"))))
    after = read_corpus(root)
    assert (list(after), after.problems, after.warnings) == (list(before), [], before.warnings)


def test_speaker_folders_group_clips_without_naming_speakers(root):
    for speaker in ("ann", "bo"):
        for chapter in ("one", "two"):
            write(record(root / f"{speaker}/{chapter}/a.wav").with_suffix(".txt"), chapter)
    corpus = read_corpus(root)
    assert (corpus.speakers, corpus.speaker_groups) == ([""] * 4, ["ann", "ann", "bo", "bo"])
    assert read_corpus(root / "ann").speaker_groups == ["", ""]
