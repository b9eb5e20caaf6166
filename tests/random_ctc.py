"""Settings of small CTC models, for properties that must hold for all of them."""

import numpy as np
import torch
from hypothesis import strategies as st

from sayhear.models.ctc import CtcConfig, CtcModel


def choices(**options):
    return st.fixed_dictionaries({name: st.sampled_from(values) for name, values in options.items()})


EITHER = [False, True]
EDGES = {"pad_mode": ["zeros", "reflect"], "keep_last_frame": EITHER, "centered": EITHER, "pad_to": [0, 16]}
MELS = choices(
    **EDGES,
    normalize=["band", "clip", "none"],
    pad_value=[0.0, 1.5],
    preemphasis=[0.97, 0.0],
    power=[2, 1],
    log=["add", "clamp"],
    copies=[1, 2],
    window=["hann", "periodic_hann", "hamming"],
    hop_samples=[20, 33],
)
BLOCKS = choices(
    channels=[8, 16],
    kernel=[5, 1],
    repeat=[1, 2],
    stride=[1, 1, 2],
    stride_last=EITHER,
    dilation=[1, 1, 2],
    separable=EITHER,
    groups=[1, 2],
    look_ahead=[None, None, 0],
    residual=["none", "input", "dense", "oldest"],
    combine=["add", "max"],
    squeeze_ratio=[None, 4],
)
JASPERS = st.builds(
    lambda blocks, rest: {"kind": "jasper", "blocks": blocks, "norm_groups": 2} | rest,
    st.lists(BLOCKS, min_size=1, max_size=3),
    choices(activation=["relu", "silu", "hardtanh", "selu", "gelu"], norm=["batch", "group"], mask_padding=EITHER),
)
GATED = choices(kind=["gated_conv"], width=[8], inner_width=[12], layers=[2], stride=[1, 2, 3])
CONFORMERS = choices(
    kind=["conformer"],
    width=[8],
    inner_width=[None, 12],
    output_width=[None, 6],
    layers=[2],
    heads=[2],
    kernel=[5],
    bias=EITHER,
    subsampling_channels=[3],
    subsampling=["striding", "dw_striding"],
    stride=[4, 2, 8],
    causal_subsampling=EITHER,
    mask_padding=[True, False],
    input_norm=EITHER,
    chunked=EITHER,
    contexts=[[[6, 2], [3, 0]], [[None, 1], [0, 0]], [[0, 3], [None, None]]],
    conv_look_ahead=[0, 1, None],
    conv_norm=["batch", "layer"],
)
SMALL_MEL = {"sample_rate": 2000, "bands": 12, "window_samples": 48, "hop_samples": 20, "fft_samples": 64}


def model_of(features, encoder, **rest):
    torch.manual_seed(0)
    return CtcModel(CtcConfig(features=SMALL_MEL | features, encoder=encoder, **rest), symbols=4)


def noises(*lengths):
    rng = np.random.default_rng(0)
    return [(rng.normal(size=n) * rng.uniform(0.01, 0.5, n // 50 + 1).repeat(50)[:n]).astype("f") for n in lengths]
