import base64
import io
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
import small_hybrid
import soundfile
from small_voice import TINY_VOICE
from small_wav2vec2 import SMALL
from tones import TINY, edit_rows, write_corpus

import sayhear
from sayhear import SayhearError
from sayhear.training import report as run_report
from sayhear.training import step as stepping
from sayhear.training.report.page import Example, Notes, chart, worst_clips, write_notes, write_report

HOSTILE = "<script>alert(1)<script><img src=x onerror='a'>\"&amp;"
PERSIAN = "من می\u200cخواهم بروم"


class Page(HTMLParser):
    """What a browser would find: the elements, and the text that each kind of element has."""

    def __init__(self, source):
        super().__init__()
        self.elements, self.texts, self._open = [], [], None
        self.feed((source / "report.html").read_text("utf-8") if isinstance(source, Path) else source)
        self.text = " ".join(text for _, text in self.texts)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._open = tag

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, data):
        self.texts.append((self._open, data))

    def of(self, *tags):
        return [text for tag, text in self.texts if tag in tags]

    def embedded(self, wanted):
        return [base64.b64decode(attrs["src"].partition(",")[2]) for tag, attrs in self.elements if tag == wanted]

    def is_inert(self):
        """It runs nothing and fetches nothing."""
        attributes = [pair for _, attrs in self.elements for pair in attrs.items()]
        return (
            not {"script", "link", "iframe", "object", "a"} & {tag for tag, _ in self.elements}
            and not any(name.startswith("on") for name, _ in attributes)
            and all(value.startswith("data:") for name, value in attributes if name in ("src", "href"))
            and not re.search("url|@import", "".join(self.of("style")))
        )


def train(data, out, overrides=(), steps=2, **options):
    return sayhear.train(
        "asr-small", data, out=out, steps=steps, device="cpu", overrides=[*TINY, *overrides], **options
    )


def test_a_finished_run_shows_its_figures_and_curves(trained):
    page = Page(trained.run)
    assert page.is_inert()
    assert page.of("figcaption") == [
        "Loss", "Word errors", "Character errors", "Learning rate", "Gradient norm",
        "Throughput: seconds of audio per second",
    ]  # fmt: skip
    facts = dict(zip(page.of("small"), page.of("b"), strict=False))
    assert (facts["Finished at step"], facts["Word errors"]) == ("200", f"{trained.metrics['wer']:.1%}")
    assert "What needs attention" not in page.of("h2")


def test_the_command_makes_the_same_page_without_the_corpus(cli, tmp_path):
    corpus = write_corpus(tmp_path / "corpus", 12)
    page = train(corpus, "run", valid=corpus).run / "report.html"
    before = page.read_bytes()
    page.unlink()
    shutil.rmtree(corpus.parent)
    shutil.move("run", "moved")
    assert cli("report", "moved", "--json").json() == {"report": str(tmp_path / "moved/report.html")}
    assert sayhear.report("moved").read_bytes() == before


def test_the_worst_clips_come_first_each_with_its_own_recording(tone_corpus, tmp_path):
    valid = write_corpus(tmp_path / "valid", texts=["a", "a b c d a b c", "dd cc bb"])
    for _ in range(2):  # a finished run that is repeated validates nothing
        page = Page(train(tone_corpus, tmp_path / "run", valid=valid).run)
        files = [text for text in page.of("bdi") if text.endswith(".wav")]
        assert Path(files[0]).name == "1.wav"
        seconds = [soundfile.info(io.BytesIO(sound)).duration for sound in page.embedded("audio")]
        assert seconds == pytest.approx([soundfile.info(valid.parent / file).duration for file in files], abs=0.1)


@pytest.mark.parametrize(
    ("said", "heard", "marked"),
    [
        ("one two three four", "one too three", "<span>one <del>two <ins>too <span>three <del>four"),
        ("a b end", "w x y z end", "<del>a b <ins>w x y z <span>end"),
        ("Well, well-known.", "well well known too", "<span>Well, well known <ins>too"),
        ("今天天气 [noise]", "今天天汽", "<span>今天天 <del>气 <ins>汽"),
        (PERSIAN, "من میخواهم بدوم", "<span>من می\u200cخواهم <del>بروم <ins>بدوم"),
    ],
)
def test_the_diff_marks_what_scoring_counts_and_keeps_the_spelling(said, heard, marked):
    page = Page(worst_clips([Example(id="", audio="", said=said, heard=heard, errors=1)]))
    words = [f"<{tag}>{text}" for tag, text in page.texts if tag in ("span", "del", "ins")]
    assert " ".join(words[2:]) == marked  # after the heading's
    assert ("p", {"dir": "auto"}) in page.elements


def test_transcripts_and_file_names_stay_text(tmp_path):
    corpus = write_corpus(tmp_path / "<b>&", 4)
    (corpus.parent / "0.wav").rename(corpus.parent / f"{HOSTILE}.wav")
    rows = {0: {"audio_filepath": f"{HOSTILE}.wav"}, 1: {"text": "<script a\x1b"}, 2: {"text": PERSIAN}}
    edit_rows(corpus, rows | {3: {"audio_filepath": f"gone{HOSTILE}.wav"}})
    overrides = ["text.punctuation=keep", "name='</title></pre><script>'"]
    other = write_corpus(tmp_path / "other", 4, seed=1)
    page = Page(train([corpus, other], tmp_path / "run", overrides, valid=corpus).run)
    assert page.is_inert()
    assert f"{HOSTILE}.wav" in page.of("bdi")
    assert "<script" in " ".join(page.of("del")) and "بروم" in " ".join(page.of("del"))
    assert page.of("title") == ["</title></pre><script>"]
    left_out = page.text.partition("What was left out")[2]
    assert "left out 1 of 4 clips" in left_out and left_out.count("no file") == 1 and f"gone{HOSTILE}.wav" in left_out


def test_a_file_name_that_is_no_unicode_or_turns_its_letters_round_is_spelt_out(tmp_path):
    write_notes(tmp_path, Notes(worst=[Example(id="a\u202eb", audio="caf\udce9.wav", said="a", heard="b", errors=1)]))
    assert {"a\\u202eb", "caf\\udce9.wav"} <= set(Page(write_report(tmp_path).parent).of("bdi"))


def test_the_page_is_kept_current_during_the_run(tone_corpus, tmp_path, monkeypatch):
    real, seen = stepping.update, []

    def update(*arguments):
        page = Page(tmp_path)
        seen.append((page.of("small")[0], page.of("b")[0]))
        return real(*arguments)

    monkeypatch.setattr(stepping, "update", update)
    monkeypatch.setattr(run_report, "_SHARE_OF_THE_TIME", float("inf"))
    train(tone_corpus, tmp_path, ["trainer.validate_every_steps=2"], steps=5)
    assert seen == [("At step", step) for step in "00224"]


def test_a_page_that_cannot_be_written_does_not_end_the_run(tone_corpus, tmp_path, capsys):
    train(tone_corpus, tmp_path)
    (tmp_path / "report.html").unlink()
    (tmp_path / "report.html").mkdir()
    assert train(tone_corpus, tmp_path, steps=3).steps == 3
    assert "the report cannot be written" in capsys.readouterr().err


def test_a_voice_has_its_samples_with_their_alignments(tone_corpus, tmp_path):
    overrides = [*TINY_VOICE, "trainer.tensorboard=false", "trainer.validations=1", "samples.sentences=['ab <b> c']"]
    sayhear.train("voice-small", tone_corpus, out=tmp_path, steps=2, device="cpu", overrides=overrides)
    page, samples = Page(tmp_path), tmp_path / "samples/step-00000002"
    assert page.is_inert() and "ab <b> c" in page.of("p") and "Duration loss" in page.of("figcaption")
    assert page.embedded("audio") == [(samples / "1.wav").read_bytes()]
    assert page.embedded("img") == [(samples / name).read_bytes() for name in ("1.png", "recording.png")]


def test_pretraining_and_hybrids_have_their_own_curves(cli, tone_corpus):
    result = sayhear.train("wav2vec2-pretrain", tone_corpus, out="pre", steps=2, device="cpu", overrides=SMALL)
    assert {"Accuracy", "Codebook perplexity"} <= set(Page(result.run).of("figcaption"))
    small_hybrid.write_recipe()
    assert cli(*small_hybrid.flags()).status == 0
    assert {"Loss", "Accuracy", "Jobs", "Learning rate"} <= set(Page(Path("exp")).of("figcaption"))


def test_a_crashed_run_is_shown_as_far_as_it_came(trained, tmp_path):
    shutil.copy(trained.run / "run.json", tmp_path)
    lines = [{"step": 10, "loss": 2.0}, {"step": 10, "valid_wer": 0.5}, {"step": 20, "loss": float("nan")}]
    (tmp_path / "metrics.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines) + '{"step": 3')
    (tmp_path / "notes.json").write_text('{"step": ')
    page = Page(sayhear.report(tmp_path).parent)
    assert list(zip(page.of("small"), page.of("b"), strict=True)) == [("At step", "20"), ("Word errors", "50.0%")]


def test_only_a_run_has_a_report(tmp_path):
    with pytest.raises(SayhearError, match="is no run's folder"):
        sayhear.report(tmp_path)
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(SayhearError, match="upgrade sayhear"):
        sayhear.report(tmp_path)
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize("values", [[0.0], [5.0, 5.0], [-0.2, -0.3], [1e-9, 2e-9], [1e30, *[1.0] * 5000]])
def test_any_series_is_drawn_within_its_chart(values):
    elements = dict(Page(chart("", {"": list(enumerate(values))})).elements)
    width, height = map(float, elements["svg"]["viewbox"].split()[2:])
    points = [tuple(map(float, point.split(","))) for point in elements["polyline"]["points"].split()]
    assert len(points) == min(len(values), 300)
    assert all(0 <= x <= width and 0 <= y <= height for x, y in points)


def test_the_page_names_no_folder(tmp_path):
    corpus = write_corpus(tmp_path / ("A. O'Private " * 9 + "(old), too") / "corpus", 12)
    edit_rows(corpus, {3: {"audio_filepath": "/home/private person/gone.wav"}})
    page = Page(train(corpus, tmp_path / "run").run)
    assert "private" not in page.text.lower() and tmp_path.name not in page.text
    assert "list.jsonl:4" in page.text and "'gone.wav'" in page.text


def test_an_edited_page_is_replaced_only_by_force(trained, tmp_path, cli):
    shutil.copytree(trained.run, "run")
    page = Path("run/report.html")
    page.write_text(re.sub('<meta name="generator".*\n', "", page.read_text()))  # as before pages were marked
    assert [cli("report", "run").status, cli("report", "run").status] == [0, 0]
    page.write_text(edited := page.read_text() + "<p>My remarks")
    assert (cli("report", "run").status, page.read_text()) == (2, edited)
    assert cli("report", "run", "--force").status == 0 and "My remarks" not in page.read_text()
