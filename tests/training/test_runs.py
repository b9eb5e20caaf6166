import functools
import json
import os
import shutil
import signal
from pathlib import Path
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file
from tones import TINY, edit_rows, write_corpus

import sayhear
from sayhear import SayhearError
from sayhear.base.errors import Interrupted
from sayhear.nn.weights import write_tensors
from sayhear.training import loop
from sayhear.training import step as stepping


def train(data, out, overrides=(), **options):
    return sayhear.train("asr-small", data, out=out, overrides=[*TINY, *overrides], **{"device": "cpu"} | options)


def weights(run):
    return (Path(run) / "model/model.safetensors").read_bytes()


def logged(run, key):
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return {line["step"]: line[key] for line in lines if key in line}


@pytest.fixture
def at_step(monkeypatch):
    """Calls a function once, just before the given step."""

    def arrange(step, action):
        real, waiting = stepping.update, [action]

        def update(task, rules, batches, position, *settings):
            if position.step == step and waiting:
                waiting.pop()()
            return real(task, rules, batches, position, *settings)

        monkeypatch.setattr(stepping, "update", update)

    return arrange


def test_a_run_learns_and_leaves_its_files(trained, tmp_path):
    assert sayhear.evaluate(trained.model, write_corpus(tmp_path, seed=5)).wer < 0.05
    assert trained.steps == 200
    assert 200 * 5 < trained.audio_seconds < 200 * 8 / 0.9
    losses = list(logged(trained.run, "loss").values())
    assert losses[-1] < losses[0] / 10
    assert list(logged(trained.run, "valid_wer")) == list(range(20, 201, 20))
    assert sorted(path.name[:4] for path in (trained.run / "checkpoints").iterdir()) == ["best", "last", "last"]
    assert b"valid_wer" in next((trained.run / "tensorboard").iterdir()).read_bytes()


def test_the_saved_recipe_repeats_the_run(tone_corpus, tmp_path):
    first = train(tone_corpus, tmp_path / "a", steps=4, seed=3)
    sayhear.train(first.run / "recipe.yaml", out=tmp_path / "b")
    train(tone_corpus, tmp_path / "c", steps=4, seed=4)
    assert weights(tmp_path / "a") == weights(tmp_path / "b") != weights(tmp_path / "c")


JASPER = ["~model.encoder", "model.encoder={kind: jasper, blocks: [{channels: 16, kernel: 5, dropout: 0.1}]}"]


@pytest.mark.parametrize(
    "overrides",
    [[], ["trainer.accumulate=3", "data.workers=2"], [*JASPER, "optimizer.name=novograd", "optimizer.amsgrad=true"]],
)
def test_resumed_equals_uninterrupted(tone_corpus, tmp_path, at_step, overrides):
    whole = train(tone_corpus, tmp_path / "whole", overrides, steps=14)
    at_step(4, lambda: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(Interrupted, match="step 5"):
        train(tone_corpus, tmp_path / "cut", overrides, steps=14)
    assert sayhear.load(tmp_path / "cut").symbols == (" ", "a", "b", "c", "d", "")
    shutil.move(tmp_path / "cut", tmp_path / "moved")
    resumed = train(tone_corpus, tmp_path / "moved", overrides, steps=14)
    assert weights(resumed.run) == weights(whole.run)
    assert resumed.audio_seconds == whole.audio_seconds


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tone_corpus, tmp_path, capsys):
    expected = weights(train(tone_corpus, tmp_path, steps=20).run)
    newest = tmp_path / "checkpoints/last-00000020.safetensors"
    newest.write_bytes(newest.read_bytes()[:1000])
    assert weights(train(tone_corpus, tmp_path, steps=20).run) == expected
    assert "Resuming from step 18" in capsys.readouterr().err
    assert (tmp_path / "metrics.jsonl").read_text().count('"step": 20, "valid_loss"') == 1


def test_a_finished_run_repeats_its_result_and_can_go_on(tone_corpus, tmp_path):
    first = train(tone_corpus, tmp_path, steps=3)
    assert train(tone_corpus, tmp_path, steps=3) == first
    assert train(tone_corpus, tmp_path, steps=5).steps == 5


def test_minutes_run_the_whole_schedule(tone_corpus, tmp_path, monkeypatch, at_step):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    real = stepping.update

    def one_second(*arguments):
        now[0] += 1
        return real(*arguments)

    monkeypatch.setattr(stepping, "update", one_second)
    overrides = ["schedule.warmup_steps=5000", "trainer.log_every_steps=1"]
    result = train(tone_corpus, tmp_path, overrides, minutes=1)
    rates = list(logged(tmp_path, "lr").values())
    assert result.steps == 57
    assert rates[0] < max(rates) / 10 > rates[-1]
    assert max(rates) == pytest.approx(sayhear.train(tmp_path / "recipe.yaml", steps=9999, dry_run=True).peak_lr)
    assert train(tone_corpus, tmp_path, overrides, minutes=1).steps == 57
    assert train(tone_corpus, tmp_path, overrides, minutes=1.5).steps == 87


@pytest.mark.parametrize(("rule", "step"), [("best", 2), ("last", 4), ("auto", 4)])
def test_which_weights_the_model_gets(tone_corpus, tmp_path, monkeypatch, rule, step):
    scores = iter([0.9, 0.4, 0.5, 0.45])
    monkeypatch.setattr(loop, "validate_together", lambda *arguments: {"cer": next(scores)})
    result = train(tone_corpus, tmp_path, [f"trainer.final_weights={rule}", "trainer.keep_best=2"], steps=4)
    assert sorted(path.stem[-1] for path in tmp_path.glob("checkpoints/best-*")) == ["2", "4"]
    checkpoint = load_file(tmp_path / f"checkpoints/best-{step:08}.safetensors")
    assert torch.equal(load_file(result.model / "model.safetensors")["head.weight"], checkpoint["model.head.weight"])
    assert result.metrics["cer"] == {2: 0.4, 4: 0.45}[step]


@pytest.mark.parametrize(("clips", "held_out"), [(15, 1), (2, 1), (1, 0)])
def test_tiny_corpora_train(tmp_path, clips, held_out):
    data = write_corpus(tmp_path / "data", clips)
    assert train(data, None, dry_run=True).valid_utterances == held_out
    result = train(data, tmp_path / "run", steps=2)
    assert ("wer" in result.metrics) == bool(held_out)
    assert len(sayhear.load(result.model).log_probs(tmp_path / "data/0.wav"))


def test_a_clip_that_vanishes_mid_run_is_named_and_skipped(tmp_path, at_step):
    data = write_corpus(tmp_path / "data", 12)
    at_step(1, (tmp_path / "data/3.wav").unlink)
    result = train(data, tmp_path / "run", ["data.cache_megabytes=0", "hold_out.share=0"], steps=8)
    assert result.steps == 8
    assert sum("3.wav" in warning for warning in result.warnings) == 1
    assert json.loads((tmp_path / "run/problems.jsonl").read_text())["line"] == 4


def test_a_diverged_run_stops_and_keeps_finite_weights(tone_corpus, tmp_path):
    with pytest.raises(SayhearError, match="diverged"):
        train(tone_corpus, tmp_path, ["optimizer.lr=1e30", "trainer.clip_norm=null"], steps=60)
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "model/model.safetensors").values())


def test_other_work_is_never_overwritten(tmp_path, at_step):
    data = write_corpus(tmp_path / "data", 8)
    with pytest.raises(SayhearError, match="already holds other files"):
        train(data, tmp_path / "data", steps=1)

    def intrude():
        with pytest.raises(SayhearError, match="another process"):
            train(data, tmp_path / "run", steps=2)

    at_step(1, intrude)
    before = weights(train(data, tmp_path / "run", steps=2).run)
    with pytest.raises(SayhearError, match=r"optimizer\.lr \(.*now 0\.5\)"):
        train(data, tmp_path / "run", ["optimizer.lr=0.5"], steps=4)
    edit_rows(data, dict.fromkeys((0, 1), {"text": "dab"}))  # noqa: RUF024
    with pytest.raises(SayhearError, match="the training corpus"):
        train(data, tmp_path / "run", steps=4)
    assert weights(tmp_path / "run") == before


def test_without_out_each_run_finds_its_own_folder(tone_corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [train(tone_corpus, None, steps=1, seed=seed).run.name for seed in (0, 1, 0)]
    assert names == ["asr-small", "asr-small-2", "asr-small"]


def test_shards_train_to_the_same_weights_as_files(tone_corpus, tmp_path):
    sayhear.pack(tone_corpus, tmp_path / "shards", shards=3)
    from_files, from_shards = (
        train(tone_corpus, tmp_path / "a", steps=5),
        train(tmp_path / "shards", tmp_path / "b", steps=5),
    )
    assert weights(from_files.run) == weights(from_shards.run)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("keys", [[], ["trainer.compile=true"]])
def test_a_gpu_run_learns_and_its_model_runs_on_the_cpu(tone_corpus, tmp_path, keys):
    train(tone_corpus, tmp_path, steps=100, device="cuda")
    result = train(tone_corpus, tmp_path, keys, steps=250, device="cuda")
    assert sayhear.evaluate(result.model, tone_corpus, device="cpu", include_trained=True).wer < 0.05


def test_a_run_may_go_on_compiled_and_takes_the_same_course(tone_corpus, tmp_path, monkeypatch):
    graphs, keys = [], ["model.encoder.dropout=0", "trainer.log_every_steps=1", "schedule.shape=constant"]
    keys += ["schedule.warmup_share=null", "schedule.hold_share=null"]
    counting = functools.partial(torch.compile, backend=lambda graph, inputs: graphs.append(graph) or graph.forward)
    monkeypatch.setattr(torch, "compile", counting)
    plain = train(tone_corpus, tmp_path / "plain", keys, steps=5)
    train(tone_corpus, tmp_path / "run", keys, steps=2)
    compiled = train(tone_corpus, tmp_path / "run", [*keys, "trainer.compile=true"], steps=5)
    assert len(graphs) > 1  # the first only tries the compiler
    assert logged(compiled.run, "loss") == pytest.approx(logged(plain.run, "loss"), rel=1e-4)


def test_a_missing_compiler_is_named_before_the_first_step(tone_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "compile", mock.Mock(side_effect=RuntimeError("no g++\nand a long trace")))
    with pytest.raises(SayhearError, match=r"trainer.compile: cannot compile here \(no g\+\+\); install a C\+\+"):
        train(tone_corpus, tmp_path / "run", ["trainer.compile=true"], steps=2)
    assert not (tmp_path / "run").exists()


def test_each_validation_corpus_is_scored_alone_too(trained, tone_corpus, tmp_path):
    right, wrong = (write_corpus(tmp_path / name, texts=["ab", "cd", "da"]) for name in ("right", "wrong"))
    edit_rows(wrong, {row: {"text": "bbb"} for row in range(3)})
    options = {"init": trained.model, "out": tmp_path / "run", "steps": 1, "overrides": ["optimizer.lr=1e-9"]}
    metrics = sayhear.train("finetune", tone_corpus, valid=[right, wrong], **options).metrics
    assert (metrics["wer_1"], metrics["wer_2"], metrics["wer"]) == (0, 1, 0.5)


def test_weights_without_a_last_checkpoint_and_foreign_markers_are_kept(tone_corpus, tmp_path):
    before = weights(train(tone_corpus, tmp_path / "run", steps=2).run)
    train(tone_corpus, tmp_path / "run", steps=1)
    assert "steps: 2" in (tmp_path / "run/recipe.yaml").read_text()
    for path in tmp_path.glob("run/checkpoints/last-*"):
        path.unlink()
    (tmp_path / "run.json").write_text('{"format_version": 1}')
    for folder, message in ((tmp_path / "run", "no last checkpoint"), (tmp_path, "is no run")):
        for dry_run in (False, True):
            with pytest.raises(SayhearError, match=message):
                train(tone_corpus, folder, steps=1, dry_run=dry_run)
    assert weights(tmp_path / "run") == before


def test_a_clip_that_has_gone_since_is_named_on_resuming(tmp_path):
    data = write_corpus(tmp_path / "data", 8)
    train(data, tmp_path / "run", steps=1)
    (tmp_path / "data/5.wav").unlink()
    with pytest.raises(SayhearError, match=r"1 clip of it can no longer be used.*5\.wav"):
        train(data, tmp_path / "run", steps=2)


def test_clips_given_twice_are_noticed(tone_corpus):
    plan = train([tone_corpus, tone_corpus], None, valid=tone_corpus, dry_run=True)
    assert plan.utterances == 60
    assert all(
        any(part in w for w in plan.warnings)
        for part in ("60 duplicate", "not scored, as the same audio is trained on: 60 clips")
    )


def test_a_short_run_that_diverges_is_no_success(tone_corpus, tmp_path):
    with pytest.raises(SayhearError, match="diverged"):
        train(tone_corpus, tmp_path, ["optimizer.name=sgd", "optimizer.lr=1e30", "trainer.clip_norm=null"], steps=3)


def test_weights_are_as_readable_as_other_files(trained, tmp_path):
    model = sayhear.import_model(trained.model, tmp_path / "model")
    write_tensors(model / "model.safetensors", {"one": torch.ones(1)})
    assert len({path.stat().st_mode for path in model.iterdir()}) == 1
