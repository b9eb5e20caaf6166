"""`speak --corpus`."""

from pathlib import Path

import pytest
import tones
from small_voice import QUIET, TINY_VOICE

import sayhear


@pytest.fixture(scope="module")
def voice(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    manifest = tones.write_corpus(folder, clips=12)
    tones.edit_rows(manifest, {row: {"speaker": "xy"[row % 2]} for row in range(12)})
    overrides = [*TINY_VOICE, *QUIET, "text.units=characters"]
    return sayhear.train("voice-small", manifest, out=folder / "run", steps=3, device="cpu", overrides=overrides).model


def test_a_bad_line_stops_nothing_and_the_rest_can_be_trained_on(voice, cli):
    Path("terms.txt").write_bytes(f"A cab.\n\n...\nbad zoo\nDad, add\n{'ab ' * 300}\nA cab.\n".encode("utf-16"))
    result = cli("speak", voice, "terms.txt", "--corpus", "made", "--json")
    problems = [(problem["file"], problem["line"], problem["kind"]) for problem in result.json()["problems"]]
    kinds = {3: "empty-text", 4: "unknown-symbol", 6: "text-too-long"}
    assert result.status == 1 and problems == [("terms.txt", *item) for item in kinds.items()]
    report = sayhear.check("made")
    assert list(report._corpus.texts) == ["A cab.", "Dad, add", "A cab."] and not report.problems
    assert list(report._corpus.speakers) == ["x", "y", "x"] and report.seconds == pytest.approx(
        result.json()["seconds"]
    )
    assert Path("made/wavs/spoken_00001.wav").read_bytes() != Path("made/wavs/spoken_00007.wav").read_bytes()
    assert cli("train", "asr-small", "--data", "made", "--steps", 1, "--out", "run", *tones.TINY).status == 0


def test_python_writes_what_the_command_does(voice, cli):
    assert cli("speak", voice, "a cab\nbad dad", "--corpus", "one", "--speaker", "y", "--speed", 0.5).status == 0
    assert sayhear.speak_corpus(voice, ["a cab", "bad dad"], "two", speaker="y", speed=0.5).clips == 2
    one, two = ([path.read_bytes() for path in sorted(Path(name).rglob("*.*"))] for name in ("one", "two"))
    assert one == two and len(one) == 3


def test_mistakes_write_nothing(voice, cli):
    Path("full").mkdir()
    Path("full/mine").touch()
    for arguments, message in (
        (["speak", voice, "cab"], "either --out FILE"),
        (["speak", voice, "cab", "--corpus", "new", "--out", "a.wav"], "either --out FILE"),
        (["speak", voice, "cab", "--corpus", "full"], "give --corpus a new or empty folder"),
        (["speak", voice, "cab", "--corpus", "new", "--speaker", "z"], "no speaker"),
        (["speak", voice, "zoo", "--corpus", "new"], "can say none"),
        (["check", "full", "--model", voice], "is no CTC recogniser"),
    ):
        result = cli(*arguments)
        assert result.status == 2 and message in result.err
    assert [path.name for path in Path().iterdir()] == ["full"]
