"""Conformers against NeMo's own outputs and settings, and from its configs."""

import json
import tarfile

import numpy as np
import pytest
import yaml
from tones import write_corpus

import sayhear
from sayhear.commands.recipes import Options, load_recipe
from sayhear.formats.keys import Findings, Section
from sayhear.formats.nemo.encoders import Origin, read_conformer


@pytest.fixture(scope="module")
def golden(reference):
    return reference / "nemo"


def test_every_look_ahead_gives_nemos_offline_frames_when_streamed(golden, nemo_clips):
    folder = golden / "fastconformer_streaming"
    offline, settings = np.load(folder / "streaming.npz"), json.loads((folder / "streaming_cfg.json").read_text())
    asr = sayhear.load(folder / "model.nemo", device="cpu")
    for right in (3, 1, 0):
        for clip, audio in nemo_clips.items():
            stream = asr.stream(look_ahead_ms=80 * right)
            results = [*map(stream.feed, np.array_split(audio, 37)), stream.finish()]
            frames = np.concatenate([result.log_probs for result in results])
            np.testing.assert_allclose(frames, offline[f"ctx8_{right}_{clip}_log_probs"], atol=1e-3)
        assert stream.info.cache_aware == settings["this_model"][f"ctx8_{right}"]
    for case in settings["other_encoders"]:
        config = read_conformer(Section(case["encoder"] | {"d_model": 8}, "", Findings()), Origin(80, False, True))
        assert config.cache_aware(config.context(0)) == case["streaming_cfg"]


def test_nemos_own_conformer_config_is_the_preset(shared, tmp_path):
    options = Options(data=write_corpus(tmp_path, 4), steps=1)
    theirs, ours = (
        load_recipe(name, options).recipe.model.encoder
        for name in (shared / "peers/nemo-conformer-small.yaml", "conformer-small")
    )
    assert theirs == ours.model_copy(update={"inner_width": 4 * 176})


def test_a_hybrids_config_trains_its_ctc_head_from_its_checkpoint(golden, tone_corpus, tmp_path):
    with tarfile.open(checkpoint := golden / "fastconformer_hybrid/model.nemo") as tar:
        model = yaml.safe_load(tar.extractfile("./model_config.yaml"))
    model |= {"tokenizer": {"dir": "???", "type": "bpe"}, "optim": {"name": "adamw", "lr": 0.01}, "validation_ds": None}
    model["encoder"] |= {
        "stochastic_depth_drop_prob": 0.3,
        "att_context_size": [[6, 1], [6, 2]],
        "att_context_probs": [0.5, 0.5],
    }
    (config := tmp_path / "hybrid.yaml").write_text(
        yaml.safe_dump({"model": model, "sayhear": {"hold_out": {"rule": "shuffled"}}})
    )
    losses = []
    for steps in (1, 40):
        result = sayhear.train(config, tone_corpus, init=checkpoint, out=tmp_path / "run", steps=steps, device="cpu")
        losses.append(result.metrics["loss"])
    assert losses[1] < losses[0] / 2 and any("not the transducer" in warning for warning in result.warnings)
    assert sayhear.load(result.model).look_aheads_ms == (80, 160)

    for change, words in (
        ({"aux_ctc": None}, "no CTC head"),
        ({"encoder": model["encoder"] | {"subsampling": "vggnet"}}, "encoder.subsampling"),
        ({"encoder": model["encoder"] | {"att_context_size": [[6, 1], [7, 1]]}}, "use 6"),
    ):
        config.write_text(yaml.safe_dump({"model": model | change}))
        with pytest.raises(sayhear.SayhearError, match=words):
            load_recipe(config, Options(data=tone_corpus, steps=1))
