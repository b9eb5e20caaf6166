"""Training from a Coqui config, with each of its traps."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tones

import sayhear
from sayhear.base import yaml_config
from sayhear.commands.recipes import Options, load_recipe
from sayhear.data.config import DataConfig
from sayhear.data.dataset import open_dataset
from sayhear.data.plan import plan_epoch
from sayhear.data.split import shuffled_by_count

SAVED = Path(__file__).parent / "from_coqui"


@pytest.fixture
def persian(shared):
    return shared / "reference/coqui-glow-tts-persian.json"


@pytest.fixture
def config(tmp_path):
    """Writes the whole config that Coqui gave a tiny model, with changes."""
    import torch

    def write(**changes):
        (path := tmp_path / "config.json").write_text(
            json.dumps(torch.load(SAVED / "gated_conv.pth")["config"] | changes)
        )
        return path

    return write


def loaded(path, *overrides, **options):
    return load_recipe(path, Options(data="list.jsonl", **options), overrides)


def test_the_persian_config_plans_a_real_run(persian, shared, cli):
    data = shared / "speech/commonvoice-fa/train.tsv"
    refused = cli("train", persian, "--data", data, "--dry-run")
    assert refused.status == 2
    assert "--init" in refused.err
    assert "restore_path=null" in refused.err
    plan = cli("train", persian, "--data", data, "restore_path=null", "--dry-run", "--json").json()
    assert (plan["parameters"], plan["symbols"], plan["valid_utterances"]) == (28_615_057, 156, 5)
    assert (plan["steps"], plan["peak_lr"]) == (70_000, pytest.approx(1e-5))
    assert {"scheduler_after_epoch", "shuffle", "lr", "output_path"} <= {w.partition(":")[0] for w in plan["warnings"]}
    assert {"max_seq_len", "phoneme_cache_path", "distributed_url", "audio.resample"} <= plan["ignored"].keys()


def test_ignored_speakers_are_left_out_of_the_validation_file_too(config, tmp_path):
    (tmp_path / "train.csv").touch()
    corpus = {"path": str(tmp_path), "meta_file_train": "train.csv", "meta_file_val": "dev.csv"}
    recipe = load_recipe(config(datasets=[corpus | {"ignored_speakers": ["ann"]}]), Options(), ()).recipe
    assert list(recipe.data.skip_speakers) == list(recipe.valid.skip_speakers) == ["ann"]


def test_clips_of_the_validation_file_are_not_trained_on(config, tone_corpus, tmp_path):
    scored = tones.write_corpus(tmp_path / "copies", clips=10)  # the corpus's first clips again
    corpus = {"path": "", "meta_file_train": str(tone_corpus), "meta_file_val": str(scored)}
    plan = sayhear.train(config(datasets=[corpus]), out=tmp_path / "run", dry_run=True)
    assert (plan.train_utterances, plan.valid_utterances) == (plan.utterances - 10, 10)


def leaves(tree, key=""):
    if isinstance(tree, dict):
        return [leaf for name, value in tree.items() for leaf in leaves(value, f"{key}.{name}".lstrip("."))]
    return [(key, tree)]


def test_every_field_changes_the_recipe_or_is_listed(persian):
    """A number is doubled and a switch flipped. Something must then differ, unless the field is listed."""
    base = loaded(persian, "restore_path=null")
    for key, value in leaves(json.loads(persian.read_text("utf-8"))):
        if isinstance(value, bool | int | float) and key not in base.ignored:
            other = not value if isinstance(value, bool) else 9000 if value == np.inf else 2 * value or 2
            try:
                changed = loaded(persian, "restore_path=null", f"{key}={abs(other) if 'delay' in key else other}")
            except sayhear.SayhearError:
                continue
            # Each step of initialisation replaces the one before, and this vocabulary has no repeats.
            if key not in ("data_dep_init_steps", "characters.is_unique"):
                assert (changed.recipe, changed.warnings) != (base.recipe, base.warnings), key


def test_a_golden_voice_is_fine_tuned_with_a_symbol_more(reference, tmp_path):
    folder = reference / "coqui/glow_tiny"
    symbols = json.loads((folder / "config.json").read_text("utf-8"))["characters"]["phonemes"]
    overrides = {"characters.phonemes": f"{symbols}ɒ", "lr": 1e-12, "max_audio_len": 50000, "test_delay_epochs": 9}
    data = tones.write_corpus(tmp_path / "data", clips=6)
    result = sayhear.train(
        folder / "config.json", data, init=folder / "model.pth", out=tmp_path / "run", steps=2, overrides=overrides
    )
    mels = [sayhear.load(model).mel("سلام، یک بار هم بگویید.") for model in (folder / "model.pth", result.model)]
    np.testing.assert_allclose(*mels, atol=1e-5)
    assert any("new ones are for 'ɒ'" in warning for warning in result.warnings)


def test_a_short_run_on_a_small_mozilla_corpus_leaves_a_model_and_sentences(config, tmp_path):
    rows = map(json.loads, tones.write_corpus(tmp_path / "set/wavs", clips=9).read_text().splitlines())
    (tmp_path / "set/metadata.csv").write_text("".join(f"{row['text']}|{row['audio_filepath']}\n\n" for row in rows))
    datasets = [{"formatter": "mozilla", "path": str(tmp_path / "set"), "meta_file_train": "metadata.csv"}]
    path = config(datasets=datasets, output_path=str(tmp_path / "out"), epochs=2, test_sentences=["ab ${x}", "..."])
    result = sayhear.train(path, device="cpu")
    assert (result.run, result.steps) == (tmp_path / "out/run", 2)
    assert sayhear.load(result.model).speak("ab").seconds > 0
    assert [path.name for path in result.run.glob("samples/*2/*.wav")] == ["1.wav"]
    assert any("'...' has nothing" in warning for warning in result.warnings)


def test_restore_path_is_fine_tuned(config):
    result = loaded(config(restore_path=str(SAVED / "gated_conv.pth")))
    assert result.recipe.init == str(SAVED / "gated_conv.pth")
    assert any(warning.startswith("restore_path") for warning in result.warnings)


def test_the_saving_rules(config):
    trainer = loaded(config(save_best_after=50, save_n_checkpoints=7, target_loss="loss_dur")).recipe.trainer
    assert (trainer.best_after_steps, trainer.keep_last, trainer.keep_best) == (50, 7, 1)
    assert trainer.monitor == "duration_loss"
    result = loaded(config(save_all_best=True, save_n_checkpoints=1))
    assert (result.recipe.trainer.keep_best, result.recipe.trainer.keep_last) == (None, 2)
    assert {"save_all_best", "save_n_checkpoints"} <= {warning.partition(":")[0] for warning in result.warnings}


def test_the_dashboard_is_tensorboard_or_weights_and_biases(config):
    path = config(project_name="voices", wandb_entity="lab", run_name="first")
    board, wandb = loaded(path), loaded(path, "dashboard_logger=wandb")
    assert (board.recipe.trainer.tensorboard, board.recipe.trainer.wandb) == (True, None)
    assert {"project_name", "wandb_entity"} == board.ignored.keys() - wandb.ignored.keys()
    settings = wandb.recipe.trainer.wandb.model_dump(exclude_none=True)
    assert settings == {"project": "voices", "name": "first", "entity": "lab"}
    assert not wandb.recipe.trainer.tensorboard


def test_a_warm_up_counts_epochs_only_if_it_can_end(config):
    keys = {"scheduler_after_epoch": True, "epochs": 100}
    ending = loaded(config(**keys, lr_scheduler_params={"warmup_steps": 10}))
    assert ending.recipe.schedule.per_epoch
    assert any("scheduler_after_epoch=false" in warning for warning in ending.warnings)
    endless = config(**keys, lr_scheduler_params={"warmup_steps": 100})
    assert not loaded(endless).recipe.schedule.per_epoch
    assert loaded(endless, "+sayhear.schedule.per_epoch=true").recipe.schedule.per_epoch


def test_comments_a_mark_and_yaml_read_alike(config, tmp_path):
    plain = config(run_name="a//b")
    wanted, text = loaded(plain).recipe, plain.read_text()
    (tmp_path / "b.json").write_text("// mine\r\n" + text[:-1] + ", // last\r\n}", "utf-8-sig")
    (tmp_path / "c.yaml").write_text(yaml_config.dump(json.loads(text)))
    assert loaded(tmp_path / "b.json").recipe == loaded(tmp_path / "c.yaml").recipe == wanted
    plain.write_text(text.replace(', "lr"', '\n"lr"'))
    with pytest.raises(sayhear.SayhearError, match=r"config.json:2: not valid JSON"):
        loaded(plain)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("batch_sise=4", "batch_sise: unknown key; did you mean 'batch_size'"),
        ("audio.hop_length=2000", "audio: the hop"),
        ("out_channels=80", "out_channels: 80 is not supported; set it to 12"),
        ("encoder_params.num_heads=2", "encoder_params.num_heads: unknown key"),
        ("lr_scheduler=OneCycleLR", "lr_scheduler: 'OneCycleLR' is not supported"),
        ("model=vits", "model: 'vits' cannot be trained"),
        ("use_d_vector_file=true", "d_vector_file"),
        ("+sayhear.text.mode=x", "sayhear.text.mode"),
    ],
)
def test_mistakes_name_the_users_key(config, override, message):
    with pytest.raises(sayhear.SayhearError, match=message):
        loaded(config(), override)


def test_edits_that_coqui_passes_over_are_announced(config):
    characters = {"characters_class": "x.IPAPhonemes", "characters": "abc", "phonemes": "ab", "punctuations": " "}
    warnings = loaded(config(characters=characters, num_chars=4, old_key=1)).warnings
    assert {"characters.characters", "num_chars", "old_key"} <= {warning.partition(":")[0] for warning in warnings}


def test_filters_the_split_and_balance(tmp_path):
    corpus = tones.write_corpus(tmp_path, texts=["a", "abcdabcd", *["ab"] * 22])
    tones.edit_rows(
        corpus, {row: {"speaker": "gone" if row == 2 else "rare" if row < 6 else "main"} for row in range(24)}
    )
    filters = {"min_characters": 2, "max_characters": 7, "skip_speakers": ["gone"]}
    dataset = open_dataset(DataConfig(sources=corpus, balance={"speaker": 1}, **filters))
    assert (len(dataset), len(dataset.warnings)) == (21, 3)
    drawn = Counter(dataset.corpus.speakers[row] for row in plan_epoch(dataset, 0, 0).rows.tolist())
    assert drawn["rare"] == pytest.approx(drawn["main"], abs=1)

    order = list(dataset.corpus.ids)
    np.random.RandomState(0).shuffle(order)
    assert set(shuffled_by_count(dataset, 2)[1].corpus.ids) == set(order[:2])
    assert sorted(shuffled_by_count(dataset, 99)[0].corpus.speakers) == ["main", "rare"]
