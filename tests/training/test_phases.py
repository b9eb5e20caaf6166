"""A task with two phases, on a toy GAN whose generator learns to shift noise to where the real samples lie."""

import time
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn

from sayhear.training.config import TrainerConfig
from sayhear.training.loop import Callbacks, Trainer
from sayhear.training.metrics import read_log
from sayhear.training.optim.optimizers import OptimizerConfig
from sayhear.training.optim.schedules import ScheduleConfig
from sayhear.training.setup import TrainSetup
from sayhear.training.step import StepContext, update
from sayhear.training.task import Loss, Phase, Position, Task

REAL_MEAN = 3.0


@dataclass
class Samples:
    values: torch.Tensor
    seconds = 1.0
    names = ("samples",)
    size = 1

    def halves(self):
        return []


class SampleLoader:
    steps_per_epoch = 10

    def preload(self):
        pass

    def visit(self, data):
        for step in range(data.first_step, data.first_step + data.steps):
            yield [Samples(REAL_MEAN + torch.randn(32, 1, generator=torch.Generator().manual_seed(step)))]


class ToyGan(Task):
    monitor = "loss"

    def __init__(self):
        torch.manual_seed(0)
        self.model = nn.ModuleDict({"generator": nn.Linear(1, 1), "discriminator": nn.Linear(1, 1)})

    def phases(self):
        losses = {"discriminator": self.discriminator_loss, "generator": self.loss}
        return [Phase(name, dict(self.model[name].named_parameters(name)), loss) for name, loss in losses.items()]

    def fake(self, batch):
        return self.model.generator(torch.randn_like(batch.values))

    def discriminator_loss(self, batch, position):
        real, fake = self.model.discriminator(batch.values), self.model.discriminator(self.fake(batch))
        return Loss((F.softplus(-real) + F.softplus(fake)).sum(), len(real), {})

    def loss(self, batch, position):
        return Loss(F.softplus(-self.model.discriminator(self.fake(batch))).sum(), len(batch.values), {})

    def evaluate(self, batch):
        return {}

    def metrics(self, counts):
        return {}

    def save(self, folder):
        folder.mkdir(exist_ok=True)
        save_file(self.model.state_dict(), folder / "model.safetensors")


class OnePhase(ToyGan):
    phases = Task.phases


class Crash(Callbacks):
    def on_save(self, state):
        if state.step == 40:
            raise ZeroDivisionError


def setup_of(task, optimizer="adam"):
    config = TrainerConfig(steps=100, validations=5, tensorboard=False)
    return TrainSetup(task, SampleLoader(), None, config, OptimizerConfig(name=optimizer, lr=0.04), ScheduleConfig(), 0)


def train(task, run, *callbacks):
    run.mkdir(exist_ok=True)
    Trainer(setup_of(task), run, callbacks).fit(time.monotonic())
    return load_file(run / "checkpoints/last-00000100.safetensors")


def test_two_phases_train_and_resume_bit_for_bit(tmp_path, capsys):
    whole = train(ToyGan(), tmp_path / "whole")
    assert float(whole["model.generator.bias"]) == pytest.approx(REAL_MEAN, abs=1)
    assert {"optimizers.discriminator.0.exp_avg", "optimizers.generator.0.exp_avg"} <= whole.keys()
    first = next(read_log(tmp_path / "whole/metrics.jsonl"))
    assert first["loss"] == pytest.approx(first["discriminator_loss"] + first["generator_loss"])

    with pytest.raises(ZeroDivisionError):
        train(ToyGan(), tmp_path / "cut", Crash())
    torch.testing.assert_close(train(ToyGan(), tmp_path / "cut"), whole, rtol=0, atol=0)
    assert "Resuming from step 40" in capsys.readouterr().err


def test_each_phase_moves_only_its_own_weights_by_its_own_loss():
    task, by_hand = ToyGan(), ToyGan()
    task.fake = lambda batch: task.model.generator(-batch.values)
    by_hand.fake = lambda batch: by_hand.model.generator(-batch.values)
    batch = Samples(torch.linspace(2, 4, 8)[:, None])
    rules = setup_of(task, "sgd").build_rules()
    for step in range(2):
        update(task, rules, [batch], Position(step, 2), StepContext())
        for phase in by_hand.phases():
            weights = list(phase.parameters.values())
            gradients = torch.autograd.grad(phase.loss(batch, None).total / 8, weights)
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.data -= 0.04 * gradient
    torch.testing.assert_close(task.model.state_dict(), by_hand.model.state_dict())


def test_one_phase_keeps_the_released_names_in_a_checkpoint(tmp_path):
    names = [name for name in train(OnePhase(), tmp_path / "run") if not name.startswith("model.")]
    assert sorted(names) == [f"optimizer.{n}.{key}" for n in range(4) for key in ("exp_avg", "exp_avg_sq", "step")]
