import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from sayhear.formats.keys import Findings, Section
from sayhear.formats.nemo.network import read_mel
from sayhear.nn.masking import SpecAugmentConfig, spec_augment
from sayhear.nn.mel import MelConfig, MelFeatures


def test_mel_variants_match_nemo(reference):
    golden = np.load(reference / "nemo/mel_variants.npz")
    for name, arguments in json.loads(str(golden["args_json"])).items():
        findings = Findings()
        mel = MelFeatures(read_mel(Section(arguments, "", findings), None, before_2_5=False)).eval()
        features, lengths = mel(torch.tensor(golden["audio"]), torch.tensor(golden["audio_len"]))
        assert findings.errors == findings.warnings == []
        assert lengths.tolist() == golden[f"{name}_features_len"].tolist()
        np.testing.assert_allclose(features.mT, golden[f"{name}_features"], atol=1e-3, err_msg=name)


@pytest.mark.parametrize(("ours", "theirs"), [("zeros", "constant"), ("reflect", "reflect")])
def test_mel_equals_the_same_steps_through_torch_stft(ours, theirs):
    audio = torch.randn(1, 4321, generator=torch.Generator().manual_seed(0))
    mel = MelFeatures(MelConfig(pad_mode=ours, keep_last_frame=True))
    emphasised = audio - 0.97 * F.pad(audio, (1, -1))
    window = torch.hann_window(400, periodic=False)
    power = torch.stft(emphasised, 512, 160, 400, window, pad_mode=theirs, return_complex=True).abs() ** 2
    logs = (mel.filters @ power + 2**-24).log()
    expected = (logs - logs.mean(2, keepdim=True)) / (logs.std(2, keepdim=True) + 1e-5)
    torch.testing.assert_close(mel(audio, torch.tensor([4321]))[0].mT, expected, atol=1e-4, rtol=0)


def test_a_tone_lights_the_band_that_slaneys_scale_gives_it():
    # 1 kHz is 15 of the 45.245 mels up to 8 kHz, and 64 bands have their peaks at 65ths of that.
    tone = torch.sin(2 * torch.pi * 1000 * torch.arange(8000) / 16000)[None]
    features, _ = MelFeatures(MelConfig(normalize="none"))(tone, torch.tensor([8000]))
    assert features[0, 20].argmax() == round(15 / 45.245 * 65) - 1


def test_dither_and_narrowband_act_only_in_training():
    mel = MelFeatures(MelConfig(normalize="none", dither=1e-3, narrowband_prob=1))
    silence, length = torch.zeros(1, 1600), torch.tensor([1600])
    floor = float(np.log(2**-24))
    noisy = mel(silence, length)[0][0, :10]
    assert noisy[:, 30:45].min() > floor + 0.1
    assert noisy[:, 55:].max() == pytest.approx(floor)
    assert mel.eval()(silence, length)[0][0, :10].max() == pytest.approx(floor)


@given(lengths=st.lists(st.integers(1, 200), min_size=1, max_size=4), width=st.sampled_from([0.2, 15]))
def test_masks_stay_inside_each_clip_and_within_their_widths(lengths, width):
    torch.manual_seed(sum(lengths))
    x, frames = torch.ones(len(lengths), 200, 20), torch.tensor(lengths)
    spans = spec_augment(x, frames, SpecAugmentConfig(time_masks=2, time_width=width, value=-1), 0.01)
    bands = spec_augment(x, frames, SpecAugmentConfig(freq_masks=2, freq_width=4), 0.01)
    boxes = spec_augment(x, frames, SpecAugmentConfig(rect_masks=3, rect_time=120, rect_freq=50), 0.01)
    for row, length in enumerate(lengths):
        assert (spans[row] == -1).all(1).sum() == (spans[row] != 1).any(1).sum()
        assert (spans[row, :, 0] == -1).sum() <= 2 * (width * length if width < 1 else width)
        assert (bands[row, 0] == 0).sum() <= 2 * 3
        assert all((masked[row, length:] == 1).all() for masked in (spans, bands, boxes))


def test_masks_per_second_hide_the_same_share_of_short_and_long_clips():
    torch.manual_seed(0)
    config = SpecAugmentConfig(time_masks_per_second=1.0, time_width=11)
    for frames in (40, 400):
        masked = spec_augment(torch.ones(2000, frames, 1), torch.full((2000,), frames), config, 0.01)
        assert 1 - masked.mean().item() == pytest.approx(0.05, abs=0.006)
