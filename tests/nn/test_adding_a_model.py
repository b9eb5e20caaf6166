"""The encoder of docs/contributing/adding-a-model.md, as it is written there: registered, and added to the package."""

import copy
import functools
import importlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal

import pytest
import soundfile
import tones
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import sayhear
from sayhear.models import encoders
from sayhear.models.ctc import CtcConfig, CtcModel, check_encoder

PAGE = Path(__file__).parents[2] / "docs/contributing/adding-a-model.md"
BLOCKS = re.findall(r"^```\w+\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
ENCODER, RECIPE, MAIN, TABLE_LINE, COMMANDS = BLOCKS


def forget_custom_encoders(monkeypatch):
    monkeypatch.setattr(encoders, "_table", functools.cache(encoders._table.__wrapped__))


def write_recipe(steps):
    Path("gru.yaml").write_text(RECIPE.replace("steps: 3000", f"steps: {steps}, device: cpu, tensorboard: false"))


@pytest.fixture
def gru(tmp_path, monkeypatch):
    """The page's module, in a working folder that has the files which the page names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    forget_custom_encoders(monkeypatch)
    tones.write_corpus(tmp_path).rename("train.jsonl")
    soundfile.write("clip.wav", tones.say("ab cd"), tones.RATE)
    Path("gru.py").write_text(ENCODER)
    write_recipe(steps=2)
    yield importlib.import_module("gru")
    del sys.modules["gru"]


def test_a_registered_encoder_trains_loads_and_transcribes(gru, capsys, monkeypatch):
    write_recipe(steps=150)
    exec(MAIN, {})
    assert capsys.readouterr().out.splitlines()[-1] == "ab cd"
    stored = json.loads(Path("runs/gru/model/model.json").read_text())["model"]["encoder"]
    assert stored == {"kind": "gru", "width": 64, "stride": 4, "dropout": 0.1}

    stream = sayhear.load_recognizer("runs/gru").stream()
    stream.feed(tones.say("ab cd"))
    assert stream.finish().text == "ab cd"
    with pytest.raises(sayhear.SayhearError, match="'gru' has no ONNX graph"):
        sayhear.export("runs/gru", "onnx", "exported")
    assert not Path("exported").exists()

    forget_custom_encoders(monkeypatch)
    with pytest.raises(sayhear.SayhearError, match=r"model\.json: model\.encoder: 'gru' is unknown.*register_encoder"):
        sayhear.load_recognizer("runs/gru")


def test_a_registered_encoder_trains_in_several_processes(gru):
    @sayhear.register_encoder
    class Local(gru.GruConfig):
        kind: Literal["local"] = "local"

    sayhear.register_encoder(gru.GruConfig)
    assert sayhear.train("gru.yaml", "train.jsonl", out="run", overrides=["trainer.devices=2"]).steps == 2
    with pytest.raises(sayhear.SayhearError, match="cannot import the encoder"):
        sayhear.train("gru.yaml", "train.jsonl", out="no", overrides=["trainer.devices=2", "model.encoder.kind=local"])


def test_a_built_in_encoder_is_one_folder_and_one_line(gru, tmp_path):
    package = shutil.copytree(Path(sayhear.__file__).parent, tmp_path / "src/sayhear")
    (package / "models/gru").mkdir()
    imports = "from sayhear.models.encoders import Encoder, EncoderConfig\nfrom sayhear.nn.layers import Length"
    (package / "models/gru/__init__.py").write_text(re.sub("from sayhear import .*", imports, ENCODER))
    table = package / "models/encoders.py"
    table.write_text(table.read_text().replace("_BUILT_IN = (\n", f"_BUILT_IN = (\n{TABLE_LINE}"))
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    for command in COMMANDS.splitlines():
        subprocess.run([sys.executable, "-m", *shlex.split(command)], env=environment, check=True)


def test_a_clip_gives_the_same_output_alone_and_in_a_batch(gru):
    sayhear.register_encoder(gru.GruConfig)
    model = CtcModel(CtcConfig(encoder=gru.GruConfig(width=8)), symbols=4).eval()
    audio = torch.randn(2, 4000)
    batched, lengths = model(audio, torch.tensor([4000, 1700]))
    alone, _ = model(audio[1:, :1700], torch.tensor([1700]))
    torch.testing.assert_close(batched[1, : lengths[1]], alone[0, : lengths[1]])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.encoder.kind=gur", "model.encoder: 'gur' is unknown; did you mean 'gru'"),
        ("model.encoder.widht=8", "model.encoder.widht: unknown key; did you mean 'width'"),
        ("model.encoder.width=0", "model.encoder.width: should be greater than 0"),
        ("model.encoder.width=100000", "parameters, which is too many"),
    ],
)
def test_a_recipe_is_checked_against_a_registered_encoder(gru, override, message):
    sayhear.register_encoder(gru.GruConfig)
    with pytest.raises(sayhear.SayhearError, match=message):
        sayhear.train("gru.yaml", "train.jsonl", overrides=[override], dry_run=True)


def test_a_kind_never_imports_code(gru):
    Path("never.py").write_text("raise SystemExit")
    for kind in ("never", "never:GruConfig", "gru"):
        with pytest.raises(sayhear.SayhearError, match="is unknown"):
            sayhear.train("gru.yaml", "train.jsonl", overrides={"model.encoder.kind": kind}, dry_run=True)


def test_a_class_that_cannot_serve_is_refused(gru):
    class Nameless(sayhear.EncoderConfig):
        pass

    class Incomplete(sayhear.EncoderConfig):
        kind: Literal["incomplete"] = "incomplete"

    class Taken(gru.GruConfig):
        kind: Literal["conformer"] = "conformer"

    for config, message in (
        (gru.GruEncoder, "takes a subclass of sayhear.EncoderConfig"),
        (gru.GruConfig(), "takes a subclass of sayhear.EncoderConfig"),
        (Nameless, "has no name"),
        (Incomplete, "define approximate_parameters, build, output_lengths, subsampling_factor"),
        (Taken, "'conformer' is taken"),
    ):
        with pytest.raises(sayhear.SayhearError, match=message):
            sayhear.register_encoder(config)


def test_a_module_can_be_reloaded_and_registered_again(gru):
    sayhear.register_encoder(gru.GruConfig)
    reloaded = sayhear.register_encoder(importlib.reload(gru).GruConfig)
    assert type(CtcConfig(encoder={"kind": "gru"}).encoder) is reloaded


def test_lengths_that_disagree_are_an_error(gru):
    @sayhear.register_encoder
    class WrongFactor(gru.GruConfig):
        kind: Literal["wrong_factor"] = "wrong_factor"

        @property
        def subsampling_factor(self):
            return 1

    @sayhear.register_encoder
    class WrongModule(gru.GruConfig):
        kind: Literal["wrong_module"] = "wrong_module"

        def build(self, feature_width):
            return gru.GruConfig(width=self.width, stride=2).build(feature_width)

    for kind, message in (("wrong_factor", "subsampling_factor of 1"), ("wrong_module", "correct its forward")):
        with pytest.raises(sayhear.SayhearError, match=message):
            sayhear.train("gru.yaml", "train.jsonl", out=kind, overrides={"model.encoder.kind": kind})


class Bidirectional(sayhear.Encoder):
    def __init__(self, feature_width, config):
        super().__init__(width=8)
        self.config = config
        self.norm = torch.nn.BatchNorm1d(feature_width)
        self.conv = torch.nn.Conv1d(feature_width, 8, 5, padding=config.padding)
        self.gru = torch.nn.GRU(8, 4, batch_first=True, bidirectional=True)

    def forward(self, features, lengths, extents):
        is_real = torch.arange(features.shape[1]) < lengths[:, None]
        x = self.conv(self.norm(features.mT) * is_real[:, None]).mT
        if not self.config.packed:
            return self.gru(x)[0]
        packed = pack_padded_sequence(x, self.config.output_lengths(lengths), batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.gru(packed)[0], batch_first=True, total_length=x.shape[1])[0]


@pytest.fixture
def bidirectional(gru):
    @sayhear.register_encoder
    class BidirectionalConfig(gru.GruConfig):
        kind: Literal["bidirectional"] = "bidirectional"
        stride: int = 1
        padding: int = 2
        packed: bool = True

        def build(self, feature_width):
            return Bidirectional(feature_width, self)

        def output_lengths(self, frames):
            return frames + 2 * self.padding - 4

    return BidirectionalConfig


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("packed=false", "another output in a padded batch.*pack_padded_sequence"),
        ("padding=0", "fails on a clip of one frame.*pad the input"),
    ],
)
def test_an_encoder_that_mishandles_lengths_is_refused_before_training(bidirectional, mistake, message):
    overrides = ["model.encoder.kind=bidirectional", f"model.encoder.{mistake}"]
    with pytest.raises(sayhear.SayhearError, match=message):
        sayhear.train("gru.yaml", "train.jsonl", out="run", overrides=overrides)
    assert not Path("run").exists()


@pytest.mark.parametrize("features", ["mel", "waveform"])
def test_checking_a_sound_encoder_changes_nothing(bidirectional, features):
    model = CtcModel(CtcConfig(features={"kind": features}, encoder=bidirectional()), symbols=4)
    model.encoder.gru.eval()
    weights, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    check_encoder(model)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert model.encoder.norm.training and not model.encoder.gru.training
