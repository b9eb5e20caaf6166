"""When a run ends or pauses, what it goes on from, which weights it keeps, and where its metrics go."""

import json
import shutil
import sys

import pytest
from tones import TINY

import sayhear
from sayhear import SayhearError
from sayhear.training import loop
from sayhear.training import step as stepping


@pytest.fixture
def train(tone_corpus, tmp_path):
    def run(name, steps, *overrides, **trainer):
        changes = [*TINY, *overrides, *(f"trainer.{key}={json.dumps(value)}" for key, value in trainer.items())]
        return sayhear.train(
            "asr-small", tone_corpus, out=tmp_path / name, steps=steps, device="cpu", overrides=changes
        )

    return run


@pytest.fixture
def scoring(monkeypatch):
    """Gives the next validations these CERs."""

    def arrange(*values):
        scores = iter(values)
        monkeypatch.setattr(loop, "validate_together", lambda *arguments: {"cer": next(scores)})

    return arrange


def weights(result):
    return (result.model / "model.safetensors").read_bytes()


def best(result):
    return sorted(int(path.stem[-8:]) for path in result.run.glob("checkpoints/best-*"))


@pytest.mark.parametrize(("min_delta", "end", "kept"), [(0, 6, 5), (0.05, 4, 4)])
def test_a_run_ends_when_its_patience_does(train, scoring, min_delta, end, kept):
    scoring(0.9, 0.5, 0.6, 0.48, 0.48, 0.7)
    settings = {"early_stopping": {"patience": 2, "min_delta": min_delta}, "validate_every_steps": 1}
    result = train("run", 20, final_weights="best", **settings)
    assert (result.steps, best(result), result.metrics["cer"]) == (end, [kept], 0.48)
    assert train("run", 20, final_weights="best", **settings).steps == end
    scoring(0.9)
    assert train("run", 20, **settings | {"early_stopping": {"patience": 3, "min_delta": min_delta}}).steps == end + 1


@pytest.mark.parametrize("override", ["hold_out.share=0", "trainer.monitor=step"])
def test_early_stopping_with_nothing_to_watch_says_so(train, capsys, override):
    assert train("run", 3, override, early_stopping={"patience": 1}).steps == 3
    assert "early stopping has no effect" in capsys.readouterr().err


@pytest.fixture
def a_minute_a_step(monkeypatch):
    now, real = [0.0], stepping.update

    def update(*arguments):
        now[0] += 60
        return real(*arguments)

    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr(stepping, "update", update)


@pytest.mark.usefixtures("a_minute_a_step")
def test_a_run_that_pauses_equals_one_that_does_not(train):
    parts = [train("paused", 8, pause_after_minutes=2.5, validations=2) for _ in range(3)]
    assert [result.steps for result in parts] == [3, 6, 8]
    assert weights(parts[-1]) == weights(train("whole", 8, validations=2))


def test_a_run_goes_on_from_another_and_then_does_without_it(train):
    origin = train("origin", 6, validations=2)
    expected, midway = weights(origin), origin.run / "checkpoints/last-00000003.safetensors"
    branch = train("branch", 6, validations=2, resume_from=str(midway))
    assert weights(branch) == expected
    assert json.loads((branch.run / "metrics.jsonl").read_text().splitlines()[0])["step"] > 3
    assert weights(train("copy", 6, resume_from=str(origin.run))) == weights(origin) == expected
    shutil.rmtree(origin.run)
    assert train("copy", 7, resume_from=str(origin.run)).steps == 7


def test_only_a_last_checkpoint_can_be_resumed_from(train, tmp_path):
    other = train("other", 1)
    for origin in (tmp_path / "nowhere", other.model, next(other.run.glob("checkpoints/best-*"))):
        with pytest.raises(SayhearError, match="nothing can resume from it"):
            train("run", 2, resume_from=str(origin))


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, [1, 2]),
        ({"best_after_steps": 2}, [3, 4]),
        ({"best_every_epochs": 2}, [3, 4]),
        ({"best_every_epochs": 3}, [5, 6]),
        ({"monitor": "step"}, [7, 8]),
    ],
)
def test_which_validations_are_kept(train, scoring, settings, kept):
    scoring(*(n / 10 for n in range(1, 9)))
    result = train("run", 8, epoch_batches=2, validate_every_steps=1, keep_best=2, **settings)
    assert best(result) == kept


def test_a_run_that_ends_before_any_best_still_has_a_model(train, capsys):
    result = train("run", 2, best_after_steps=100, final_weights="best")
    assert (best(result), weights(result)) == ([], weights(train("last", 2, final_weights="last")))
    assert "none were kept as the best" in capsys.readouterr().err


@pytest.fixture
def offline_wandb(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR", "ARTIFACT_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    wandb = pytest.importorskip("wandb")
    yield wandb
    wandb.teardown()


@pytest.mark.usefixtures("offline_wandb")
def test_a_resumed_run_keeps_its_id_on_weights_and_biases(train, capsys):
    for steps in (2, 4):
        run = train("run", steps, wandb={"project": "tone-project", "mode": "offline"}).run
    assert "Weights & Biases" not in capsys.readouterr().err
    records = list(run.glob("wandb/offline-run-*/*.wandb"))
    assert {path.name for path in records} == {f"run-{(run / 'wandb-id').read_text()}.wandb"}
    assert all(word in path.read_bytes() for path in records for word in (b"tone-project", b"valid_cer", b"optimizer"))


def test_a_failure_of_weights_and_biases_only_warns(train, offline_wandb, monkeypatch, capsys):
    def refuse(**settings):
        raise RuntimeError("not logged in")

    monkeypatch.setattr(offline_wandb, "init", refuse)
    assert train("run", 2, wandb={"mode": "offline"}).steps == 2
    assert capsys.readouterr().err.count("not logged in") == 1


def test_a_missing_wandb_only_warns(train, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert train("run", 2, wandb={"mode": "offline"}).steps == 2
    assert "[wandb]" in capsys.readouterr().err
