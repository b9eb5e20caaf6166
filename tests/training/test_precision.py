import json
import shutil

import pytest
import torch
from small_wav2vec2 import SAVED, SMALL
from tones import TINY

import sayhear
from sayhear import SayhearError
from sayhear.commands.recipes import Options, load_recipe
from sayhear.tasks.ctc.folder import open_model
from sayhear.tasks.prepare import prepare
from sayhear.training import precision
from sayhear.training.precision import LossScale, LossScaleConfig, choose_precision
from sayhear.training.task import Position

CPU = torch.device("cpu")
FORCED = ["trainer.force_precision=true", "trainer.log_every_steps=1", "trainer.final_weights=last"]
JASPER = (
    "model.encoder={kind: jasper, norm: NORM, blocks: [{channels: 16, kernel: 5, separable: true, squeeze_ratio: 2}]}"
)


def lines(run, key):
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return [(row["step"], row[key]) for row in rows if key in row]


def fp16_run(corpus, out, steps, *overrides):
    overrides = [*TINY, *FORCED, "trainer.precision=fp16", "data.batch_seconds=3", *overrides]
    return sayhear.train("asr-small", corpus, out=out, steps=steps, device="cpu", overrides=overrides)


def test_a_slow_half_precision_is_used_only_if_forced(monkeypatch):
    monkeypatch.setattr(precision, "is_fast", lambda name, device: False)
    chosen, [warning] = choose_precision("bf16", False, CPU, "")
    assert chosen.name == "float32" and "no fast bf16" in warning and "trainer.force_precision=true" in warning
    assert choose_precision("fp16", True, CPU, "") == (precision.Precision("fp16"), [])
    assert choose_precision("auto", False, CPU, "") == (precision.Precision("float32"), [])
    monkeypatch.setattr(precision, "is_fast", lambda name, device: True)
    assert choose_precision("auto", False, CPU, "")[0].name == "bf16"


def test_a_loss_scale_that_goes_unused_is_said(tone_corpus):
    overrides = [*TINY, "trainer.precision=auto", "trainer.loss_scale.initial=64"]
    plan = sayhear.train("asr-small", tone_corpus, device="cpu", overrides=overrides, dry_run=True)
    assert any("loss_scale has no effect" in warning for warning in plan.warnings)


@pytest.mark.parametrize("name", ["bf16", "fp16"])
@pytest.mark.parametrize("preset", ["asr-small", "wav2vec2-pretrain"])
def test_losses_and_features_stay_in_float32(tone_corpus, preset, name):
    loaded = load_recipe(preset, Options(data=tone_corpus, device="cpu"), TINY if preset == "asr-small" else SMALL)
    setup = prepare(loaded, print).setup
    [batch] = next(setup.train.steps(0))
    with precision.Precision(name).autocast():
        features, _ = setup.task.model.features(*batch.on(CPU))
        assert features.dtype == setup.task.loss(batch, Position(0, 1)).total.dtype == torch.float32


def test_the_scale_doubles_after_clean_steps_and_stops_at_its_minimum():
    config, scale = LossScaleConfig(growth_steps=2, minimum=2), LossScale(value=4)
    scale.grow(config)
    assert (scale.shrink(config), scale.shrink(config), scale.value) == (True, False, 2)
    scale.grow(config)
    assert scale.value == 2
    scale.grow(config)
    assert scale.value == 4


def test_an_overflow_skips_the_step_and_lowers_the_scale(tone_corpus, tmp_path):
    huge = "trainer.loss_scale.initial=1.0e+30"
    one, three = (fp16_run(tone_corpus, tmp_path / str(steps), steps, huge) for steps in (1, 3))
    assert lines(three.run, "loss_scale") == [(1, 5e29), (2, 2.5e29), (3, 1.25e29)]
    assert three.audio_seconds == 0 and any("no step" in warning for warning in three.warnings)
    torch.testing.assert_close(*(open_model(run.model)[0].state_dict() for run in (one, three)), atol=0, rtol=0)


def test_the_scaler_resumes_with_the_run(tone_corpus, tmp_path):
    overrides = ["trainer.loss_scale={initial: 65536, growth_steps: 3}", "trainer.validations=2"]
    whole = fp16_run(tone_corpus, tmp_path / "whole", 22, *overrides)
    assert lines(whole.run, "overflow") and whole.audio_seconds > 0
    shutil.copytree(whole.run, tmp_path / "cut")
    (tmp_path / "cut/checkpoints/last-00000022.safetensors").unlink()
    resumed = fp16_run(tone_corpus, tmp_path / "cut", 22, *overrides)
    assert lines(resumed.run, "loss_scale") == lines(whole.run, "loss_scale")
    torch.testing.assert_close(*(open_model(run.model)[0].state_dict() for run in (whole, resumed)), atol=0, rtol=0)


def test_overflows_at_the_lowest_scale_end_the_run(tone_corpus, tmp_path):
    with pytest.raises(SayhearError, match="diverged"):
        fp16_run(tone_corpus, tmp_path / "run", 6, "trainer.loss_scale={initial: 1.0e+30, minimum: 1.0e+30}")


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))],
)
@pytest.mark.parametrize("family", ["gated", "batch", "group", "finetune", "pretrain"])
def test_half_precision_follows_float32_and_keeps_float32_weights(tone_corpus, tmp_path, family, device):
    (jasper := tmp_path / "jasper.yaml").write_text("data: {batch_seconds: 4}\ntrainer: {tensorboard: false}\n")
    recipe, init, overrides = {
        "gated": ("asr-small", None, TINY),
        "finetune": ("wav2vec2-finetune", SAVED / "base", ["data.batch_seconds=4"]),
        "pretrain": ("wav2vec2-pretrain", None, [f"{key}={json.dumps(value)}" for key, value in SMALL.items()]),
    }.get(family, (jasper, None, [JASPER.replace("NORM", family)]))
    first = {}
    for name in ("float32", "bf16", "fp16"):
        changes = [*overrides, *FORCED, f"trainer.precision={name}"] + ["trainer.loss_scale.initial=4"] * (
            name == "fp16"
        )
        result = sayhear.train(
            recipe, tone_corpus, init=init, out=tmp_path / name, steps=1, device=device, overrides=changes
        )
        first[name] = [lines(result.run, key)[0][1] for key in ("loss", "grad_norm")]
        assert b"F16" not in (result.model / "model.safetensors").read_bytes().partition(b"}}")[0]
    for name in ("bf16", "fp16"):
        assert first[name] != first["float32"]
        assert first[name] == pytest.approx(first["float32"], rel=0.15)
