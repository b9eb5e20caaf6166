"""Which clips `evaluate` scores."""

import json
import shutil
from pathlib import Path

import pytest
import tones

import sayhear
from sayhear.data.fingerprints import ClipHistory, CopyFinder
from sayhear.data.readers import read_corpus

TEXTS = ["abc dab cad", "dcb bad", "cab cab da bc", "bcd a", "dad cb abd ac", "ca db", "acd bda d"]


@pytest.fixture
def rows(cli):
    listing = tones.write_corpus(Path("corpus"), texts=TEXTS, seed=9)
    found = [json.loads(line) for line in listing.read_text().splitlines()]
    listing.unlink()
    return found


def listed(name, rows):
    Path("corpus", name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return f"corpus/{name}"


def model_trained_on(trained, listing):
    shutil.copytree(trained.model, "model")
    corpus = read_corpus(listing)
    ClipHistory(CopyFinder(corpus).fingerprints(range(len(corpus)))).save(Path("model"))
    return "model"


def test_a_folder_gives_its_test_split_and_tuning_its_dev_split(cli, trained, rows):
    listed("train.jsonl", rows[:4]), listed("dev.jsonl", rows[4:5])
    refused = cli("evaluate", trained.model, "corpus")
    assert refused.status == 2 and "--split" in refused.err
    listed("test.jsonl", rows[5:])
    result = cli("evaluate", trained.model, "corpus", "--json").json()
    assert result["utterances"] == 2
    assert [(Path(origin["path"]).name, origin["split"]) for origin in result["read"]] == [("test.jsonl", "test")]
    assert "test.jsonl (split test)" in cli("evaluate", trained.model, "corpus").out
    assert cli("evaluate", trained.model, "corpus", "--split", "dev", "--json").json()["utterances"] == 1
    sayhear.lm("corpus/train.jsonl", "lm.arpa")
    assert sayhear.evaluate(trained.model, "corpus", lm="lm.arpa", tune="corpus").utterances == 2


def test_a_split_column_counts_like_split_files(trained, rows):
    listed("all.jsonl", [row | {"split": "test" if number < 3 else "train"} for number, row in enumerate(rows)])
    assert sayhear.evaluate(trained.model, "corpus").utterances == 3


def test_trained_clips_are_left_out_under_any_name(cli, trained, rows):
    model = model_trained_on(trained, listed("a.jsonl", rows[:3]))
    shutil.copy("corpus/0.wav", "corpus/copy.wav")
    mixed = listed("b.jsonl", [rows[0] | {"audio_filepath": "copy.wav"}, *rows[3:]])
    for given in (model, sayhear.load(model)):
        result = sayhear.evaluate(given, mixed)
        assert (result.utterances, result.trained_on) == (4, 1)
    assert "Left out: 1 clip that" in cli("evaluate", model, mixed).out
    refused = cli("evaluate", model, "corpus/a.jsonl")
    assert refused.status == 2 and "--include-trained" in refused.err
    asked = cli("evaluate", model, "corpus/a.jsonl", "--include-trained", "--json").json()
    assert (asked["utterances"], asked["trained_on"]) == (3, 3)


def test_weights_are_not_tuned_on_the_clips_that_are_scored(cli, trained, rows):
    scored, overlapping = listed("a.jsonl", rows[:3]), listed("b.jsonl", rows[2:5])
    sayhear.lm(scored, "lm.arpa")
    command = ("evaluate", trained.model, scored, "--lm", "lm.arpa", "--json", "--tune")
    partly = cli(*command, overlapping)
    assert partly.json()["utterances"] == 3 and "1 of 3 clips" in partly.err and "left out" in partly.err
    assert cli(*command, scored).status == 2
    assert cli(*command, scored, "--include-trained").status == 0


def test_a_voices_numbers_are_scored_as_words(cli, trained, rows):
    voice = Path(__file__).parents[1] / "released/v1/voice"
    listing = listed("a.jsonl", [rows[0] | {"text": "[noise] cab 21"}])
    [scored] = sayhear.evaluate(voice, listing, judge=trained.model, speaker="high").recordings.worst
    assert scored.reference.replace("-", " ") == "cab twenty one"
