"""What earlier releases wrote still opens, gives what it gave, and resumes. Mend the code, never these files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from released import make

import sayhear

RELEASES = {path.parent.name: json.loads(path.read_text()) for path in sorted(make.HERE.glob("v*/expected.json"))}


def each(kind):
    return pytest.mark.parametrize(
        ("release", "name"), [(own, name) for own in RELEASES for name in RELEASES[own][kind]]
    )


@pytest.fixture
def expected(release, tmp_path, monkeypatch):
    """The working folder is then a copy of the release's."""
    monkeypatch.chdir(shutil.copytree(make.HERE / release, tmp_path / release))
    return RELEASES[release]


def test_the_first_release_is_here():
    assert set(RELEASES["v1"]["runs"]) == {"ctc", "voice", "hybrid"}


@each("models")
def test_a_model_gives_what_it_gave(expected, name):
    for model in (name, sayhear.import_model(name, "written again")):
        array, facts = make.outputs(model)
        assert facts == expected["models"][name]
        np.testing.assert_allclose(array, np.load("expected.npz")[name], atol=1e-3)


@each("exports")
def test_an_exported_folder_gives_what_its_model_gave(expected, name):
    pytest.importorskip("onnxruntime")
    source, (array, facts) = expected["exports"][name], make.outputs(name)
    assert facts == expected["models"][source]
    np.testing.assert_allclose(array, np.load("expected.npz")[source], atol=1e-3)
    if Path(name, "step.onnx").exists():
        np.testing.assert_allclose(make.streamed(name), array, atol=1e-3)


@each("runs")
def test_an_unfinished_run_is_shown_and_goes_on(expected, name, capsys):
    if name == "hybrid":
        pytest.importorskip("kaldi_native_io")
    stopped_at = int(max(Path(name).glob("checkpoints/last-*")).stem.removeprefix("last-"))
    figures = Path(name, "metrics.jsonl").read_text()
    page = sayhear.report(name).read_text(encoding="utf-8")
    assert f"At step</small><b>{stopped_at}<" in page and "<svg" in page

    result = make.resume(name)
    assert f"Resuming from step {stopped_at}." in capsys.readouterr().err
    assert stopped_at < result.steps == expected["runs"][name]["steps"]
    assert result.metrics["loss"] == pytest.approx(expected["runs"][name]["loss"], rel=0.02, abs=1e-3)
    assert Path(name, "metrics.jsonl").read_text().startswith(figures)
    assert "Finished at step" in Path(name, "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("release", RELEASES)
def test_shards_hold_their_clips(expected):
    assert make.clips("shards") == expected["shards"] and not sayhear.check("shards").problems
