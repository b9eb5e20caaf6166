import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from small_wav2vec2 import noise, padded, small_model

from sayhear.models.wav2vec2 import WaveformConfig, WaveformFeatures
from sayhear.nn.masking import MaskingConfig, draw_spans, hide

VARIANTS = [
    ({"conv_norm": "group", "bias": False}, {}),
    ({"conv_norm": "group", "normalize": False, "output_norm": "none"}, {"position_kernel": 7}),
    ({"conv_norm": "layer"}, {"norm_first": True}),
    ({"conv_norm": "layer", "output_norm": "after"}, {"activation": "relu"}),
]


@pytest.mark.parametrize(("features", "encoder"), VARIANTS)
@given(lengths=st.lists(st.integers(1, 6000), min_size=2, max_size=4))
def test_padding_never_changes_a_result(features, encoder, lengths):
    model, clips = small_model(features, encoder), noise(*lengths)
    audio, samples = padded(clips)
    litter = torch.arange(audio.shape[1]) >= samples[:, None]
    with torch.no_grad():
        batched, frames = model(audio + litter, samples)
        for row, clip in enumerate(clips):
            torch.testing.assert_close(batched[row, : frames[row]], model(*padded([clip]))[0][0], atol=1e-4, rtol=0)


def test_the_folded_group_norm_equals_the_plain_one_with_its_gradients():
    extractor = small_model({"conv_norm": "group", "normalize": False}).features
    # A loud hum under faint hiss is the hard case for a variance that is computed from covariances.
    audio = torch.from_numpy(noise(8000)[0])[None] * 0.01 + torch.sin(torch.arange(8000) * 0.02)
    x, norm = extractor.convs[0](audio[:, None]), extractor.conv_norms[0]
    x = F.gelu(F.group_norm(x, 16, norm.weight, norm.bias))
    for conv in extractor.convs[1:]:
        x = F.gelu(conv(x))
    ours, weights = extractor.convolve(audio, torch.tensor([8000])), [extractor.convs[0].weight, norm.weight, norm.bias]
    torch.testing.assert_close(ours, x.mT, atol=1e-4, rtol=1e-4)
    for got, wanted in zip(*(torch.autograd.grad(y.square().sum(), weights) for y in (ours, x)), strict=True):
        assert (got - wanted).norm() < 1e-3 * wanted.norm()


def gradients(model):
    torch.manual_seed(1)
    model.train()(*padded(noise(3000, 2000)))[0][..., 0].sum().backward()
    return {name: weight.grad for name, weight in model.named_parameters()}


def test_the_gradient_scale_reaches_the_convolutions_alone():
    full, tenth, frozen = (gradients(small_model({"gradient_scale": scale})) for scale in (1, 0.1, 0))
    for name, gradient in full.items():
        if name.startswith("features.conv"):
            torch.testing.assert_close(tenth[name], gradient / 10, atol=1e-4, rtol=1e-3)
            assert frozen[name] is None
        elif gradient is not None:
            torch.testing.assert_close(tenth[name], gradient)
            torch.testing.assert_close(frozen[name], gradient)


def test_checkpointing_keeps_the_gradients_and_stores_less():
    def run(checkpointing):
        noisy = {"dropout": 0.2, "attention_dropout": 0.2, "activation_dropout": 0.2, "checkpointing": checkpointing}
        stored = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: stored.append(x.numel()) or x, lambda x: x):
            return gradients(small_model({"gradient_scale": 0}, noisy)), sum(stored)

    (plain, plain_size), (recomputed, size) = run(False), run(True)
    torch.testing.assert_close(recomputed, plain)
    assert size < plain_size / 2


def test_layer_drop_skips_layers_at_its_rate_and_only_in_training():
    model, calls = small_model(encoder={"layers": 10, "layer_drop": 0.3}), []
    for layer in model.encoder.layers:
        layer.register_forward_hook(lambda *_: calls.append(1))
    features, lengths = torch.randn(1, 3, 32), torch.tensor([3])
    model.encoder(features, lengths, lengths)
    assert len(calls) == 10
    for _ in range(60):
        model.encoder.train()(features, lengths, lengths)
    assert (len(calls) - 10) / 600 == pytest.approx(0.7, abs=0.06)


@given(st.lists(st.integers(1, 80), min_size=1, max_size=5), st.floats(0.01, 1), st.integers(1, 20))
def test_spans_lie_inside_their_clips(lengths, prob, span):
    hidden = draw_spans(lengths, 80, prob, span, 1, np.random.default_rng(0))
    for row, length in zip(hidden, lengths, strict=True):
        assert not row[length:].any()
        assert row.sum() >= min(span, length // 2)


def test_the_published_setting_masks_about_half_of_the_frames():
    assert draw_spans([700] * 50, 700, 0.65, 10, 2, np.random.default_rng(0)).mean() == pytest.approx(0.49, abs=0.01)


def test_masked_frames_take_the_fill_and_masked_channels_are_zero_throughout():
    times = np.array([[True, False, False]])
    config = MaskingConfig(channel_prob=0.25, channel_span=4)
    [frames] = hide(torch.ones(1, 3, 16), times, torch.full((16,), 7.0), config, np.random.default_rng(0))
    kept = frames[1] != 0
    assert kept.sum() == 12
    assert frames.tolist() == [(7.0 * kept).tolist(), *[(1.0 * kept).tolist()] * 2]


def test_a_filterbank_start_makes_frames_follow_the_pitch_and_not_the_phase():
    def moved(init):
        torch.manual_seed(0)
        config = WaveformConfig(
            channels=[64, 32, 32], kernels=[128, 16, 6], strides=[10, 8, 4], init=init, conv_norm="layer"
        )
        tones = torch.stack(
            [torch.sin(torch.arange(4000) * pitch + phase) for pitch, phase in ((0.3, 0), (0.3, 2), (0.9, 0))]
        )
        tone, shifted, other = WaveformFeatures(config).convolve(tones, torch.tensor([4000] * 3))
        return (tone - shifted).norm() / (tone - other).norm()

    assert moved("filterbank") < 0.2 < 0.5 < moved("kaiming_normal")
