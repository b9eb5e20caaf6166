"""`lm`, and the search's options on `evaluate` and `transcribe`."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tones

import sayhear
from sayhear.decode.ngrams import read_arpa
from sayhear.tasks.ctc.search import pattern_search


@pytest.fixture(scope="module")
def arpa(tone_corpus, tmp_path_factory):
    return sayhear.lm(tone_corpus, tmp_path_factory.mktemp("lm") / "tones.arpa.gz").lm


def test_a_corpus_and_its_text_give_one_model(cli, tone_corpus):
    texts = [json.loads(line)["text"] for line in Path(tone_corpus).read_text(encoding="utf-8").splitlines()]
    Path("text.txt").write_bytes("".join(f"<s> {text.upper()}. </s>\r\n\r\n" for text in texts).encode("utf-8-sig"))
    result = cli("lm", "text.txt", "--out", "new/a.arpa", "--order", 2, "--json").json()
    assert (result["sentences"], result["words"], len(result["ngrams"])) == (60, len(" ".join(texts).split()), 2)
    assert cli("lm", tone_corpus, "--out", "b.arpa", "--order", 2).status == 0
    assert Path("new/a.arpa").read_bytes() == Path("b.arpa").read_bytes()


@pytest.mark.parametrize("source", ["texts", "texts/*.txt", "texts/a.txt,texts/b.txt"])
def test_text_is_text_whatever_it_mentions_and_however_it_is_named(cli, source):
    Path("texts").mkdir()
    Path("texts/a.txt").write_text("good morning\nvisit abc.net.au\nthank you\n")
    Path("texts/b.txt").write_text(f"good\0 night{' ' * 40}\n")
    result = cli("lm", source, "--out", "a.arpa", "--json").json()
    assert (result["sentences"], result["words"]) == (4, 10)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", [], "text.txt: is empty"),
        (b"...\n", [], "text.txt: holds no words"),
        ("žluť\n".encode() + b"a \xff\n", [], "text.txt:2: is not valid UTF-8"),
        (b"audio,text\ngone.wav,hello\n", [], "text.txt: reads as a corpus, and none of its clips is usable"),
        (b"LJ1|Hello.|Hello.\nLJ2|Bye.|Bye.\n", [], "text.txt: reads as a corpus"),
        (b"a b\n", ["--order", 0], "--order: is 0"),
        (b"a b\n", ["--out", "text.txt"], "text.txt: exists already"),
    ],
)
def test_lm_refuses(cli, content, options, message):
    Path("text.txt").write_bytes(content)
    result = cli("lm", "text.txt", "--out", "a.arpa", *options)
    assert (result.status, message in result.err, Path("text.txt").read_bytes()) == (2, True, content)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("我用GPU学习。", "我 用 gpu 学 习"),
        ("ที่นี่ดี", "ที่ นี่ ดี"),
        ("Işık ve İlk\nIRMAK", "ışık ve ilk ırmak"),
        ("It is Yıldız\nI see\nIn it\nIf so", "it is yıldız i see in if so"),
        ("ANN: Well [noise] yes (laughs)\n[music]\nit (the cat) <unk> ran", "well yes it the cat ran"),
    ],
)
def test_lm_learns_the_spoken_words_of_any_script(cli, text, words):
    Path("text.txt").write_text(text, encoding="utf-8")
    model = read_arpa(sayhear.lm("text.txt", "a.arpa").lm)
    assert set(model.words) == {"<s>", "</s>", "<unk>", *words.split()}


@pytest.mark.parametrize("layout", ["texts", "manifests", "column"])
def test_lm_learns_a_corpus_s_training_text_only(cli, tone_corpus, layout):
    audio = [str(Path(tone_corpus).with_name(f"{number}.wav")) for number in range(3)]
    rows = {
        split: {"audio_filepath": path, "text": f"{split}word"}
        for split, path in zip(("train", "dev", "test"), audio, strict=True)
    }
    files = {
        "texts": {"news.txt": "trainword", "dev.txt": "devword", "test/a.txt": "testword"},
        "manifests": {f"{split}.jsonl": json.dumps(row) for split, row in rows.items()},
        "column": {"all.jsonl": "\n".join(json.dumps(row | {"split": split}) for split, row in rows.items())},
    }
    for name, content in files[layout].items():
        (path := Path("corpus", name)).parent.mkdir(exist_ok=True)
        path.write_text(f"{content}\n")

    def learned(*options):
        assert cli("lm", "corpus", "--out", "corpus/a.arpa", *options).status == 0
        return {word for word in read_arpa(Path("corpus/a.arpa")).words if word.isalpha()}

    assert learned() == {"trainword"}
    assert learned("--split", "all") == {"trainword", "devword", "testword"}


def test_lm_takes_an_encoding(cli):
    Path("text.txt").write_bytes("žluť\n".encode("cp1250"))
    assert "žluť" in read_arpa(sayhear.lm("text.txt", "a.arpa", encoding="cp1250").lm).words


@pytest.mark.parametrize("name", ["mine.arpa", "mine.arpa.gz"])
def test_lm_replaces_only_its_own_output_unless_forced(cli, name):
    Path("text.txt").write_text("a b\n")
    assert [cli("lm", "text.txt", "--out", name).status for _ in range(2)] == [0, 0]
    Path(name).unlink()
    Path(name).write_text(theirs := "\\data\\\nngram 1=1\n\n\\1-grams:\n-1\ta\n\n\\end\\\n")
    result = cli("lm", "text.txt", "--out", name)
    assert (result.status, "--force" in result.err, Path(name).read_text()) == (2, True, theirs)
    assert cli("lm", "text.txt", "--out", name, "--force").status == 0 and "b" in read_arpa(Path(name)).words


def test_the_n_best_start_with_the_transcript(cli, trained, arpa):
    soundfile.write("clip.wav", tones.say("ab cd"), tones.RATE)
    [greedy] = cli("transcribe", trained.model, "clip.wav", "--json").json()
    [found] = cli("transcribe", trained.model, "clip.wav", "--lm", arpa, "--n-best", 3, "--json").json()
    best, *others = found["alternatives"]
    assert "alternatives" not in greedy
    assert found["text"] == best["text"] == greedy["text"] == "ab cd"
    assert found["words"] == best["words"] == greedy["words"]
    assert best["score"] >= others[0]["score"] >= others[1]["score"]
    lines = cli("transcribe", trained.model, "clip.wav", "--lm", arpa, "--n-best", 3).out.splitlines()
    assert [line.split("\t")[1] for line in lines] == [each["text"] for each in found["alternatives"]]


def test_a_long_recording_is_one_search(trained):
    samples = np.concatenate([tones.say("ab cd ", seed) for seed in range(90)]).astype(np.float32)
    greedy, searched = (
        sayhear.load(trained.model, decoding=search).transcribe(samples) for search in (None, {"beam": 4})
    )
    assert searched.words[-1].end > 45
    assert [(word.word, word.start) for word in searched.words] == [(word.word, word.start) for word in greedy.words]


def test_tuning_mends_bad_weights_and_names_them(cli, trained, tone_corpus, arpa):
    command = ("evaluate", trained.model, tone_corpus, "--include-trained", "--lm", arpa, "--json")
    ran = cli(*command, "--lm-weight", 3, "--word-bonus", -6, "--beam", 4, "--tune", tone_corpus)
    assert "both tuning and scoring, so the score looks too good" in ran.err
    result = ran.json()
    assert result["wer"] == result["tuning"]["wer"] < result["tuning"]["wer_before"]
    assert cli(*command, "--beam", 4, *result["tuning"]["options"].split()).json()["wer"] == result["wer"]


def test_the_descent_finds_a_minimum_within_bounds():
    def errors(weights):
        return 1 + round(100 * abs(weights["lm_weight"] + 1) + 10 * abs(weights["word_bonus"] - 4))

    assert pattern_search({"lm_weight": 0.4, "word_bonus": 1.0}, errors) == pytest.approx(
        {"lm_weight": 0, "word_bonus": 4}, abs=0.25
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("evaluate --beam 4 --stream", "--stream decodes greedily"),
        ("transcribe --beam 4 --stream", "--stream decodes greedily"),
        ("evaluate --n-best 2", "--n-best"),
        ("transcribe --n-best 2 --format srt", "--n-best"),
        ("transcribe --n-best 9 --beam 4", "widen the beam"),
        ("transcribe --lm-weight 1", "add --lm ARPA"),
        ("transcribe --boost-weight 1", "add --boost PHRASE"),
        ("transcribe --boost xyz", "cannot write the 'x'"),
        ("transcribe --beam 0", "--beam: should be greater"),
        ("transcribe --max-active 5", "takes no --max-active"),
        ("transcribe --lm none.arpa", "none.arpa: no such file"),
        ("evaluate --worst -1", "--worst: is -1"),
        ("evaluate --tune DATA", "add --lm ARPA"),
    ],
)
def test_no_option_is_ignored(cli, trained, tone_corpus, options, message):
    command, *rest = (tone_corpus if word == "DATA" else word for word in options.split())
    data = tone_corpus if command == "evaluate" else Path(tone_corpus).with_name("0.wav")
    result = cli(command, trained.model, data, *rest)
    assert result.status == 2
    assert message in result.err


def test_a_folder_that_names_a_path_uses_it_and_works_without_it(cli, trained, arpa):
    shutil.copytree(trained.model, "model")
    description = json.loads(Path("model/model.json").read_text())
    description["model"]["decoding"] = {"lm": shutil.copy(arpa, "kept.gz"), "n_best": 2}
    Path("model/model.json").write_text(json.dumps(description))
    soundfile.write("clip.wav", tones.say("ab"), tones.RATE)
    assert len(cli("transcribe", "model", "clip.wav", "--json").json()[0]["alternatives"]) == 2
    assert "a stream decodes greedily" in cli("transcribe", "model", "clip.wav", "--stream").err
    Path("kept.gz").unlink()
    result = cli("transcribe", "model", "clip.wav")
    assert (result.out, "decoding is greedy" in result.err) == ("ab\n", True)


def test_the_manuals_example_runs(cli, trained, tone_corpus):
    page = (Path(__file__).parents[2] / "docs/guides/language-models.md").read_text(encoding="utf-8")
    shutil.copytree(trained.model, "runs/a")
    Path("sentences.txt").write_text("ab cd\ndab\n")
    soundfile.write("clip.wav", tones.say("ab cd"), tones.RATE)
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names := {})
    assert names["heard"].alternatives[0].text == "ab cd"
