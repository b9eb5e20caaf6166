import numpy as np
import pytest
import torch
from tones import TINY

from sayhear.commands.recipes import Options, load_recipe
from sayhear.tasks.prepare import prepare
from sayhear.training.config import TrainerConfig
from sayhear.training.loop import RunLength
from sayhear.training.optim.update_rules import standard_rule
from sayhear.training.step import StepContext, update
from sayhear.training.task import Batch, Position

STEADY = [*TINY, "model.encoder.dropout=0", "spec_augment.time_masks_per_second=0"]


def change(corpus, groups, overrides=(), spoil=False, **settings):
    """How one step of plain SGD at rate 1 moves the model."""
    setup = prepare(load_recipe("asr-small", Options(data=corpus, device="cpu"), [*STEADY, *overrides]), print).setup
    model, rows = setup.task.model, setup.train.dataset.corpus
    batches = [Batch(setup.train.loader.load(group, None), [rows[row] for row in group]) for group in groups]
    if spoil:
        batches[-1].audio.samples[0, 5] = np.inf
    before = [tensor.clone() for tensor in model.state_dict().values()]
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    rule = standard_rule(setup.task, setup.task.phases()[0], optimizer, TrainerConfig(steps=1, **settings))
    result = update(setup.task, [rule], batches, Position(0, 1), StepContext())
    moves = [(new - old).flatten() for new, old in zip(model.state_dict().values(), before, strict=True)]
    return torch.cat(moves), result


@pytest.mark.parametrize("per", ["token", "clip", "clip_token"])
def test_accumulating_uneven_batches_equals_one_batch(tone_corpus, per):
    whole, one = change(tone_corpus, [range(7)], [f"loss.per={per}"])
    parts, many = change(tone_corpus, [[0], [1, 2], [3, 4, 5, 6]], [f"loss.per={per}"])
    assert many.loss == pytest.approx(one.loss, rel=1e-5)
    assert (parts - whole).norm() < 1e-4 * whole.norm()


def test_clipping(tone_corpus):
    free, result = change(tone_corpus, [range(4)])
    assert free.norm() == pytest.approx(result.grad_norm, rel=1e-4)
    assert change(tone_corpus, [range(4)], clip_norm=0.25)[0].norm() == pytest.approx(0.25, rel=1e-3)
    assert change(tone_corpus, [range(4)], clip_value=0.01)[0].abs().max() == pytest.approx(0.01, rel=1e-3)


def test_max_change_limits_each_layer_and_then_the_whole(tone_corpus):
    free, _ = change(tone_corpus, [range(4)])
    assert torch.equal(change(tone_corpus, [range(4)], max_change=1e3, max_layer_change=1e3)[0], free)
    torch.testing.assert_close(change(tone_corpus, [range(4)], max_change=0.25)[0], 0.25 * free / free.norm())
    model = prepare(load_recipe("asr-small", Options(data=tone_corpus, device="cpu"), STEADY), print).setup.task.model
    owners = [name.rpartition(".")[0] for name, tensor in model.state_dict().items() for _ in range(tensor.numel())]
    owners = torch.from_numpy(np.unique(owners, return_inverse=True)[1])
    lengths = torch.zeros(owners.max() + 1).index_add_(0, owners, free.square()).sqrt()
    wanted = free * ((limit := float(lengths[lengths > 0].median())) / lengths[owners]).clamp(max=1)
    both, _ = change(tone_corpus, [range(4)], max_layer_change=limit, max_change=limit)
    torch.testing.assert_close(both, wanted * limit / wanted.norm())


def test_a_step_that_is_not_finite_changes_neither_weights_nor_statistics(tone_corpus):
    jasper = ["~model.encoder", "model.encoder={kind: jasper, blocks: [{channels: 8}]}"]
    moves, result = change(tone_corpus, [[0, 1], [2]], jasper, spoil=True)
    assert not result.applied
    assert not moves.any()


def test_a_time_limit_holds_when_the_machine_slows_down(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("sayhear.training.loop.time.monotonic", lambda: now[0])
    length, step, shares = RunLength(TrainerConfig(minutes=1)), 0, []
    length.closing_seconds = 2
    while step < (total := length.total(step)):
        shares.append(step / total)
        now[0] += 0.1 if now[0] < 30 else 0.4
        step += 1
    assert 54.5 < now[0] <= 55.4  # less the closing, and three seconds to exit
    assert shares == sorted(shares)
    assert shares[-1] > 0.98
