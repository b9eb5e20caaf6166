import json

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from small_wav2vec2 import QUICK, SAVED, SMALL, noise, padded
from tones import say

import sayhear
from sayhear import SayhearError
from sayhear.data.config import DataConfig
from sayhear.data.dataset import open_dataset
from sayhear.formats.wav2vec2 import foreign_names, plain_names
from sayhear.nn.masking import MaskingConfig
from sayhear.runtime.folder import write_network
from sayhear.tasks.ctc.initial_model import open_encoder
from sayhear.tasks.ctc.recipe import ContrastiveConfig
from sayhear.tasks.pretrain.task import ContrastiveTask, draw_negatives

RECIPE = SMALL | {"contrastive.quantizer": {"codes": 16, "code_width": 16, "width": 16}, "masking.time_span": 2}
EXPECTED = np.load(SAVED / "pretrained/expected.npz")


def terms_of(model, clips, masked=EXPECTED["masked"], negatives=EXPECTED["negatives"]):
    task = ContrastiveTask(model, ContrastiveConfig(), MaskingConfig())
    return task.terms(*padded(clips), masked, negatives, 2.0, np.random.default_rng(0))


@pytest.fixture(scope="module")
def pretrained(tone_corpus, tmp_path_factory):
    out, faster = tmp_path_factory.mktemp("pretrained") / "run", {"optimizer.lr": 0.004}
    return sayhear.train("wav2vec2-pretrain", tone_corpus, out=out, steps=150, device="cpu", overrides=RECIPE | faster)


def test_the_loss_is_that_of_transformers():
    terms = terms_of(open_encoder(SAVED / "pretrained")[0], [clip[:12000] for clip in noise(12000, 12001)])
    assert terms.contrastive.item() == pytest.approx(EXPECTED["contrastive_loss"], rel=1e-5)
    assert terms.diversity.item() == pytest.approx(EXPECTED["diversity_loss"], rel=1e-5)


def test_the_training_loss_and_its_gradients_are_those_of_transformers(monkeypatch):
    model = open_encoder(SAVED / "pretrained")[0].train()
    monkeypatch.setattr(torch.Tensor, "exponential_", lambda tensor, *_, **__: tensor.fill_(1.0))
    terms = terms_of(model, [clip[:12000] for clip in noise(12000, 12001)])
    (loss := terms.contrastive + 0.1 * terms.diversity).backward()
    assert loss.item() == pytest.approx(EXPECTED["training_loss"], rel=1e-5)
    wanted, names = plain_names(EXPECTED, "gradient ", "wav2vec2."), foreign_names(model, "huggingface")
    for name, weight in model.named_parameters():
        assert weight.grad.norm().item() == pytest.approx(wanted[names[name]], rel=1e-3, abs=1e-4), name


def test_padding_reaches_no_term():
    model, clips = open_encoder(SAVED / "pretrained")[0], noise(12000, 5000)
    masked = EXPECTED["masked"].copy()
    masked[1, 15:] = False
    negatives = draw_negatives(masked, 5, np.random.default_rng(0))
    both = terms_of(model, clips, masked, negatives)
    first = terms_of(model, clips[:1], masked[:1], negatives[: masked[0].sum()])
    second = terms_of(model, clips[1:], masked[1:, :15], negatives[masked[0].sum() :])
    torch.testing.assert_close(both.contrastive, first.contrastive + second.contrastive)
    squares = torch.cat([model.features.convolve(*padded([clip]))[0] for clip in clips]).square()
    torch.testing.assert_close(both.features, masked.sum() * squares.mean())


@given(st.lists(st.integers(2, 12), min_size=1, max_size=4))
def test_negatives_are_all_the_other_masked_frames_of_the_clip(sizes):
    masked = np.arange(12) < np.array(sizes)[:, None]
    drawn = iter(draw_negatives(masked, 400, np.random.default_rng(0)))
    for size in sizes:
        for own in range(size):
            assert set(next(drawn)) == set(range(size)) - {own}


def test_the_gumbel_temperature_cools_to_its_floor():
    published, fitted = ContrastiveConfig(gumbel_decay=0.999995), ContrastiveConfig()
    assert published.gumbel_temperature(100_000, 400_000) == pytest.approx(2 * 0.999995**100_000)
    assert [fitted.gumbel_temperature(step, 100) for step in (0, 35, 70, 99)] == pytest.approx([2, 1, 0.5, 0.5])


def test_pre_training_learns_and_logs_its_figures(pretrained):
    lines = [json.loads(line) for line in (pretrained.run / "metrics.jsonl").read_text().splitlines()]
    first, *_, last = (line for line in lines if "loss" in line)
    assert last["accuracy"] > 2 * last["chance"] and last["perplexity"] > 4
    assert (first["gumbel_temperature"], last["gumbel_temperature"]) == (2, 0.5)
    assert last["contrastive_loss"] < first["contrastive_loss"]
    assert not any("collaps" in warning for warning in pretrained.warnings)


def test_its_result_starts_fine_tuning_and_further_pre_training(pretrained, tone_corpus, tmp_path):
    before = load_file(pretrained.model / "model.safetensors")
    still = QUICK | {"optimizer.lr": 1e-12}
    for preset, overrides in (("wav2vec2-finetune", still), ("wav2vec2-pretrain", still)):
        result = sayhear.train(
            preset, tone_corpus, init=pretrained.run, out=tmp_path / preset, steps=2, overrides=overrides
        )
        after = load_file(result.model / "model.safetensors")
        kept = [name for name in before if preset == "wav2vec2-pretrain" or not name.startswith("quantizer.")]
        torch.testing.assert_close({name: after[name] for name in kept}, {name: before[name] for name in kept})
    assert sayhear.load(tmp_path / "wav2vec2-finetune").symbols == (" ", *"abcd", "")


def test_what_cannot_be_pre_trained_further_says_why(trained, tone_corpus, tmp_path):
    (own := tmp_path / "own.yaml").write_text("base: wav2vec2-pretrain\n")
    with pytest.raises(SayhearError, match=r"its features are 12 wide, not 192.*add model=null"):
        sayhear.train(own, tone_corpus, init=SAVED / "pretrained", dry_run=True)
    with pytest.raises(SayhearError, match="has mel features and a gated_conv encoder"):
        sayhear.train("wav2vec2-pretrain", tone_corpus, init=trained.model, dry_run=True)
    frozen = ["model.features.gradient_scale=0"]
    plan = sayhear.train("wav2vec2-pretrain", tone_corpus, init=SAVED / "base", overrides=frozen, dry_run=True)
    assert all(said in " ".join(plan.warnings) for said in ("convolutions are frozen", "CTC head is not used"))


def test_a_collapse_is_reported_once(pretrained, tone_corpus, tmp_path, capsys):
    model, _ = open_encoder(pretrained.model)
    model.quantizer.scores.bias.data[::16] = 1e4

    write_network(tmp_path / "collapsed", model)
    overrides = QUICK | {"trainer.log_every_steps": 1, "data.batch_seconds": 12}
    result = sayhear.train(
        "wav2vec2-pretrain",
        tone_corpus,
        init=tmp_path / "collapsed",
        out=tmp_path / "run",
        steps=4,
        overrides=overrides,
    )
    assert capsys.readouterr().err.count("the codebook is collapsing") == 1
    assert any("collapsing" in warning for warning in result.warnings)
    assert result.metrics["accuracy"] == result.metrics["chance"] == 1


def test_a_folder_of_long_recordings_is_used_whole(tmp_path, cli):
    (folder := tmp_path / "audio").mkdir()
    soundfile.write(folder / "long.wav", long := say("abcd" * 14), 16000, "FLOAT")
    soundfile.write(folder / "click.wav", long[:600], 16000)
    pieces = open_dataset(DataConfig(sources=[folder], min_seconds=1), need_text=False).cut(2.0).corpus
    heard = np.concatenate([clip.load(16000) for clip in pieces])
    assert len(pieces) == 4
    np.testing.assert_array_equal(heard, long)

    overrides = [f"{key}={json.dumps(value)}" for key, value in RECIPE.items()] + ["contrastive.max_seconds=2"]
    report = cli("check", folder, "--recipe", "wav2vec2-pretrain", "--json", *overrides).json()
    assert (report["usable"], [problem["kind"] for problem in report["problems"]]) == (1, ["too-short"])
    result = cli("train", "wav2vec2-pretrain", "--data", folder, "--steps", 2, *overrides)
    assert result.status == 0 and "accuracy" in result.out and "3 clips" in result.err


@pytest.mark.parametrize(
    ("preset", "override", "message"),
    [
        ("wav2vec2-pretrain", "tokenizer.kind=bpe", "takes no tokenizer"),
        ("wav2vec2-pretrain", "masking.time_prob=0", "learns from masked frames"),
        ("wav2vec2-pretrain", "trainer.monitor=wer", "no wer to monitor"),
        ("wav2vec2-pretrain", "model.encoder.width=64", "features are 192 wide, but the encoder is 64"),
        (
            "wav2vec2-pretrain",
            "model.features.chanels=[4]",
            "model.features.chanels: unknown key; did you mean 'channels'",
        ),
        ("asr-small", "contrastive.negatives=5", "takes no contrastive"),
        ("wav2vec2-finetune", "seed=1", "add --init"),
    ],
)
def test_settings_that_cannot_apply_are_refused(tone_corpus, preset, override, message):
    with pytest.raises(SayhearError, match=message):
        sayhear.train(preset, tone_corpus, overrides=[override], dry_run=True)
