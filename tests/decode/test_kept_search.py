"""A search that a model keeps, and the files that travel with it."""

import json
import shutil
from pathlib import Path

import pytest
import soundfile
import tones
from small_wav2vec2 import SAVED, noise

import sayhear
from sayhear.decode.ngrams import read_arpa
from sayhear.tasks.ctc.folder import load_model, save_model

[CLIP] = noise(9000)


@pytest.fixture
def arpa(tmp_path):
    (private := tmp_path / "private").mkdir()
    (private / "text.txt").write_text("ab cd\nab dab\n")
    return sayhear.lm(private / "text.txt", private / "words.arpa").lm


@pytest.fixture
def kept(cli, trained, arpa):
    """A model folder that was saved with a search, whose original files are gone."""
    (phrases := arpa.with_name("names.txt")).write_text("dab\n")
    model, tokenizer = load_model(Path(trained.model))
    model.config = model.config.model_copy(update={"decoding": {"lm": str(arpa), "boost_file": str(phrases)}})
    save_model(Path("saved"), model, tokenizer)
    shutil.rmtree(arpa.parent)
    soundfile.write("clip.wav", tones.say("ab cd"), tones.RATE)
    return Path("saved").rename("moved")


@pytest.fixture
def with_lm(tmp_path, arpa):
    folder = shutil.copytree(SAVED / "base", tmp_path / "base")
    (folder / "language_model").mkdir()
    shutil.copy(arpa, folder / "language_model/3gram.arpa")
    (folder / "language_model/attrs.json").write_text('{"alpha": 0.7, "beta": 0.25, "score_boundary": true}')
    return folder


def scores(model, audio, **options):
    heard = sayhear.load(model, decoding={"n_best": 2} | options.pop("decoding", {}), **options).transcribe(audio)
    return [(each.text, pytest.approx(each.score, abs=0.01)) for each in heard.alternatives]


def assert_names_no_path(folder, parent):
    assert not [path for path in folder.rglob("*") if path.is_file() and str(parent).encode() in path.read_bytes()]


def test_the_folder_and_its_exports_carry_the_files_and_name_no_path(kept, tmp_path):
    expected = scores(kept, "clip.wav")
    assert expected != scores(kept, "clip.wav", lm="none")
    copies = [sayhear.import_model(kept, "a"), sayhear.export(kept, "onnx", "b"), sayhear.load(kept).save("c")]
    assert_names_no_path(kept, tmp_path)
    shutil.rmtree(kept)
    for folder in copies:
        assert_names_no_path(folder, tmp_path)
        assert scores(folder, "clip.wav") == expected


def test_a_folder_that_lost_its_language_model_is_refused_with_a_way_on(cli, kept):
    (kept / "language_model/lm.arpa").unlink()
    result = cli("transcribe", kept, "clip.wav")
    assert result.status == 2 and "lm.arpa: no such file" in result.err and "--lm none" in result.err
    assert cli("transcribe", kept, "clip.wav", "--lm", "none").out == "ab cd\n"
    assert cli("transcribe", kept, "clip.wav", "--lm", "none", "--stream").status == 0


def test_a_path_of_another_machine_is_not_passed_on(cli, trained):
    shutil.copytree(trained.model, "model")
    description = json.loads(Path("model/model.json").read_text())
    description["model"]["decoding"] = {"lm": "/home/someone/gone.arpa", "lm_weight": 1, "beam": 4}
    Path("model/model.json").write_text(json.dumps(description))
    assert "gone.arpa: no such file" in cli("import", "model", "--out", "new").err
    assert json.loads(Path("new/model.json").read_text())["model"]["decoding"] == {"beam": 4}


def test_a_hugging_face_model_uses_its_own_language_model(with_lm, arpa, tmp_path):
    expected = scores(SAVED / "base", CLIP, lm=arpa, decoding={"lm_weight": 0.7, "word_bonus": 0.25})
    assert expected != scores(SAVED / "base", CLIP, lm=arpa)
    imported = sayhear.import_model(with_lm, tmp_path / "imported")
    for source in (with_lm, imported, sayhear.export(imported, "huggingface", tmp_path / "exported")):
        assert scores(source, CLIP) == expected
        assert sayhear.load(source).transcribe(CLIP) != sayhear.load(source, lm="none").transcribe(CLIP)
    assert_names_no_path(imported, tmp_path)


def test_an_option_changes_one_setting_of_the_kept_search(with_lm, arpa):
    weights = {"lm_weight": 2, "word_bonus": 0.25}
    assert scores(with_lm, CLIP, decoding={"lm_weight": 2}) == scores(SAVED / "base", CLIP, lm=arpa, decoding=weights)


def test_a_binary_language_model_is_named(with_lm, capsys):
    (with_lm / "language_model/3gram.arpa").rename(with_lm / "language_model/3gram.bin")
    sayhear.load(with_lm)
    assert "is not used: language_model/3gram.bin is in KenLM's binary form" in capsys.readouterr().err


def test_an_end_mark_that_was_added_twice_is_read(arpa):
    original, lines = read_arpa(arpa), arpa.read_text().splitlines()
    lines.insert(lines.index("\\1-grams:") + 1, "0\t</s>\t-0.5")
    count = len(original.words)
    arpa.write_text("\n".join(lines).replace(f"ngram 1={count}", f"ngram 1={count + 1}"))
    patched = read_arpa(arpa)
    assert dict(zip(patched.words, patched.unigrams, strict=True)) == dict(
        zip(original.words, original.unigrams, strict=True)
    )


def test_a_run_copies_its_language_model_and_refuses_one_that_is_missing(cli, trained, tone_corpus, arpa, tmp_path):
    command = ("train", "finetune", "--init", trained.model, "--data", tone_corpus, "--steps", 1, "--out", "run")
    result = cli(*command, "model.decoding.lm=gone.arpa")
    assert result.status == 2 and "model.decoding: gone.arpa: no such file" in result.err
    assert cli(*command, f"model.decoding.lm={arpa}").status == 0
    assert Path("run/model/language_model/lm.arpa").read_bytes() == arpa.read_bytes()
    assert_names_no_path(Path("run/model"), tmp_path)


def test_a_model_with_a_new_vocabulary_does_not_inherit_the_search(cli, with_lm, tone_corpus):
    options = ("--data", tone_corpus, "--steps", 1, "--out", "run", "tokenizer.reuse=replace")
    assert "does not keep it" in cli("train", "wav2vec2-finetune", "--init", with_lm, *options).err
    assert not Path("run/model/language_model").exists()
