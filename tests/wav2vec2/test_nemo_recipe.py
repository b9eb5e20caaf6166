import pytest

import sayhear
from sayhear import SayhearError
from sayhear.commands.recipes import Options, load_recipe

CONFIG = """\
# The settings are for an effective batch size of 2K.
model:
  sample_rate: 16000
  embedding_dim: &width 16
  train_ds: {manifest_filepath: '???', batch_size: '???'}
  validation_ds: {manifest_filepath: '???', batch_size: '??'}
  tokenizer: {dir: '???', type: bpe}
  preprocessor:
    _target_: nemo.collections.asr.modules.wav2vec_modules.ConvFeatureEncoder
    extractor_mode: group_norm
    feature_grad_mult: 0.5
    embedding_dim: *width
    conv_layers: [{emb_dim: 8, kernel_size: 40, stride: 20}, {emb_dim: 16, kernel_size: 16, stride: 16}]
  encoder:
    _target_: nemo.collections.asr.modules.wav2vec_modules.Wav2VecTransformerEncoder
    layer_drop: 0.25
    pos_embed: {embedding_dim: *width, conv_pos: 4, conv_pos_groups: 2}
    transformer:
      {num_layers: 2, hidden_size: *width, inner_size: 24, num_attention_heads: 2, hidden_act: gelu,
       attn_score_dropout: 0.1, attn_layer_dropout: 0.2, ffn_dropout: 0.3}
  decoder: {_target_: nemo.collections.asr.modules.ConvASRDecoder, feat_in: *width, num_classes: -1}
  optim: {name: adamw, lr: 0.001}
trainer: {max_epochs: 1, precision: 32}
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    return tmp_path / "config.yaml"


def test_each_key_reaches_the_model(config, tone_corpus):
    model = load_recipe(config, Options(data=tone_corpus)).recipe.model
    features, encoder = model.features, model.encoder
    assert (features.channels, features.kernels, features.strides) == ((8, 16), (40, 16), (20, 16))
    assert (features.conv_norm, features.output_norm, features.project) == ("group", "none", False)
    assert (features.gradient_scale, encoder.layer_drop, encoder.position_dropout) == (0.5, 0.25, 0)
    assert (encoder.attention_dropout, encoder.dropout, encoder.feed_forward_dropout) == (0.1, 0.2, 0.3)


def test_it_trains_with_data_alone(config, tone_corpus, tmp_path):
    result = sayhear.train(config, tone_corpus, out=tmp_path / "run", steps=2)
    assert sayhear.load(result.model).transcribe(tone_corpus.with_name("0.wav")).audio
    assert sum("set for a batch of 2,000 clips" in warning for warning in result.warnings) == 1


def test_a_batch_near_the_stated_one_gets_no_warning(config, tone_corpus):
    overrides = ["model.train_ds.batch_size=32", "+trainer.accumulate_grad_batches=50"]
    assert not any("set for a batch" in w for w in load_recipe(config, Options(data=tone_corpus), overrides).warnings)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.encoder.pos_embed.embedding_dim=8", "pos_embed.embedding_dim: is 8, but transformer.hidden_size is 16"),
        ("model.encoder.transformer.num_layers=0", "model.encoder.transformer.num_layers: should be greater than 0"),
        ("+model.encoder.transformer.layers=3", "transformer.layers: unknown key; did you mean 'num_layers'"),
        ("~model.preprocessor.conv_layers.0.stride", "conv_layers.0.stride: a value is required"),
        ("model.preprocessor.embedding_dim=32", "features are 32 wide, but the encoder is 16"),
        ("trainer.precision=8", "precision: '8' is not supported"),
    ],
)
def test_mistakes_are_named_by_nemos_keys(config, tone_corpus, override, message):
    with pytest.raises(SayhearError, match=message):
        load_recipe(config, Options(data=tone_corpus), [override])


def test_the_published_config_runs_with_data_alone_and_says_each_thing_once(shared, cli):
    config, data = shared / "reference/nemo-wav2vec-ctc.yaml", shared / "speech/an4/train.jsonl"
    result = cli("train", config, "--data", data, "--dry-run", "--json")
    plan = result.json()
    assert plan["peak_lr"] == pytest.approx(2 / (768 * 1500) ** 0.5)
    assert 94e6 < plan["parameters"] < 95e6
    for said in ("a tokenizer is learned", "batch_size:", "set for a batch of 1,000"):
        assert result.err.count(said) == 1
