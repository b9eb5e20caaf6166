import io
import tarfile

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import yaml

import sayhear
from sayhear import SayhearError

GOLDEN = ["quartznet", "jasper_dr", "citrinet", "conformer_ctc", "fastconformer_streaming"]


def write_archive(path, members, mode="w"):
    with tarfile.open(path, mode) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path


@pytest.mark.parametrize("name", [*GOLDEN, "fastconformer_hybrid", "wav2vec_ctc_bpe", "wav2vec_ctc_bpe_groupnorm"])
def test_golden_models_match_alone_batched_and_imported(reference, nemo_clips, tmp_path, name):
    folder = reference / "nemo" / name
    expected = np.load(folder / "expected.npz")
    model = sayhear.load(folder / "model.nemo", device="cpu")
    imported = sayhear.load(sayhear.import_model(folder / "model.nemo", tmp_path / "model"), device="cpu")
    for (clip, audio), batched in zip(nemo_clips.items(), model.log_probs(list(nemo_clips.values())), strict=True):
        wanted = expected[f"{clip}_log_probs"]
        np.testing.assert_allclose(model.log_probs(audio), wanted, atol=1e-3)
        np.testing.assert_allclose(batched, wanted, atol=1e-3)
        np.testing.assert_array_equal(imported.log_probs(audio), model.log_probs(audio))
        assert model.transcribe(audio).text == expected[f"{clip}_greedy"]


@pytest.mark.parametrize("name", GOLDEN)
def test_golden_models_match_in_the_older_dialect(reference, nemo_clips, tmp_path, name):
    folder = reference / "nemo" / name
    with tarfile.open(folder / "model.nemo") as tar:
        members = {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}
    members["./model_config.yaml"] = members["./model_config.yaml"].replace(b"version: 3.0.0", b"version: 2.4.1")
    model = sayhear.load(write_archive(tmp_path / "old.nemo", members, "w:gz"), device="cpu")
    expected = np.load(folder / "expected_nemo24.npz")
    for clip, batched in zip(nemo_clips, model.log_probs(list(nemo_clips.values())), strict=True):
        np.testing.assert_allclose(batched, expected[f"{clip}_log_probs"], atol=1e-3)


def small_nemo():
    """One separable block with a residual, under NeMo's names."""
    block = {
        "filters": 6,
        "repeat": 1,
        "kernel": [5],
        "stride": [1],
        "dilation": [1],
        "residual": True,
        "separable": True,
    }
    config = {
        "preprocessor": {"_target_": "any.path.AudioToMelSpectrogramPreprocessor", "features": 8},
        "encoder": {
            "cls": "any.path.ConvASREncoder",
            "params": {"feat_in": 8, "activation": "relu", "jasper": [block]},
        },
        "decoder": {"feat_in": 6, "num_classes": 2, "vocabulary": ["a", " "]},
        "train_ds": {"manifest_filepath": "${gone.with.the.training.config}"},
        "nemo_version": "2.5.0",
    }
    torch.manual_seed(0)
    shapes = {"mconv.0.conv.weight": (8, 1, 5), "mconv.1.conv.weight": (6, 8, 1), "res.0.0.conv.weight": (6, 8, 1)}
    for norm in ("mconv.2", "res.0.1"):
        shapes |= {f"{norm}.{leaf}": (6,) for leaf in ("weight", "bias", "running_mean", "running_var")}
    weights = {f"encoder.encoder.0.{name}": torch.rand(shape) for name, shape in shapes.items()}
    weights |= {
        "decoder.decoder_layers.0.weight": torch.randn(3, 6, 1),
        "decoder.decoder_layers.0.bias": torch.randn(3),
    }
    return config, weights


def write_nemo(path, config, weights, extra=None):
    torch.save(weights, buffer := io.BytesIO())
    members = {"./model_config.yaml": yaml.dump(config).encode(), "./model_weights.ckpt": buffer.getvalue()}
    return write_archive(path, members | (extra or {}))


def test_weights_land_where_nemo_has_them(tmp_path):
    config, weights = small_nemo()
    (tmp_path / "inner").mkdir()
    model = sayhear.load(write_nemo(tmp_path / "inner/a.bin", config, weights, {"../escaped": b"x"}), device="cpu")
    audio = torch.randn(1, 3200)
    x = model._network.model.features(audio, torch.tensor([3200]))[0][:, :20].mT
    w = {name.removeprefix("encoder.encoder.0."): tensor for name, tensor in weights.items()}

    def norm(y, name):
        return F.batch_norm(y, *(w[f"{name}.{k}"] for k in ("running_mean", "running_var", "weight", "bias")), eps=1e-3)

    main = F.conv1d(F.conv1d(x, w["mconv.0.conv.weight"], padding=2, groups=8), w["mconv.1.conv.weight"])
    y = (norm(main, "mconv.2") + norm(F.conv1d(x, w["res.0.0.conv.weight"]), "res.0.1")).relu()
    logits = F.conv1d(y, w["decoder.decoder_layers.0.weight"], w["decoder.decoder_layers.0.bias"])
    np.testing.assert_allclose(model.log_probs(audio[0]), logits[0].T.log_softmax(1), atol=1e-4)
    assert [path.name for path in tmp_path.rglob("*")] == ["inner", "a.bin"]


@pytest.mark.parametrize(("version", "frames"), [("2.5.0rc0", 20), ("2.10.0", 20), ("2.4.1", 21), (None, 21)])
def test_the_version_chooses_the_dialect(tmp_path, version, frames):
    config, weights = small_nemo()
    model = sayhear.load(write_nemo(tmp_path / "a.nemo", config | {"nemo_version": version}, weights))
    assert len(model.log_probs(np.ones(3200))) == frames


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c, w, _: w.pop("encoder.encoder.0.res.0.1.bias"), r"res\.0\.1\.bias is missing"),
        (lambda c, w, _: w.update({"joint.weight": torch.ones(1)}), r"joint\.weight has no place"),
        (lambda c, w, _: c["decoder"]["vocabulary"].append("b"), r"is \[3, 6, 1\] but should be \[4, 6, 1\]"),
        (lambda c, w, _: w["decoder.decoder_layers.0.bias"].fill_(torch.nan), "NaN"),
        (lambda c, w, _: c["encoder"]["params"]["jasper"][0].update(filters=60000, repeat=50), "too many"),
        (lambda c, w, _: c["encoder"].update(cls="os.system"), "'os.system' is not supported"),
        (lambda c, w, _: c.update(tokenizer={"type": "bpe", "model_path": "nemo:x.model"}), "holds no x.model"),
        (lambda c, w, marker: w.update(code=Payload(marker)), "never run"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, spoil, message):
    config, weights = small_nemo()
    spoil(config, weights, tmp_path / "ran")
    with pytest.raises(SayhearError, match=rf"(?s)bad\.nemo: .*{message}"):
        sayhear.load(write_nemo(tmp_path / "bad.nemo", config, weights))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kept_bytes", [0, 100, 600, 3000, 5000])
def test_a_file_cut_short_is_refused(tmp_path, kept_bytes):
    path = write_nemo(tmp_path / "cut.nemo", *small_nemo())
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(SayhearError, match=r"cut\.nemo: "):
        sayhear.load(path)
