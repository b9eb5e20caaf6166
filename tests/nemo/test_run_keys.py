"""The keys of `trainer` and `exp_manager` that say where a run lies, what it keeps and which devices share it."""

from pathlib import Path

import pytest
import tones
import torch

import sayhear
from sayhear import SayhearError
from sayhear.commands.recipes import Options, load_recipe

CONFIG = """\
# Set for an effective batch size of 64.
name: Tones
model:
  labels: [" ", a, b, c, d]
  train_ds: {manifest_filepath: '???', batch_size: 4}
  preprocessor: {_target_: nemo.collections.asr.modules.AudioToMelSpectrogramPreprocessor, features: 24}
  encoder:
    _target_: nemo.collections.asr.modules.ConvASREncoder
    feat_in: 24
    activation: relu
    jasper: [{filters: 8, repeat: 1, kernel: [5], stride: [2], dilation: [1], dropout: 0.0, residual: false}]
  decoder: {_target_: nemo.collections.asr.modules.ConvASRDecoder, feat_in: 8, num_classes: -1}
  optim: {name: adam, lr: 0.01}
trainer: {max_steps: 2}
exp_manager: {create_tensorboard_logger: false}
"""
SAVING, STOPPING = "exp_manager.checkpoint_callback_params", "exp_manager.early_stopping_callback_params"
RESUMING = ("exp_manager.resume_if_exists=true", "exp_manager.resume_ignore_no_checkpoint=true")
STOPS, WANDB = "exp_manager.create_early_stopping_callback=true", "exp_manager.create_wandb_logger=true"


@pytest.fixture(autouse=True)
def _config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nemo.yaml").write_text(CONFIG)


def load(*overrides, **options):
    return load_recipe("nemo.yaml", Options(data="some.jsonl", **options), [f"++{one}" for one in overrides])


def warned(loaded):
    return {warning.partition(":")[0] for warning in loaded.warnings if not warning.startswith("model.train_ds")}


@pytest.fixture
def train(tone_corpus):
    def run(*overrides, **options):
        changes = [f"++{one}" for one in overrides]
        return sayhear.train("nemo.yaml", tone_corpus, device="cpu", overrides=changes, **options)

    return run


@pytest.fixture
def gpus(monkeypatch):
    def pretend(count):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)

    return pretend


@pytest.mark.parametrize(
    ("present", "keys", "processes", "replicas", "warnings"),
    [
        (4, "devices=2", 2, 2, ""),
        (2, "devices=4", 2, 4, "devices"),
        (0, "devices=4", 1, 4, "devices"),
        (0, "devices=3 accelerator=cpu", 3, 3, ""),
        (3, "devices=-1", 3, 3, ""),
        (0, "devices=auto", 1, 1, ""),
        (2, "gpus='0,1'", 2, 2, ""),
        (2, "devices=[2,3]", 2, 2, "devices"),
        (2, "devices=2 num_nodes=3", 2, 6, "num_nodes"),
        (2, "devices=2 sync_batchnorm=true", 2, 2, ""),
        (1, "devices=2 sync_batchnorm=true", 1, 2, "devices sync_batchnorm"),
    ],
)
def test_a_step_has_the_same_size_on_any_hardware(gpus, present, keys, processes, replicas, warnings):
    gpus(present)
    loaded = load(*(f"trainer.{key}" for key in keys.split()))
    trainer = loaded.recipe.trainer
    assert (trainer.devices, trainer.replicas) == (processes, replicas)
    assert bool(trainer.sync_batch_norm) == ("sync" in keys and processes > 1)
    assert warned(loaded) - {"model.optim"} == {f"trainer.{key}" for key in warnings.split()}


def test_gpus_that_the_list_leaves_out_are_not_taken(gpus):
    gpus(4)
    with pytest.raises(SayhearError, match="CUDA_VISIBLE_DEVICES=2,3"):
        load("trainer.devices=[2,3]")


@pytest.mark.parametrize("section", ["validation_ds", "test_ds"])
def test_clips_that_are_scored_are_not_trained_on(train, tone_corpus, section):
    scored = tones.write_corpus(Path("copies"), clips=10)  # the corpus's first clips again
    settings = f"model.{section}.manifest_filepath={scored}", "sayhear.hold_out.share=0"
    assert train(*settings, dry_run=True).train_utterances == 50


def test_one_named_device_gets_one_process(gpus):
    gpus(4)
    assert load("trainer.devices=[2]").recipe.trainer.device == "cuda:2"
    assert load("trainer.gpus=0").recipe.trainer.device == "cpu"
    for device in ("cuda:1", "cpu"):
        trainer = load("trainer.devices=4", device=device).recipe.trainer
        assert (trainer.devices, trainer.replicas) == (1, 4)


def test_strategies(gpus):
    gpus(2)
    split = load("trainer.devices=2", "trainer.strategy=dp").recipe.trainer
    assert (split.devices, split.replicas) == (2, 1)
    assert "trainer.strategy" in load("trainer.strategy={_target_: lightning.pytorch.strategies.DDPStrategy}").ignored
    assert any("nothing is sharded" in warning for warning in load("trainer.strategy=fsdp").warnings)


def test_under_torchrun_no_process_is_started(monkeypatch):
    for name, value in (("RANK", "1"), ("WORLD_SIZE", "4"), ("LOCAL_WORLD_SIZE", "2")):
        monkeypatch.setenv(name, value)
    loaded = load("trainer.devices=-1", "trainer.num_nodes=2", RESUMING[0])
    assert (loaded.recipe.trainer.devices, loaded.recipe.trainer.replicas, warned(loaded)) == (1, 4, {"model.optim"})
    assert "trainer.devices" in warned(load("trainer.devices=8"))


def test_counts_of_batches_are_those_of_one_device():
    limits = ("trainer.limit_train_batches=5", "trainer.limit_val_batches=0.5", "trainer.val_check_interval=8")
    loaded = load("trainer.devices=2", "trainer.num_nodes=2", "trainer.accumulate_grad_batches=4", *limits)
    trainer = loaded.recipe.trainer
    assert (trainer.epoch_batches, trainer.valid_batches, trainer.validate_every_steps) == (20, 0.5, 2)
    assert "model.optim" in warned(load("trainer.accumulate_grad_batches=4")) - warned(loaded)


def test_a_run_resumes_on_other_devices_with_steps_of_the_same_size(train, tmp_path):
    whole = train("trainer.devices=3", out="whole", steps=4)
    train("trainer.devices=3", out="cut", steps=2)
    for origin, out in (("null", "cut"), ("whole", "branch")):
        resumed = train("trainer.devices=-1", f"exp_manager.resume_from_checkpoint={origin}", out=out, steps=4)
        assert any("began with 3" in warning for warning in resumed.warnings)
        assert (resumed.model / "model.safetensors").read_bytes() == (whole.model / "model.safetensors").read_bytes()


def test_two_devices_are_two_processes_and_one_resumes_their_run(train, capsys):
    train("trainer.devices=2", "trainer.accelerator=cpu", "trainer.sync_batchnorm=true", *RESUMING)
    assert "2 processes share each step, and their batch norms" in capsys.readouterr().err
    assert train(*RESUMING, steps=3).steps == 3
    assert "Resuming from step 2" in capsys.readouterr().err


def test_without_resuming_each_command_gets_a_new_folder(train):
    assert train().run != train().run
    assert [train("exp_manager.use_datetime_version=false").run.name for _ in range(2)] == ["version_0", "version_1"]


def test_the_resume_keys_decide_unless_out_is_given(train, tmp_path, capsys):
    with pytest.raises(SayhearError, match=r"no checkpoint.*resume_ignore_no_checkpoint=true"):
        train(RESUMING[0])
    assert train(*RESUMING).run == tmp_path / "nemo_experiments/Tones"
    train(RESUMING[0], steps=3)
    assert "Resuming from step 2" in capsys.readouterr().err
    with pytest.raises(SayhearError, match="never overwritten"):
        train("exp_manager.explicit_log_dir=nemo_experiments/Tones")
    train("exp_manager.resume_if_exists=false", out="nemo_experiments/Tones", steps=4)
    assert "Resuming from step 3" in capsys.readouterr().err
    assert "exp_manager.resume_if_exists" in load(RESUMING[0], out="new").ignored
    assert load(RESUMING[0], "sayhear.out=new").recipe.out == "new"


@pytest.mark.parametrize(
    ("overrides", "wanted"),
    [
        ([], {"monitor": "loss", "keep_best": 3, "best_every_epochs": None, "early_stopping": None, "wandb": None}),
        ([f"{SAVING}={{monitor: val_wer, save_top_k: -1}}"], {"monitor": "wer", "keep_best": None}),
        ([f"{SAVING}={{monitor: epoch, mode: max, every_n_epochs: 5}}"], {"monitor": "step", "best_every_epochs": 5}),
        ([f"{SAVING}={{monitor: step, mode: max, every_n_train_steps: 9}}"], {"keep_last": 3, "save_every_steps": 9}),
        ([f"{SAVING}.every_n_epochs=0"], {"keep_best": 0}),
        ([f"{SAVING}.train_time_interval={{_target_: datetime.timedelta, hours: 2}}"], {"save_every_minutes": 120}),
        ([STOPS], {"early_stopping": {"patience": 10, "min_delta": 0.001}}),
        (
            [STOPS, f"{STOPPING}={{monitor: val_wer, patience: 3, min_delta: 0}}", f"{SAVING}.save_top_k=0"],
            {"monitor": "wer", "early_stopping": {"patience": 3, "min_delta": 0}},
        ),
        (["trainer.resume_from_checkpoint=old"], {"resume_from": "old"}),
        (
            ["exp_manager.max_time_per_run=00:03:45:00", "trainer.max_time=02:00:00:00"],
            {"pause_after_minutes": 225, "minutes": None},
        ),
        ([WANDB, "exp_manager.wandb_logger_kwargs.mode=disabled"], {"wandb": None}),
    ],
)
def test_what_the_manager_sets(overrides, wanted):
    assert load(*overrides).recipe.trainer.model_dump(include=set(wanted)) == wanted


def test_weights_and_biases():
    kwargs = "exp_manager.wandb_logger_kwargs={project: asr, name: 7, tags: [a], offline: true, resume: true}"
    loaded = load(WANDB, kwargs)
    wanted = {"project": "asr", "name": "7", "tags": ("a",), "mode": "offline"}
    assert loaded.recipe.trainer.wandb.model_dump(exclude_none=True) == wanted
    assert "exp_manager.wandb_logger_kwargs.resume" in loaded.ignored
    assert "exp_manager.wandb_logger_kwargs" in load(kwargs).ignored


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ([STOPS, f"{SAVING}.monitor=val_wer"], f"{STOPPING}.monitor"),
        ([STOPS, "trainer.min_epochs=5"], "trainer.min_epochs"),
        (["exp_manager.max_time_per_run=00:01:00:00"], "exp_manager.max_time_per_run"),
        ([WANDB, "exp_manager.wandb_logger_kwargs.log_model=all"], "exp_manager.wandb_logger_kwargs.log_model"),
    ],
)
def test_what_goes_otherwise_than_in_nemo_is_announced(overrides, key):
    assert warned(load(*overrides)) - warned(load()) == {key}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["trainer.devices=many"], "trainer.devices: 'many' names no devices"),
        (["trainer.devices=-2"], "trainer.devices: -2 names no devices"),
        (["trainer.num_nodes=0"], "trainer.num_nodes: should be greater than 0"),
        (["trainer.strategy=horovod"], "trainer.strategy: 'horovod' is not supported"),
        ([f"{SAVING}.monitor=step"], "mode: would keep the earliest"),
        ([f"{SAVING}.mode=max"], "a lower val_loss is better"),
        ([STOPS, f"{STOPPING}.stopping_threshold=0.1"], "stopping_threshold: 0.1 is not supported"),
        ([STOPS, f"{STOPPING}.patiense=1"], "did you mean 'patience'"),
        ([WANDB, "exp_manager.wandb_logger_kwargs.projet=a"], "did you mean 'project'"),
        (["exp_manager.resume_from_checkpoint=a-last.ckpt"], "NeMo's own files cannot be resumed"),
        (["exp_manager.max_time_per_run=00:00:00:00"], "leaves no time to train"),
    ],
)
def test_mistakes_are_named_by_nemos_keys(overrides, message):
    with pytest.raises(SayhearError, match=message):
        load(*overrides)
