import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from sayhear.decode.monotonic import best_path
from sayhear.models.glow_tts import GlowConfig, GlowTts
from sayhear.models.glow_tts.flow import Flow, FlowConfig
from sayhear.nn.conv import same_length
from sayhear.nn.spectrogram import SpectrogramConfig, griffin_lim

ENCODERS = [
    {"kind": "transformer", "layers": 2, "inner_width": 8, "window": 2},
    {"kind": "transformer", "layers": 1, "inner_width": 8, "window": None, "reach": 1, "kernel": 2},
    {"kind": "gated_conv", "layers": 2},
    {"kind": "residual_conv", "dilations": [1, 2]},
    {"kind": "separable_conv", "layers": 2},
]


def stirred(module):
    """Without the zeros of a new network, which would hide most of it."""
    torch.manual_seed(0)
    for weight in module.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return module.eval()


def small(encoder, speakers=2):
    parts = {"audio": {"bands": 4}, "encoder": encoder | {"width": 8}, "durations": {"width": 8}, "mean_only": False}
    return stirred(GlowTts(GlowConfig(**parts, decoder={"blocks": 2, "width": 8, "layers": 2}), 9, speakers))


@given(
    squeeze=st.integers(1, 3), splits=st.sampled_from([2, 4]), sigmoid=st.booleans(), dilation=st.integers(1, 2),
    normed=st.booleans(), speaker=st.booleans(),
)  # fmt: skip
def test_the_flow_inverts_and_knows_its_jacobian(squeeze, splits, sigmoid, dilation, normed, speaker):
    shape = {"squeeze": squeeze, "splits": splits, "sigmoid_scale": sigmoid, "dilation": dilation}
    flow = stirred(Flow(FlowConfig(blocks=2, width=4, layers=2, weight_norm=normed, **shape), 4, 3 * speaker)).double()
    mel, frames = torch.randn(1, 6, 4).double(), torch.tensor([6])
    vector = torch.randn(1, 1, 3).double() if speaker else None
    z, log_determinant = flow(mel, frames, vector)
    assert (flow.inverse(z, frames, vector) - mel).abs().max() < 1e-10

    nudges, many = 1e-6 * torch.eye(24).double().view(24, 6, 4), frames.expand(24)
    jacobian = (flow(mel + nudges, many, vector)[0] - flow(mel - nudges, many, vector)[0]).view(24, 24) / 2e-6
    assert log_determinant.item() == pytest.approx(jacobian.slogdet()[1].item(), abs=1e-6)


def test_initialising_standardises_each_blocks_input():
    flow, mel, frames = Flow(FlowConfig(blocks=2, width=4), 4, 0).eval(), 3 * torch.randn(2, 400, 4) + 5, [400, 100]
    mel[1, 100:] = 1e3
    flow(mel, torch.tensor(frames), None, standardize=True)
    stacked = torch.cat([mel[0], mel[1, :100]]).view(-1, 8)
    first = stacked * flow.blocks[0].log_scale.exp() + flow.blocks[0].bias
    assert first.mean(0).abs().max() < 1e-4
    assert (first.std(0, correction=0) - 1).abs().max() < 1e-4


@given(
    seed=st.integers(0, 999), shapes=st.lists(st.tuples(st.integers(1, 4), st.integers(0, 5)), min_size=1, max_size=3)
)
def test_the_search_finds_the_best_of_all_alignments(seed, shapes):
    tokens, frames = [count for count, _ in shapes], [count + spare for count, spare in shapes]
    scores = np.random.default_rng(seed).normal(size=(len(shapes), max(frames), max(tokens))).astype(np.float32)
    for clip_scores, path, count, length in zip(scores, best_path(scores, tokens, frames), tokens, frames, strict=True):
        cuts = itertools.combinations(range(1, length), count - 1)
        paths = [np.searchsorted(cut, np.arange(length), "right") for cut in cuts]
        assert path[:length].tolist() == max(paths, key=lambda way: clip_scores[np.arange(length), way].sum()).tolist()


@pytest.mark.parametrize("encoder", ENCODERS, ids=lambda encoder: encoder["kind"])
def test_batched_equals_alone(encoder):
    model, tokens, frames = small(encoder), torch.tensor([12, 5, 1]), torch.tensor([30, 17, 3])
    ids, mel, speaker = torch.randint(9, (3, 12)), torch.randn(3, 30, 4), model.speakers[[0, 1, 0]]
    together = model.likelihood(ids, tokens, mel, frames, speaker)
    alone = [
        model.likelihood(ids[[n], : tokens[n]], tokens[[n]], mel[[n], : frames[n]], frames[[n]], speaker[[n]])
        for n in range(3)
    ]
    assert together.negative_log.item() == pytest.approx(sum(clip.negative_log.item() for clip in alone), rel=1e-5)
    assert together.duration_error.item() == pytest.approx(sum(clip.duration_error.item() for clip in alone), rel=1e-5)
    assert together.durations.sum(1).tolist() == [30, 16, 2]
    assert [row[:count].tolist() for row, count in zip(together.durations, tokens, strict=True)] == [
        clip.durations[0].tolist() for clip in alone
    ]


def test_a_strong_guide_decides_the_alignment():
    model, ids, mel = small(ENCODERS[0], 0), torch.randint(9, (1, 5)), torch.randn(1, 40, 4)
    guide = 1e6 * F.one_hot(torch.arange(40) // 8)[None]
    found = model.likelihood(ids, torch.tensor([5]), mel, torch.tensor([40]), None, guide)
    assert found.durations.tolist() == [[8] * 5]


@given(kernel=st.integers(1, 6), dilation=st.integers(1, 3), frames=st.integers(1, 9), groups=st.sampled_from([1, 4]))
def test_the_convolution_equals_conv1d_with_its_gradients(kernel, dilation, frames, groups):
    torch.manual_seed(frames)
    x, weight, bias = (torch.randn(s, requires_grad=True) for s in ((2, frames, 4), (8, 4 // groups, kernel), (8,)))
    reach = dilation * (kernel - 1)
    stock = F.conv1d(F.pad(x.mT, (reach // 2, reach - reach // 2)), weight, bias, dilation=dilation, groups=groups).mT
    ours, direction = same_length(x, weight, bias, dilation, groups), torch.randn(stock.shape)
    torch.testing.assert_close(ours, stock, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(y, (x, weight, bias), direction) for y in (ours, stock))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@given(hop=st.integers(30, 100), window=st.sampled_from([200, 256]), preemphasis=st.sampled_from([0, 0.97]))
def test_griffin_lim_keeps_a_signal_whose_phases_are_right(hop, window, preemphasis):
    config = SpectrogramConfig(fft_samples=256, window_samples=window, hop_samples=hop, preemphasis=preemphasis)
    samples = torch.randn(2000, generator=torch.Generator().manual_seed(hop))
    emphasised = samples - preemphasis * F.pad(samples[:-1], (1, 0))
    spectrum = torch.stft(emphasised, 256, hop, window, torch.hann_window(window), return_complex=True).T
    rebuilt = griffin_lim(spectrum.abs(), config, 3, spectrum.angle())
    assert len(rebuilt) == len(spectrum) * hop
    assert (rebuilt[:1900] - samples[:1900]).abs().max() < 1e-2
