"""Listings that would give a wrong corpus if a column or a folder were passed over."""

import pytest
from corpus.building import faults, manifest, record, row, warned, write

import sayhear
from sayhear.base.errors import SayhearError
from sayhear.data.readers import read_corpus
from sayhear.text.tags import without_tags


def listing(folder, header, *cells):
    rows = [f"wavs/u{number}.wav,word {number},{cell}\n" for number, cell in enumerate(cells, 1)]
    return write(folder / "a.csv", f"file,text,{header}\n" + "".join(rows))


@pytest.mark.parametrize(
    "times",
    [
        {"timestamp": [1, 2.5]},
        {"segment": {"start": 1, "end": 2.5}},
        {"where": "0:01-0:03"},
        {"time": "1000 - 2500"},
        {"audio": {"path": "talk.wav", "offset": 1, "duration": 1.5}},
    ],
)
def test_two_times_in_one_value_are_refused(tmp_path, times):
    record(tmp_path / "talk.wav", 4)
    with pytest.raises(SayhearError, match="holds both times of a segment"):
        read_corpus(manifest(tmp_path / "a.jsonl", {"audio": "talk.wav", "text": "the first words"} | times))


@pytest.mark.parametrize("other", [{"timestamp": [60, 64]}, {"timestamp": [0, 4]}, {"age": "1-3"}, {"key": "103-1240"}])
def test_a_range_that_marks_no_part_of_the_recording_is_no_doubt(tmp_path, other):
    record(tmp_path / "talk.wav", 4)
    assert len(read_corpus(manifest(tmp_path / "a.jsonl", {"audio": "talk.wav", "text": "some words"} | other))) == 1


def test_repeats_of_a_recording_are_not_just_called_duplicates(folder):
    rows = [row(f"wavs/u{number}.wav", text, part=[text]) for number, text in zip((1, 1, 2, 3), "pqst", strict=True)]
    assert warned(read_corpus(manifest(folder / "a.jsonl", *rows)), "remove none; these columns are not read: part")
    with pytest.raises(SayhearError, match=r"'part' could tell which part .* --columns start=NAME,end=NAME"):
        read_corpus(manifest(folder / "a.jsonl", *rows[:2]))


def test_minutes_are_not_offered_as_seconds(folder):
    with pytest.raises(SayhearError, match=r"write start and end in seconds.*--columns 'ignore="):
        read_corpus(listing(folder, "start (min),end (min)", "0.001,0.004", "0.002,0.005"))


@pytest.mark.parametrize("cells", [("train", "skip", "test"), ("Training", "Holdout", "held-out")])
def test_a_split_column_may_have_other_words(folder, cells):
    assert read_corpus(listing(folder, "set", *cells), default_split="train").texts == ["word 1"]


def test_a_flag_for_test_rows_is_refused_and_can_be_chosen_by(folder):
    path = listing(folder, "is_test", "False", "True")
    with pytest.raises(SayhearError, match="--columns split=is_test"):
        read_corpus(path)
    assert read_corpus(path, columns="split=is_test", split="True").texts == ["word 2"]
    assert len(read_corpus(listing(folder, "is_valid", "False", "True"))) == 2


@pytest.mark.parametrize("names", [("train", "heldout"), ("train", "hold_out"), ("trainset", "testset")])
def test_held_out_folders_are_not_trained_on(tmp_path, names):
    for name in names:
        write(record(tmp_path / name / "a.wav").with_suffix(".txt"), name)
    assert [read_corpus(tmp_path, default_split=split).texts[:] for split in ("train", "test")] == [[n] for n in names]


def test_a_second_transcript_is_refused(folder):
    path = listing(folder, "text", "one", "two")
    with pytest.raises(SayhearError, match="columns 2 and 3 are both called 'text'"):
        read_corpus(path)
    assert read_corpus(path, columns="text=3").texts == ["one", "two"]
    with pytest.raises(SayhearError, match="'corrected' may hold corrections"):
        read_corpus(listing(folder, "corrected", "", "two", ""))
    assert len(read_corpus(listing(folder, "corrected", "yes", "no"))) == 2


def test_a_transcript_with_lost_letters_is_a_problem(folder):
    rows = [row(f"wavs/u{number}.wav", text) for number, text in enumerate(("a", "b", "caf\ufffd"), 1)]
    assert faults(read_corpus(manifest(folder / "a.jsonl", *rows))) == [(3, "bad-line")]


def test_a_name_before_a_transcript_is_removed_if_it_has_a_title_and_else_pointed_out(folder):
    assert without_tags("Dr. Smith: we begin") == "we begin"
    rows = [row(f"wavs/u{number}.wav", text) for number, text in enumerate(("Note: go", "Anna: hello"), 1)]
    assert warned(sayhear.check(manifest(folder / "a.jsonl", *rows)), "a.jsonl:2, may start with a speaker's name")


def test_check_says_that_folders_stand_for_speakers(tmp_path):
    for number in range(4):
        write(record(tmp_path / f"s{number % 2}" / f"{number}.wav", seed=number).with_suffix(".txt"), f"word {number}")
    assert "takes the 2 folders for speakers" in sayhear.check(tmp_path).to_text()
