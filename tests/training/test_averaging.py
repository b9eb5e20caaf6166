"""Kaldi's methods on the other models: averaging, dropout schedules and combination."""

import dataclasses
import json
import os
import signal
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from small_voice import QUIET, TINY_VOICE
from tones import TINY, write_corpus

import sayhear
from sayhear.base.errors import Interrupted
from sayhear.nn.layers import Dropout
from sayhear.training import step as stepping
from sayhear.training import strategies, validation
from sayhear.training.averaging import AveragingConfig, RoundPlan, Visits
from sayhear.training.optim.schedules import DropoutSchedule

RAMP = "trainer.averaging={jobs_initial: 1, jobs_final: 3, steps: 3, processes: 1}"


def train(data, out, steps, *overrides):
    return sayhear.train("asr-small", data, out=out, steps=steps, device="cpu", overrides=[*TINY, *overrides])


def weights(run):
    return load_file(Path(run, "model/model.safetensors"))


def same(first, second, **tolerance):
    torch.testing.assert_close(weights(first), weights(second), **tolerance or {"rtol": 0, "atol": 0})


def logged(run, key):
    lines = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [line[key] for line in lines if key in line]


@given(first=st.integers(1, 4), more=st.integers(0, 6), each=st.integers(1, 9), total=st.integers(1, 300))
def test_rounds_take_exactly_the_steps_asked_for_and_each_visit_once(first, more, each, total):
    plan = RoundPlan(AveragingConfig(jobs_initial=first, jobs_final=first + more), Visits(each, each, 5), None)
    found = list(plan.rest(total=total))
    taken = [round_.job_data(job) for round_ in found for job in range(round_.jobs)]
    assert [step for data in taken for step in range(data.first_step, data.first_step + data.steps)] == list(
        range(total)
    )
    assert [data.visit for data in taken] == list(range(len(taken))) and all(0 < data.steps <= each for data in taken)
    jobs = [round_.jobs for round_ in found[:-1]]
    assert jobs == sorted(jobs) and set(jobs) <= set(range(first, first + more + 1))


def test_one_step_of_sgd_in_each_job_is_gradient_averaging(tone_corpus, tmp_path):
    steady = ["model.encoder.dropout=0", "spec_augment.time_masks_per_second=0", "model.features.dither=0"]
    steady += [
        "loss.per=batch",
        "~optimizer",
        "optimizer={name: sgd, lr: 0.01}",
        "~schedule",
        "trainer.epoch_batches=4",
    ]
    jobs = (
        "trainer.averaging={jobs_initial: 2, jobs_final: 2, steps: 1, processes: 1, best_first: false, tolerance: 1e9}"
    )
    train(tone_corpus, tmp_path / "jobs", 6, *steady, jobs, "trainer.clip_norm=null", "optimizer.lr=0.0001")
    train(
        tone_corpus,
        tmp_path / "one",
        3,
        *steady,
        "trainer.accumulate=2",
        "trainer.clip_norm=null",
        "optimizer.lr=0.0002",
    )
    same(tmp_path / "jobs", tmp_path / "one", atol=1e-5, rtol=0)


def test_a_recogniser_learns_with_all_of_them(tone_corpus, tmp_path):
    methods = [
        "trainer.max_change=5",
        "trainer.dropout_schedule=*blocks*=0,0.2@0.25,0",
        "trainer.combine={max_models: 4}",
    ]
    result = train(tone_corpus, tmp_path / "run", 300, RAMP, *methods)
    assert result.steps == 300 and not [note for note in result.warnings if "too little" not in note]
    assert sayhear.evaluate(result.model, write_corpus(tmp_path, seed=5)).wer < 0.1
    assert sorted(set(logged(result.run, "jobs"))) == [1, 2, 3] and 0.19 < max(logged(result.run, "dropout")) <= 0.2


def test_a_voice_is_the_same_from_one_process_or_two(tone_corpus, tmp_path):
    for count in (1, 2):
        overrides = [
            *TINY_VOICE,
            *QUIET,
            RAMP,
            f"trainer.averaging.processes={count}",
            "trainer.averaging.jobs_initial=2",
        ]
        sayhear.train(
            "voice-small", tone_corpus, out=tmp_path / str(count), steps=14, device="cpu", overrides=overrides
        )
    same(tmp_path / "1", tmp_path / "2")


def test_a_round_that_is_interrupted_is_run_again(tone_corpus, tmp_path, monkeypatch):
    train(tone_corpus, tmp_path / "whole", 24, RAMP, "trainer.combine=true")
    real, waiting = stepping.update, [True]

    def update(task, rules, batches, position, *settings):
        if position.step == 14 and waiting and waiting.pop():
            os.kill(os.getpid(), signal.SIGTERM)
        return real(task, rules, batches, position, *settings)

    monkeypatch.setattr(stepping, "update", update)
    with pytest.raises(Interrupted, match="Stopped at step 12"):
        train(tone_corpus, tmp_path / "parts", 24, RAMP, "trainer.combine=true")
    train(tone_corpus, tmp_path / "parts", 24, RAMP, "trainer.combine=true")
    same(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.parametrize("loss", [float("inf"), 1e3])
def test_a_job_that_fails_is_left_out(tone_corpus, tmp_path, monkeypatch, capsys, loss):
    real, kept = strategies.run_jobs, []

    def run_jobs(*arguments):
        jobs = real(*arguments)
        zeros = {name: 0 * tensor for name, tensor in jobs[1].tensors.items()}
        kept[:] = jobs[0].tensors, jobs[2].tensors
        return [jobs[0], dataclasses.replace(jobs[1], loss=loss, tensors=zeros), jobs[2]]

    monkeypatch.setattr(strategies, "run_jobs", run_jobs)
    settings = ["trainer.averaging.jobs_initial=3", "trainer.averaging.tolerance=100", "trainer.final_weights=last"]
    train(tone_corpus, tmp_path / "run", 18, RAMP, *settings)
    assert logged(tmp_path / "run", "jobs_averaged") == [1, 2] and "job 2 is left out" in capsys.readouterr().err
    wanted = sum(job["model.head.weight"] for job in kept) / 2
    torch.testing.assert_close(weights(tmp_path / "run")["head.weight"], wanted)


def test_the_final_model_is_the_running_mean_that_scores_best(tone_corpus, tmp_path, monkeypatch):
    scores, heads, real = iter([3.0, 2.0, 1.0, 1.5]), [], validation.validate

    def validate(task, eval_set, group=None):
        if group:  # an ordinary validation, and not the scoring of a mean
            return real(task, eval_set, group)
        heads.append(task.model.head.weight.detach().clone())
        return {"loss": next(scores)}

    monkeypatch.setattr(validation, "validate", validate)
    every = ["trainer.combine={max_models: 4}", "trainer.save_every_steps=2", "trainer.keep_last=9"]
    result = train(tone_corpus, tmp_path / "run", 32, *every)
    last = [
        load_file(result.run / f"checkpoints/last-{step:08}.safetensors")["model.head.weight"] for step in (32, 30, 28)
    ]
    torch.testing.assert_close(weights(result.run)["head.weight"], sum(last) / 3)
    assert result.metrics["models_combined"] == 3 and len(heads) == 4 and not list(result.run.glob("checkpoints/part*"))
    assert train(tone_corpus, tmp_path / "run", 32, *every).metrics == result.metrics
    torch.testing.assert_close(weights(result.run)["head.weight"], sum(last) / 3)


def test_later_patterns_win_and_frames_drop_whole():
    dropouts = {name: Dropout(0.3) for name in ("lstm1.dropout", "lstm2.dropout", "top[1]", "other")}
    schedule = DropoutSchedule("lstm*=0,1  lstm2*=0.5,0.5 top[1]=0,0 gru*=0,0", True, dropouts)
    schedule.apply(0.25)
    assert [layer.rate for layer in dropouts.values()] == [0.25, 0.5, 0, 0.3] and "'gru*'" in schedule.warnings[0]
    kept = dropouts["lstm2.dropout"](torch.ones(4, 50, 8))
    assert set(kept.sum(2).flatten().tolist()) == {0, 16} and not dropouts["other"].per_frame
