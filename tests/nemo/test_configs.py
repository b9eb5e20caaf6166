import json

import pytest
from tones import write_corpus

import sayhear
from sayhear import SayhearError
from sayhear.commands.recipes import Options, load_recipe

CONFIG = """\
name: &name Tones
model:
  sample_rate: &rate 16000
  width: 16
  repeat: 2
  dropout: 0.0
  labels: &labels [" ", a, b, c, d]
  train_ds: {manifest_filepath: '???', sample_rate: *rate, labels: *labels, batch_size: 8, shuffle: true}
  validation_ds:
    manifest_filepath: ???
    batch_size: ??
  preprocessor:
    _target_: nemo.collections.asr.modules.AudioToMelSpectrogramPreprocessor
    features: &bands 24
    dither: 1e-05
  spec_augment: {_target_: nemo.collections.asr.modules.SpectrogramAugmentation, rect_masks: 1, rect_time: 120}
  encoder:
    _target_: nemo.collections.asr.modules.ConvASREncoder
    feat_in: *bands
    activation: swish
    jasper:
      - {filters: 16, repeat: 1, kernel: [6], stride: [2], dilation: [1], dropout: 0.0, residual: false}
      - filters: ${model.width}
        repeat: ${model.repeat}
        kernel: [11]
        kernel_size_factor: 0.5
        stride: [1]
        dilation: [1]
        dropout: 0.1
        residual: true
        separable: true
        se: true
        se_context_size: 8
  decoder:
    _target_: nemo.collections.asr.modules.ConvASRDecoder
    feat_in: ${model.width}
    num_classes: -1
    vocabulary: *labels
  decoding: {strategy: greedy_batch, temperature: 1.0, beam: {beam_size: 4}}
  optim:
    name: novograd
    lr: 0.01
    betas: [0.8, 0.5]
    sched: {name: CosineAnnealing, warmup_steps: null, warmup_ratio: 0.1, min_lr: 1e-06, last_epoch: -1}
trainer: {devices: 1, accelerator: cpu, max_epochs: 2, max_steps: -1, accumulate_grad_batches: 3, logger: false}
exp_manager:
  exp_dir: null
  name: *name
  checkpoint_callback_params: {monitor: val_wer, mode: min, save_top_k: 2}
hydra:
  run:
    dir: outputs/${now:%H}
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "nemo.yaml").write_text(CONFIG)
    return tmp_path / "nemo.yaml"


def load(config, *overrides):
    return load_recipe(config, Options(data="some.jsonl"), overrides)


def test_it_trains_as_it_is_where_nemo_would_put_it(config, tone_corpus, cli, tmp_path):
    unseen = write_corpus(tmp_path / "unseen", texts=["abcd dcba", "dddd abab"])
    splits = [f"model.train_ds.manifest_filepath={tone_corpus}", f"model.validation_ds.manifest_filepath={unseen}"]
    result = cli("train", config, *splits, f"+model.test_ds.manifest_filepath={unseen}", "--json").json()
    assert result["steps"] == 2 * 3  # 60 clips are 8 batches, or 3 steps of up to 3
    assert result["model"].startswith(str(config.parent / "nemo_experiments/Tones/20"))
    assert result["metrics"]["test_cer"] == result["metrics"]["cer"]
    assert sayhear.load(result["model"]).symbols == (" ", "a", "b", "c", "d", "")


def test_keys_mean_what_they_mean_to_nemo(config):
    recipe = load(config).recipe
    assert [block.kernel for block in recipe.model.encoder.blocks] == [7, 5]
    assert (recipe.model.features.window_samples, recipe.model.features.dither) == (320, 1e-5)
    assert (recipe.loss.per, recipe.schedule.min_lr, recipe.trainer.final_weights) == ("clip", 1e-6, "last")


def test_overrides(config):
    loaded = load(
        config,
        "model.width=${multiply:${sum:15,1},2}",
        "model.encoder.jasper.0.kernel=[9]",
        "model.encoder.jasper[1].dropout=0.2",
        "+model.optim.weight_decay=1e-3",
        "++model.optim.betas=[0.9,0.98]",
        "++trainer.max_time=00:01:30:00",
        "~model.spec_augment",
        "model.dropout=0.3",
        "+sayhear.hold_out.share=0.2",
    )
    recipe = loaded.recipe
    assert [(b.channels, b.kernel, b.dropout) for b in recipe.model.encoder.blocks] == [(16, 9, 0), (32, 5, 0.2)]
    assert recipe.optimizer.settings == {"weight_decay": 1e-3, "betas": (0.9, 0.98)}
    assert (recipe.spec_augment.rect_masks, recipe.hold_out.share, recipe.trainer.minutes) == (0, 0.2, 90)
    assert any(warning.startswith("model.dropout: has no effect") for warning in loaded.warnings)


def test_every_mistake_comes_at_once(config, cli):
    mistakes = {
        "model.optim.lrr=1": "model.optim.lrr: unknown key; did you mean 'lr'?",
        "model.train_ds.batchsize=4": "did you mean 'batch_size'?",
        "model.encoder.jasper.0.filters=many": "model.encoder.jasper.0.filters: should be a valid integer",
        "model.encoder.jasper.7.se=true": "is a list of 2",
        "model.optim.sched.name=CosineAnealing": "did you mean 'CosineAnnealing'?",
        "model.encoder.feat_in=80": "the preprocessor gives 24",
        "model.spec_augment._target_=os.system": "'os.system' is not supported",
        "model.decoder.feat_in=${model.nowhere}": "cannot follow ${model.nowhere}",
        "trainer.max_epoch=3": "did you mean 'max_epochs'?",
        "+exp_manager.ema.enable=true": "exp_manager.ema.enable",
        "+trainer.devices=2": "already in the config",
        "~model.nothing": "cannot be deleted",
        "+model.interctc.weights=1": "model.interctc.weights: unknown key",
        "+sayhear.holdout.share=0": "did you mean 'hold_out'?",
        "model.lables=[a]": "did you mean 'labels'?",
    }
    result = cli("train", config, *mistakes)
    assert (result.status, result.out, result.err.count("error:")) == (2, "", 1)
    for message in [*mistakes.values(), "model.train_ds.manifest_filepath", "--data", "nemo.yaml"]:
        assert message in result.err


def test_a_warm_up_that_cannot_end_is_shortened_unless_forced(config, tone_corpus):
    overrides = ["model.optim.sched.warmup_ratio=null", "model.optim.sched.warmup_steps=999"]
    fitted, literal = (
        sayhear.train(
            config, tone_corpus, steps=100, dry_run=True, overrides=[*overrides, f"+sayhear.schedule.fit={fit}"]
        )
        for fit in ("true", "false")
    )
    assert (fitted.peak_lr, fitted.warmup_share) == (0.01, 0.2)
    assert "+sayhear.schedule.fit=false" in fitted.warnings[-1]
    assert (literal.peak_lr, literal.warmup_share) == (pytest.approx(0.001), 1.0)
    assert "only reaches 0.001" in literal.warnings[-1]


def test_capitals_are_not_dropped_and_foreign_letters_are_reported(config, tmp_path):
    data = write_corpus(tmp_path / "data", texts=["Abc Dab", "ab", "ba", "ža"])
    report = sayhear.check(data, config)
    assert [(problem.line, problem.kind) for problem in report.problems] == [(4, "unknown-symbol")]
    assert any("'Abc Dab' becomes 'abc dab'" in warning for warning in report.warnings)


@pytest.mark.parametrize(("kind", "ours"), [("bpe", "sentencepiece"), ("wpe", "wordpiece")])
def test_a_missing_tokenizer_is_learned_and_a_given_one_is_used(config, tone_corpus, tmp_path, kind, ours):
    overrides = ["~model.labels", "model.decoder.vocabulary=[]", f"+model.tokenizer.type={kind}"]
    learned = sayhear.train(
        config, tone_corpus, out=tmp_path / "a", steps=1, overrides=[*overrides, "+model.tokenizer.dir=???"]
    )
    assert json.loads((learned.model / "model.json").read_text())["tokenizer"]["kind"] == ours
    other = write_corpus(tmp_path / "other", 6, seed=9)
    given = sayhear.train(
        config, other, out=tmp_path / "b", steps=1, overrides=[*overrides, f"+model.tokenizer.dir={learned.model}"]
    )
    assert sayhear.load(given.model).symbols == sayhear.load(learned.model).symbols


def test_a_line_parser_comes_only_from_python(config, tmp_path):
    data = write_corpus(tmp_path / "data", 5)
    data.write_text("".join(f"{n}.wav;a\n" for n in range(5)))
    key = "+model.train_ds.manifest_parse_func"

    def parse(line):
        return dict(zip(("audio_filepath", "text"), line.strip().split(";"), strict=True))

    assert sayhear.train(config, data, dry_run=True, overrides={key: parse}).utterances == 5
    with pytest.raises(SayhearError, match="only from Python"):
        load(config, f"{key}=os.system")


def test_the_quartznet_preset_is_nemos_quartznet(shared):
    theirs = load(shared / "peers/nemo-quartznet-15x5.yaml").recipe
    assert theirs.model == load("quartznet-15x5").recipe.model


def test_the_tutorial_config_trains_on_real_speech(shared, tmp_path):
    config, data = shared / "peers/nemo-an4-tutorial.yaml", shared / "speech/an4/train.jsonl"
    overrides = ["model.train_ds.batch_size=4", "+model.train_ds.max_utts=30", "+trainer.log_every_n_steps=7"]
    overrides += ["+sayhear.hold_out.rule=shuffled"]  # a loss per clip depends on which clips are in the batch
    result = sayhear.train(config, data, out=tmp_path, steps=21, overrides=overrides)
    first = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])
    assert result.metrics["train_loss"] < first["loss"] / 2


def test_a_nemo_file_fine_tunes_to_a_new_alphabet(reference, tmp_path):
    data = write_corpus(tmp_path / "data", texts=["ab ža", "ba d", "cab", "žab"])
    for name in ("quartznet", "citrinet"):
        init = reference / "nemo" / name / "model.nemo"
        result = sayhear.train("finetune", data, init=init, out=tmp_path / name, steps=2)
        assert any("are new" in warning and "'ž'" in warning for warning in result.warnings)
        assert "ž" in sayhear.load(result.model).symbols


def test_label_lists_must_agree(config):
    for key in ("model.train_ds.labels", "model.labels"):
        with pytest.raises(SayhearError, match=f"{key}: differs from"):
            load(config, f"{key}=[a,b]")


def test_the_run_length_has_the_last_word(config):
    own_end = "+model.optim.sched.max_steps=2"
    assert load(config, own_end).recipe.schedule.num_steps == 2
    for overrides in ([own_end, "trainer.max_steps=9"], ["+model.optim.sched.max_steps=0"]):
        assert load(config, *overrides).recipe.schedule.num_steps is None
    assert load(config, "+sayhear.trainer.steps=100").recipe.trainer.epochs is None


def test_tars_on_the_command_line_go_with_the_data(config, tone_corpus, tmp_path, cli):
    sayhear.pack(tone_corpus, tmp_path / "shards", shards=2)
    (tmp_path / "apart/deep").mkdir(parents=True)
    manifest = (tmp_path / "shards/tarred_audio_manifest.json").rename(tmp_path / "apart/deep/list.json")
    tars = "+model.train_ds.tarred_audio_filepaths=shards/audio__OP_0..1_CL_.tar"
    assert cli("check", manifest, "--recipe", config, tars, "--json").json()["usable"] == 60
    assert cli("train", config, "--data", manifest, tars, "--dry-run", "--json").json()["utterances"] == 60


def test_heads_share_kernels_only_where_they_do_in_nemo(config):
    config.write_text(CONFIG.replace("se: true", "heads: 4").replace("residual: false", "residual: false, heads: 4"))
    for masked, shared in (("true", [None, 4]), ("false", [None, None])):
        encoder = load(config, f"+model.encoder.conv_mask={masked}").recipe.model.encoder
        assert [block.shared_kernels for block in encoder.blocks] == shared
