"""Properties of chunks, of the natural gradient and of the other parts of a hybrid's training."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_hybrid import BLSTM, TDNN, write_alignments, write_xconfig
from tones import say

import sayhear
from sayhear.models.nnet3.learner import Learner
from sayhear.models.nnet3.natural_gradient import Preconditioner, Settings
from sayhear.models.nnet3.trainable import towards_semi_orthogonal
from sayhear.tasks.hybrid import chunks
from sayhear.tasks.hybrid.chunks import ChunkShape, Targets, UtteranceChunks, Utterances
from sayhear.tasks.hybrid.network import TransformEstimate
from sayhear.tasks.hybrid.task import ChunkLoader
from sayhear.tasks.hybrid.xconfig.layers import expand
from sayhear.tasks.hybrid.xconfig.stages import build_stages
from sayhear.training.averaging import JobData


def learner(xconfig):
    torch.manual_seed(0)
    return Learner(build_stages(expand(xconfig, "xconfig", {"output": 3}, False, []), Path(), []))


@given(
    lengths=st.lists(st.integers(40, 90), min_size=6, max_size=9),
    labels=st.integers(1, 5),
    stride=st.integers(1, 3),
    archives=st.integers(1, 3),
    pooled=st.booleans(),
)
def test_an_epoch_labels_every_frame_once_beside_its_own_features(lengths, labels, stride, archives, pooled):
    lengths = [*lengths, 1, 2]

    def load(key):
        frames = 1000 * int(key) + np.arange(lengths[int(key)])[:, None]
        return frames.astype(np.float32), None, Targets(frames, None)

    data = Utterances([str(number) for number in range(len(lengths))], np.array(lengths), load, 0.01)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "_FRAMES_IN_A_POOL", 10_000 * pooled)
        source = UtteranceChunks(data, np.array([1]), ChunkShape(labels, stride, (2, 1), (3, 0), (0, 0)), archives, 0)
    feed, seen = ChunkLoader(source, 2, 2, 10, 0), []
    for visit in range(2 * archives, 4 * archives):
        for batch in (batch for step in feed.visit(JobData(visit, 0, 2, False)) for batch in step):
            wanted, first = batch.classes[:, :, 0], batch.labelled.start
            seen += wanted[batch.real].tolist()
            assert np.array_equal(batch.inputs[:, batch.labelled, 0], wanted) and first == 2 + batch.extra[0, 0]
            before = np.maximum(wanted[:, 0] - first, wanted[:, 0] // 1000 * 1000)
            assert np.array_equal(batch.inputs[:, 0, 0][batch.real[:, 0]], before[batch.real[:, 0]])
    assert sorted(seen) == [
        1000 * row + frame for row, count in enumerate(lengths) if row != 1 for frame in range(count)
    ]
    assert source.held_out(1000).names == ["1"]


@given(
    stride=st.integers(1, 4), labels=st.integers(1, 4), before=st.integers(0, 5), xconfig=st.sampled_from([TDNN, BLSTM])
)
def test_some_frames_of_the_output_are_those_of_all(stride, labels, before, xconfig):
    network = learner(xconfig.replace("dim=3", "dim=3 param-stddev=1")).eval().network
    features, first = torch.randn(2, 40, 5), network.context[0] + before
    some = network(features, None, range(first, first + labels * stride, stride))
    torch.testing.assert_close(some, network(features)[:, before : before + labels * stride : stride])


@pytest.mark.parametrize("xconfig", [TDNN, BLSTM.replace("top dim=8", "top dim=8 bottleneck-dim=3")])
def test_plain_gradients_are_the_slope_of_the_loss(xconfig):
    model = learner(xconfig.replace("output dim=3", "output dim=3 param-stddev=1")).double().train()
    features, weights = torch.randn(3, 20, 5).double(), list(model.parameters())
    model.begin_job(natural=False)

    def loss():
        torch.manual_seed(1)
        return -model.network(features)[:, :, 0].mean()

    model.backward(loss(), 0)
    with torch.no_grad():
        for weight in weights:
            direction, before = torch.randn(weight.shape, generator=torch.Generator().manual_seed(2)).double(), loss()
            weight += 1e-7 * direction
            assert float(loss() - before) / 1e-7 == pytest.approx(float((weight.grad * direction).sum()), 1e-3, 1e-6)


def test_the_preconditioner_approaches_the_smoothed_inverse_covariance():
    torch.manual_seed(0)
    deviations, (turn, _) = torch.tensor([30.0, 20, 10, *[1] * 37]), torch.linalg.qr(torch.randn(40, 40))
    preconditioner, covariance = Preconditioner(Settings(rank=5)), turn.T * deviations**2 @ turn
    for _ in range(200):
        ours = preconditioner(rows := torch.randn(256, 40) * deviations @ turn)
        assert float(ours.norm() / rows.norm()) == pytest.approx(1, 1e-4)
    wanted = rows @ torch.linalg.inv(covariance + 4 * covariance.trace() / 40 * torch.eye(40))
    assert (ours / ours.norm() - wanted / wanted.norm()).norm() < 0.05
    for odd in (
        torch.zeros(9, 4),
        torch.ones(1, 4),
        1e-25 * torch.randn(9, 4),
        1e15 * torch.randn(9, 4),
        torch.ones(9, 1),
    ):
        preconditioner = Preconditioner(Settings(rank=5))
        assert all(preconditioner(odd).isfinite().all() for _ in range(30))


@pytest.mark.parametrize(("shape", "scale"), [((6, 30), -1), ((30, 6), 1.0)])
def test_a_constrained_matrix_becomes_semi_orthogonal(shape, scale):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) / 6
    for _ in range(20):
        towards_semi_orthogonal(matrix, scale)
    values = torch.linalg.svdvals(matrix)
    torch.testing.assert_close(values, torch.full((6,), scale if scale > 0 else float(values[0])))


def test_self_repair_revives_a_dead_unit():
    model = learner("input dim=5 name=input\nrelu-layer name=a dim=2 bias-stddev=0\noutput-layer name=output").train()
    model.components[0].BiasParams.data[:] = torch.tensor([-100, 0])
    model.begin_job(natural=False)
    for _ in range(2):
        model.zero_grad()
        model.backward(0 * model.network(torch.randn(10, 20, 5)).sum(), 0)
    assert model.components[0].BiasParams.grad.tolist() == pytest.approx([-200 * 1e-5, 0])


def test_the_transform_copes_with_inputs_that_repeat():
    torch.manual_seed(0)
    classes = torch.randint(3, (3000, 1))
    frames = torch.randn(3000, 4) + 3 * torch.eye(3, 4)[classes[:, 0]] + 5
    (estimate := TransformEstimate(6, 4)).add(
        frames := torch.cat([frames, frames[:, :1], 0 * frames[:, :1]], 1), classes, torch.ones(3000, 1)
    )
    matrix = estimate.matrix(6)
    moved = frames @ matrix[:, :-1].T + matrix[:, -1]
    assert moved.mean(0).abs().max() < 1e-3 and torch.linalg.svdvals(matrix[:, :-1]).max() < 5.001
    assert moved.var(0)[:2].min() > 2 and moved.var(0)[2:].max() < 0.01


def test_a_folder_without_features_trains_from_its_audio(nnet3):
    Path("data/feats.scp").unlink()
    Path("data/utt2spk").unlink()
    Path("conf").mkdir()
    Path("conf/mfcc.conf").write_text("--num-ceps=5")
    texts, ids = (
        {f"u{number}": "".join(np.random.default_rng(number).permutation(list("abcabc"))) for number in range(20)},
        {},
    )
    for key, text in texts.items():
        soundfile.write(f"{key}.wav", samples := say(text), 16000)
        letters = np.clip((np.arange(1 + (len(samples) - 400) // 160) * 160 - 400) // 2000, 0, 5)
        ids[key] = 1 + 2 * np.array(["abc".index(letter) for letter in text])[letters]
    Path("data/wav.scp").write_text("".join(f"{key} {key}.wav\n" for key in texts))
    write_alignments(ids)
    write_xconfig(TDNN)
    assert "computed from its audio" in nnet3().err
    heard = sayhear.load("exp/model", device="cpu").log_probs("u3.wav").argmax(1)
    assert np.mean(heard == ids["u3"] // 2) > 0.8


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("xconfig", [TDNN, BLSTM])
def test_a_gpu_learns_as_the_cpu_does(nnet3, xconfig):
    losses = []
    for choice in ("no", "yes"):
        write_xconfig(xconfig.replace("proportion=0.1", "proportion=0"), choice)
        losses.append(nnet3({"dir": choice, "use-gpu": choice}).json()["metrics"]["seen_loss"])
    assert losses[1] == pytest.approx(losses[0], abs=0.02)
