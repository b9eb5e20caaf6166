"""Transformers' tiny models, renamed as fairseq names the same tensors."""

import argparse
import os
import re

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from safetensors.torch import load_file, save_file
from small_wav2vec2 import SAVED, noise

import sayhear
from sayhear import SayhearError
from sayhear.tasks.ctc.initial_model import open_encoder

[CLIP] = noise(9000)
RENAMED = [
    (r"^wav2vec2\.", ""),
    (r"(conv_layers\.\d)\.conv", r"\1.0"),
    (r"feature_projection\.projection", "post_extract_proj"),
    (r"feature_projection\.", ""),
    (r"pos_conv_embed\.conv", "pos_conv.0"),
    (r"parametrizations\.weight\.original0", "weight_g"),
    (r"parametrizations\.weight\.original1", "weight_v"),
    (r"\.attention\.", ".self_attn."),
    (r"(encoder\.layers\.\d)\.layer_norm", r"\1.self_attn_layer_norm"),
    (r"feed_forward\.intermediate_dense", "fc1"),
    (r"feed_forward\.output_dense", "fc2"),
    ("masked_spec_embed", "mask_emb"),
    ("codevectors", "vars"),
    ("project_hid", "final_proj"),
]
NETWORK = {
    "encoder_attention_heads": 3,
    "layer_norm_first": False,
    "conv_feature_layers": "[(8, 10, 5)] + [(8, 3, 2)] * 4 + [(8,2,2)] * 2",
}


class Dictionary:
    def __init__(self, letters):
        self.symbols = ["<s>", "<pad>", "</s>", "<unk>", *letters]


def weights_of(name):
    weights = {}
    for key, tensor in load_file(SAVED / name / "model.safetensors").items():
        for old, new in [*RENAMED, (r"(conv_layers\.\d)\.layer_norm", r"\1.2" if name == "base" else r"\1.2.1")]:
            key = re.sub(old, new, key)
        if name == "base":
            key = key.replace("lm_head", "w2v_encoder.proj") if "lm_head" in key else f"w2v_encoder.w2v_model.{key}"
        weights[key] = tensor.clone()
    return weights


def settings(style):
    nested = {"model": NETWORK, "task": {"normalize": False}}
    if style == "namespace":
        return {"args": argparse.Namespace(w2v_args=argparse.Namespace(**NETWORK, normalize=False))}
    inner = OmegaConf.create(nested) if style == "omegaconf" else nested
    return {"args": None, "cfg": {"model": {"w2v_args": inner}}, "extra_state": {"best": np.float64(3.5)}}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("style", ["namespace", "dict", "omegaconf"])
def test_a_fine_tuned_checkpoint_gives_the_same_outputs(tmp_path, capsys, style, zipped):
    checkpoint = settings(style) | {"model": weights_of("base")}
    if style == "dict":
        checkpoint["task_state"] = {"target_dictionary": Dictionary("|ABCD'")}
    else:
        (tmp_path / "dict.ltr.txt").write_text("".join(f"{letter} 9\r\n" for letter in "|ABCD'"), encoding="utf-8-sig")
    torch.save(checkpoint, tmp_path / "best.pt", _use_new_zipfile_serialization=zipped)
    model = sayhear.load(tmp_path / "best.pt", device="cpu")
    np.testing.assert_allclose(model.log_probs(CLIP), np.load(SAVED / "base/expected.npz")["log_probs"], atol=1e-4)
    assert model.symbols == sayhear.load(SAVED / "base").symbols
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("save", [torch.save, save_file])
def test_a_bare_state_dict_loads_whole_and_says_what_is_assumed(tmp_path, capsys, save):
    save(weights_of("pretrained"), tmp_path / "weights")
    ours, wanted = open_encoder(tmp_path / "weights")[0], open_encoder(SAVED / "pretrained")[0]
    torch.testing.assert_close(ours.state_dict(), wanted.state_dict(), atol=0, rtol=0)
    assert ours.config.quantizer == wanted.config.quantizer
    assert "encoder_attention_heads=1, layer_norm_first=True" in capsys.readouterr().err


def test_a_dictionary_of_another_size_is_refused(tmp_path):
    torch.save(weights_of("base"), tmp_path / "best.pt")
    (tmp_path / "dict.ltr.txt").write_text("| 1\nA 1\n")
    with pytest.raises(SayhearError, match="has 6 letters, but its dictionary has 2"):
        sayhear.load(tmp_path / "best.pt")


@pytest.mark.parametrize("place", ["reduce", "eval", "layers"])
def test_code_in_a_checkpoint_is_not_run(tmp_path, place):
    code = f"__import__('os').mkdir({str(tmp_path / 'ran')!r})"

    class Trap:
        def __reduce__(self):
            return (os.mkdir, (str(tmp_path / "ran"),)) if place == "reduce" else (eval, (code,))

    layers = code if place == "layers" else Trap()
    torch.save({"args": {"conv_feature_layers": layers}, "model": weights_of("base")}, tmp_path / "best.pt")
    with pytest.raises(SayhearError, match=r"best\.pt"):
        sayhear.load(tmp_path / "best.pt")
    assert not (tmp_path / "ran").exists()


def test_other_and_damaged_checkpoints_are_refused(tmp_path):
    torch.save({"model": {"fc.weight": torch.ones(2)}}, tmp_path / "other.pt")
    with pytest.raises(SayhearError, match=r"holds no wav2vec 2\.0 weights"):
        sayhear.load(tmp_path / "other.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "other.pt").read_bytes()[:300])
    with pytest.raises(SayhearError, match="is damaged"):
        sayhear.load(tmp_path / "cut.pt")
