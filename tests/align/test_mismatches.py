"""`check --model`."""

import pytest
import tones

import sayhear

TEXTS = ["cab dad bad", "add cc dab", "bb cad dc ab", "dcb abc", "ca ca bd dd", "bad cab ad"]


@pytest.fixture
def manifest(tmp_path):
    return tones.write_corpus(tmp_path / "corpus", texts=TEXTS)


def test_a_clean_corpus_passes_whatever_its_case_and_marks(manifest, trained):
    tones.edit_rows(manifest, {0: {"text": "“Cab, DAD 4!”"}})
    report = sayhear.check(manifest, model=sayhear.load(trained.model))
    assert not report.problems and len(report.ranking) == report.usable == 6 and report.ranking[0].score > 0.8
    assert sayhear.check(manifest).ranking is None


def test_wrong_transcripts_rank_first_and_the_clear_ones_are_problems(manifest, trained, cli):
    changes = {0: "ddd ccc ddd", 2: "bb cad ab", 3: "سلام", 4: "ca"}
    tones.edit_rows(manifest, {row: {"text": text} for row, text in changes.items()})
    (manifest.parent / "5.wav").unlink()
    result = cli("check", manifest, "--model", trained.model, "--json")
    report = result.json()
    assert result.status == 1 and report["usable"] == 3
    kinds = [(entry["line"], entry["kind"]) for entry in report["problems"]]
    assert kinds == [(1, "text-mismatch"), (5, "text-mismatch"), (6, "missing-audio")]
    assert [entry["line"] for entry in report["ranking"]][2:] == [3, 2]
    assert report["ranking"][2]["heard"] == TEXTS[2] and report["ranking"][2]["file"] == str(manifest)
    assert any("list.jsonl:4, could not be compared" in warning for warning in report["warnings"])
    strict = cli("check", manifest, "--model", trained.model, "--min-score", 0.9, "--recipe", "asr-small")
    assert "list.jsonl:3 text-mismatch" in strict.out and f"heard: {TEXTS[2]}" in strict.out


def test_its_options_need_a_model(manifest, cli):
    result = cli("check", manifest, "--min-score", 0.9)
    assert result.status == 2 and "add --model" in result.err
