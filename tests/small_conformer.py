"""Conformers small enough to stream in milliseconds, with random weights and statistics."""

import torch

from sayhear.models.ctc import CtcConfig, CtcModel
from sayhear.tasks.ctc.networks import TorchCtc
from sayhear.tasks.ctc.recognizer import CtcRecognizer
from sayhear.text.tokenizers import CharacterTokenizer

FEATURES = {"bands": 12, "window_samples": 48, "hop_samples": 20, "fft_samples": 64, "normalize": "none"}
ENCODER = {"kind": "conformer", "width": 8, "layers": 2, "heads": 2, "subsampling_channels": 3, "kernel": 5}
CAUSAL = {"causal_subsampling": True, "conv_look_ahead": 0, "chunked": True, "contexts": [[6, 2], [4, 1], [3, 0]]}
TINY_STREAMING = [
    "model.features.bands=24",
    "model.encoder.width=32",
    "model.encoder.inner_width=32",
    "model.encoder.layers=1",
    "model.encoder.subsampling_channels=8",
    "tokenizer.kind=characters",
    "data.batch_seconds=8",
    "spec_augment.freq_masks=0",
    "spec_augment.time_width=2",
    "trainer.tensorboard=false",
]


def random_model(features=None, encoder=CAUSAL):
    torch.manual_seed(0)
    config = CtcConfig(features=FEATURES | {"sample_rate": 2000} | (features or {}), encoder=ENCODER | encoder)
    model = CtcModel(config, symbols=4)
    for name, tensor in model.encoder.state_dict().items():
        if tensor.is_floating_point() and tensor.ndim == 1:
            tensor += 0.3 * (torch.rand_like(tensor) if "var" in name else torch.randn_like(tensor))
    return model


def recognizer(model, look_ahead_ms=None):
    return CtcRecognizer(TorchCtc(model), CharacterTokenizer(["a", "b", " ", ","]), look_ahead_ms)
