"""Writes from_coqui/: tiny random Glow-TTS checkpoints of each kind, and what Coqui computes with them.

Run it in an environment with coqui-tts 0.28. It does not import sayhear.
"""

import json
from pathlib import Path

import numpy as np
import torch
from TTS.config import BaseAudioConfig
from TTS.tts.configs.glow_tts_config import GlowTTSConfig
from TTS.tts.models.glow_tts import GlowTTS
from TTS.tts.utils.text.tokenizer import TTSTokenizer

OUT = Path(__file__).parent / "from_coqui"
TEXT = "Mr. Brown paid $3.01 at 7:05, on the 21st!"
SMALL = {"hidden_channels_enc": 8, "hidden_channels_dec": 4, "hidden_channels_dp": 4, "out_channels": 12}
SMALL |= {"num_flow_blocks_dec": 2, "num_block_layers": 1, "kernel_size_dec": 3, "text_cleaner": "english_cleaners"}
SMALL |= {"test_sentences": [], "run_description": ""}
ATTENTION = {"kernel_size": 2, "dropout_p": 0.1, "num_layers": 1, "num_heads": 2, "hidden_channels_ffn": 8}
KINDS = {
    "gated_conv": {"encoder_params": {"kernel_size": 5, "dropout_p": 0.1, "num_layers": 2}},
    "residual_conv_bn": {
        "encoder_params": {"kernel_size": 4, "dilations": [1, 3], "num_conv_blocks": 2, "num_res_blocks": 2},
        "use_encoder_prenet": False,
    },
    "time_depth_separable": {"encoder_params": {"kernel_size": 5, "num_layers": 2}, "num_squeeze": 3, "num_splits": 6},
    "rel_pos_transformer": {
        "encoder_params": ATTENTION | {"input_length": 3, "rel_attn_window_size": 2, "layer_norm_type": "2"},
        "use_d_vector_file": True,
        "d_vector_dim": 5,
        "d_vector_file": "/gone/vectors.json",
    },
}

torch.manual_seed(0)
vectors = {f"set#wavs/{n}": {"name": "ab"[n % 2], "embedding": torch.randn(5).tolist()} for n in range(4)}
(OUT / "vectors.json").write_text(json.dumps(vectors))
expected = {"text": TEXT}
for kind, settings in KINDS.items():
    config = GlowTTSConfig(encoder_type=kind, audio=BaseAudioConfig(num_mels=12), **SMALL, **settings)
    saved = json.loads(config.to_json())
    config.d_vector_file = str(OUT / "vectors.json") if config.use_d_vector_file else None
    tokenizer, config = TTSTokenizer.init_from_config(config)
    model = GlowTTS(config, None, tokenizer).eval()
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.rand_like(tensor) + 0.5 if "_var" in name else tensor + 0.2 * torch.randn_like(tensor))
    model.encoder.duration_predictor.proj.bias.data += 1
    torch.save({"config": saved, "model": model.state_dict()}, OUT / f"{kind}.pth")
    ids = torch.tensor([tokenizer.text_to_ids(TEXT, language="en")])
    vector = torch.tensor([vectors[f"set#wavs/{n}"]["embedding"] for n in (1, 3)]).mean(0, keepdim=True)
    extra = {"x_lengths": torch.tensor([ids.shape[1]]), "d_vectors": vector if config.use_d_vector_file else None}
    expected[kind] = model.inference(ids, extra | {"speaker_ids": None})["model_outputs"][0].numpy()
np.savez_compressed(OUT / "expected.npz", **expected)
