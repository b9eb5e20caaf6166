import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from sayhear.data.config import DataConfig
from sayhear.formats.keys import Findings, Section
from sayhear.formats.nemo.datasets import read_dataset
from sayhear.text.normalize import TargetEncoder, TextConfig
from sayhear.text.tokenizers import CharacterTokenizer

LABELS = list(" abcdefghijklmnopqrstuvwxyz'")
BASE = {"manifest_filepath": "a.json", "batch_size": 8}


def read(values, *, training=True, subwords=False, have_data=False, findings=None):
    findings = findings or Findings()
    section = Section(values, "ds", findings)
    dataset = read_dataset(
        section, training=training, sample_rate=16000, labels=LABELS, subwords=subwords, have_data=have_data
    )
    return dataset, findings


def good(subwords=False, **values):
    dataset, findings = read(BASE | values, subwords=subwords)
    assert findings.errors == []
    assert DataConfig.model_validate_json(dataset.data.model_dump_json()) == dataset.data
    return dataset


def known_keys():
    section = Section(BASE, "ds", Findings())
    read_dataset(section, training=True, sample_rate=16000, labels=LABELS, subwords=False, have_data=False)
    return sorted(section.known)


def test_plain_keys():
    data = good(
        min_duration=0.1,
        max_duration=16.7,
        max_utts=9,
        trim_silence=True,
        trim_top_db=30,
        channel_selector=1,
        drop_last=True,
        num_workers=4,
        tarred_random_access=True,
        use_lhotse=True,
        batch_duration=100,
        quadratic_duration=15,
    ).data
    assert data == DataConfig(
        sources="a.json",
        min_seconds=0.1,
        max_seconds=16.7,
        max_clips=9,
        trim_silence={"below_db": 30},
        channel=1,
        drop_last=True,
        workers=4,
        skip_unlisted=True,
        batch_size=8,
        batch_seconds=100,
        quadratic_seconds=15,
    )


def test_grouping_is_announced_and_can_be_undone():
    dataset, findings = read(BASE | {"shuffle": True})
    assert dataset.data.group_by_length
    assert any("+ds.group_by_length=false" in warning for warning in findings.warnings)
    assert not good(group_by_length=False).data.group_by_length
    assert not good(shuffle=False).data.group_by_length


def test_static_buckets():
    buckets = {
        "manifest_filepath": [["a"], ["b"], ["c"]],
        "tarred_audio_filepaths": [["a.tar"], ["b.tar"], ["c.tar"]],
        "is_tarred": True,
        "batch_size": 1,
        "bucketing_batch_size": 4,
    }
    data = good(**buckets, bucketing_weights=[1, 2, 3], bucketing_strategy="fixed_order").data
    assert [(s.path, s.tars, s.batch_size, s.repeat) for s in data.sources] == [
        ("a", "a.tar", 12, 1),
        ("b", "b.tar", 8, 2),
        ("c", "c.tar", 4, 3),
    ]
    assert (data.source_order, good(**buckets).data.source_order) == ("listed", "shuffled")
    replaced = read(buckets, have_data=True)[0].data
    assert (replaced.sources, replaced.batch_size) == ((), 4)


def test_several_manifests():
    (joined,) = good(manifest_filepath=["a", "b"], tarred_audio_filepaths=["x", "y", "z"]).data.sources
    assert (joined.path, joined.tars) == (("a", "b"), ("x", "y", "z"))
    weighted = good(use_lhotse=True, manifest_filepath=[["a", 0.7], ["b", 0.3]]).data
    assert ([source.weight for source in weighted.sources], weighted.source_order) == ([0.7, 0.3], "mixed")
    assert good(manifest_filepath=["a", "b"], is_concat=True).data.temperature == 5
    assert good(is_tarred=False, tarred_audio_filepaths="x.tar").data.sources[0].tars is None


def test_duration_buckets_with_sizes_end_at_the_last_edge():
    data = good(bucket_duration_bins=[[2, 5], [2, 9], [4, 20]], bucket_batch_size=[9, 7, 3]).data
    assert [(b.max_seconds, b.batch_size) for b in data.buckets] == [(2, 7), (4, 3)]
    assert (data.max_seconds, good(bucket_duration_bins=[2, 4]).data.max_seconds) == (4, None)


def test_placeholders():
    values = {"manifest_filepath": "???", "batch_size": "??", "sample_rate": "???", "labels": "???"}
    (error,) = read(values)[1].errors
    assert "--data" in error
    assert read(values, training=False) == (None, Findings())
    dataset, findings = read(values, have_data=True)
    read(values, training=False, have_data=True, findings=findings)
    assert (dataset.data.sources, dataset.data.batch_size, findings.errors) == ((), None, [])
    assert sum("batch_size" in warning for warning in findings.warnings) == 1


def test_every_mistake_is_collected_under_the_user_s_key():
    mistakes = {
        "max_durration": 3,
        "batch_size": 0,
        "parser": "english",
        "unk_index": 99,
        "manifest_parse_func": "os.system",
        "bucketing_weights": [1, 2],
        "channel_selector": [0, 1],
        "text_field": "answer",
        "augmentor": {"sped": {}, "gain": {"min_gain": 1}, "noise": {"prob": 2}},
    }
    errors = dict(error.split(": ", 1) for error in read(BASE | mistakes)[1].errors)
    inner = ["sped", "gain.prob", "gain.min_gain", "noise.prob", "noise.manifest_path"]
    assert set(errors) == {f"ds.{key}" for key in [*list(mistakes)[:-1], *(f"augmentor.{k}" for k in inner)]}
    assert "'max_duration'" in errors["ds.max_durration"]
    assert "'speed'" in errors["ds.augmentor.sped"]


def test_a_line_parser_comes_from_python_and_is_not_stored():
    data = read(BASE | {"manifest_parse_func": json.loads})[0].data
    assert data.parse_line is json.loads
    assert "parse_line" not in data.model_dump(mode="json")


@pytest.mark.parametrize(
    ("values", "target"),
    [
        ({}, None),
        ({"verbatim_text": True}, "ello  orlds"),
        ({"normalize_transcripts": True}, "hello two worlds"),
        ({"normalize_transcripts": True, "parser": "base", "verbatim_text": True}, "hello  worlds"),
        ({"unk_index": 27}, "hello ' worlds"),
        ({"unk_index": 28, "blank_index": 28}, "hello worlds"),
        ({"unk_index": 8, "blank_index": 8}, "ello worlds"),
        ({"normalize_transcripts": True, "bos_id": 1, "eos_id": 2}, "ahello two worldsb"),
    ],
)
def test_text_keys(values, target):
    ids = TargetEncoder(good(**values).text, CharacterTokenizer(LABELS))("Hello, 2 Worlds").ids
    assert (ids and "".join(LABELS[token] for token in ids)) == target


def test_subword_models_take_start_and_end_tokens_unless_told_not_to():
    assert good(subwords=True).text == TextConfig(start_token=True, end_token=True)
    assert good(subwords=True, use_start_end_token=False).text == TextConfig()


AUGMENTORS = {
    "speed": {"sr": 16000, "resample_type": "kaiser_fast", "min_speed_rate": 0.8, "num_rates": 2, "rng": 1},
    "time_stretch": {"num_rates": -1, "n_fft": 256},
    "gain": {"min_gain_dbfs": -3},
    "shift": {"min_shift_ms": 0, "max_shift_ms": 20},
    "silence": {"max_end_silence_secs": 2},
    "white_noise": {"max_level": -50},
    "random_segment": {"duration_sec": 4, "pad_to_duration": True},
    "transcode_aug": {"codecs": ["amr-nb"]},
    "noise": {"manifest_path": "n", "audio_tar_filepaths": "n.tar", "min_snr_db": 0, "shuffle_n": 9},
    "noise_norm": {"manifest_path": ["n", "m"], "snr_samples": [5], "norm_to_db": -25},
    "impulse": {"manifest_path": "r", "normalize_impulse": True},
    "rir_noise_aug": {
        "rir_manifest_path": "r",
        "noise_manifest_paths": ["n", "m"],
        "noise_tar_filepaths": [None, "m.tar"],
        "min_snr_db": [0, 5],
        "orig_sample_rate": [16000, 8000],
        "bg_noise_manifest_paths": ["b"],
    },
}


def test_augmentors_keep_their_order_and_meaning():
    steps = good(augmentor={name: keys | {"prob": 0.5} for name, keys in AUGMENTORS.items()}).data.augment
    assert [(step.name, step.prob) for step in steps] == [(name, 0.5) for name in AUGMENTORS]
    speed, stretch, gain, shift, silence, hiss, segment, codec, noise, level, impulse, room = steps
    assert speed.rates == pytest.approx((1 / 1.1, 1 / 0.8))
    assert (stretch.rates, stretch.continuous, stretch.window_samples) == ((0.9, 1.1), True, 256)
    assert (gain.db, shift.seconds, silence.after_seconds) == ((-3, 10), (-0.02, 0), (0, 2))
    assert (hiss.db, segment.seconds, segment.pad, codec.codecs) == ((-90, -50), 4, True, ("gsm",))
    assert (noise.sounds.tars, noise.snr_db) == ("n.tar", (0, 50))
    assert (level.snr_choices_db, level.speech_db) == ((5,), -25)
    assert (impulse.remove_offset, impulse.align) == (True, False)
    assert [(s.tars, s.snr_db, s.recorded_rate) for s in room.foreground] == [
        (None, (0, 50), 16000),
        ("m.tar", (5, 50), 8000),
    ]


def test_lhotse_augmentation_keys():
    data = good(noise_path="n", perturb_speed=True, truncate_duration=3, rir_enabled=True, rir_path="r").data
    assert [step.name for step in data.augment] == ["noise_norm", "speed", "random_segment", "impulse"]


junk = st.recursive(
    st.sampled_from([None, True, False, -1, 0, 2, 0.5, float("inf"), float("nan"), "", "x", "???"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", 1]), inner, max_size=1),
    max_leaves=4,
)


@settings(max_examples=50)
@given(st.dictionaries(st.sampled_from(known_keys()), junk, min_size=8, max_size=30), st.data())
def test_no_value_raises(values, data):
    name = data.draw(st.sampled_from(list(AUGMENTORS)))
    keys = st.dictionaries(st.sampled_from([*AUGMENTORS[name], "prob"]), junk)
    values = BASE | {"augmentor": {name: AUGMENTORS[name] | data.draw(keys)}} | values
    dataset, findings = read(values, subwords=data.draw(st.booleans()), have_data=data.draw(st.booleans()))
    assert dataset or findings.errors


def test_the_docs_name_every_key():
    page = (Path(__file__).parents[2] / "docs/migration/nemo.md").read_text()
    assert [key for key in known_keys() if f"`{key}`" not in page] == []


def test_every_field_of_nemo_s_dataclass_is_read(shared):
    source = (shared / "reference/nemo-ctc-dataclasses.txt").read_text()
    body = source.split("class ASRDatasetConfig")[1].split("@dataclass")[0]
    defaults = dict(re.findall(r"(?m)^    (\w+): .* = (.*)$", body))
    assert len(defaults) > 30
    spelling = {"None": "null", "MISSING": "'???'", "(None,)": "[null]"}
    values = {key: yaml.safe_load(spelling.get(value, value)) for key, value in defaults.items()}
    assert good(**values | BASE).data == good().data


@pytest.mark.parametrize("name", ["reference/nemo-wav2vec-ctc", "peers/nemo-quartznet-15x5"])
def test_published_configs(shared, name):
    model = yaml.safe_load((shared / f"{name}.yaml").read_text())["model"]
    for split in model.keys() & {"train_ds", "validation_ds", "test_ds"}:
        training = split == "train_ds"
        dataset, findings = read(model[split], training=training, have_data=training)
        assert (findings.errors, dataset is not None) == ([], training)
