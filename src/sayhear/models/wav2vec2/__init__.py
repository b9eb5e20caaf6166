"""wav2vec 2.0 (Baevski et al., 2020): learned features, a transformer, and the quantiser that pre-trains them."""

from sayhear.models.wav2vec2.extractor import WaveformConfig, WaveformFeatures
from sayhear.models.wav2vec2.pretrained import PretrainedConfig, PretrainedModel, pretrainable
from sayhear.models.wav2vec2.quantizer import Quantizer, QuantizerConfig
from sayhear.models.wav2vec2.transformer import TransformerConfig, TransformerEncoder

__all__ = [
    "PretrainedConfig",
    "PretrainedModel",
    "Quantizer",
    "QuantizerConfig",
    "TransformerConfig",
    "TransformerEncoder",
    "WaveformConfig",
    "WaveformFeatures",
    "pretrainable",
]
