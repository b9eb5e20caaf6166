import json
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from sayhear.base.errors import SayhearError
from sayhear.base.schema import explain
from sayhear.data.config import DataConfig
from sayhear.data.dataset import open_dataset


def clips(*seconds):
    return [np.full(round(16000 * length), 0.1) for length in seconds]


def test_filters_keep_equal_values_and_say_what_they_left_out(recorded):
    sources = [recorded("a", clips(0.25, 0.5, 1, 2)), recorded("b", clips(0.75, 0.75))]
    dataset = open_dataset(DataConfig(sources=sources, min_seconds=0.5, max_seconds=1, max_clips=3))
    assert dataset.corpus.seconds.tolist() == [0.5, 1, 0.75]
    assert dataset.source_index.tolist() == [0, 0, 1]
    short, long, rest = dataset.warnings
    assert "1 of 6 clips" in short and "a.jsonl:1" in short and "a.jsonl:4" in long and "b.jsonl:2" in rest


def test_an_emptied_source_is_named_and_an_emptied_dataset_is_an_error(recorded):
    sources = [recorded("a", clips(0.25)), recorded("b", clips(1))]
    assert "a.jsonl: no clip" in open_dataset(DataConfig(sources=sources, min_seconds=0.5)).warnings[-1]
    with pytest.raises(SayhearError, match="shorter than 5 s"):
        open_dataset(DataConfig(sources=sources, min_seconds=5))
    with pytest.raises(SayhearError, match="--data"):
        open_dataset(DataConfig())


def test_a_line_parser_is_used(recorded):
    config = DataConfig(sources=recorded("a", clips(1)), parse_line=lambda x: json.loads(x) | {"text": "mine"})
    assert list(open_dataset(config).corpus.texts) == ["mine"]


def test_settings_survive_json():
    config = DataConfig(
        sources=[Path("a"), {"path": ["b", "c"], "tars": "x_{0..3}.tar", "repeat": 2}],
        trim_silence=True,
        augment=["speed", {"name": "noise", "sounds": "n", "snr_db": 5}],
    )
    assert DataConfig.model_validate(json.loads(json.dumps(config.model_dump(mode="json")))) == config


@pytest.mark.parametrize(
    ("settings", "key", "phrase"),
    [
        ({"sources": [{"path": "a", "weight": 1}, "b"]}, "sources", "to each"),
        ({"sources": [{"path": 3}]}, "sources.0.path", "should be a path"),
        ({"min_seconds": 3, "max_seconds": 2}, "", "swap"),
        ({"buckets": [{"max_seconds": 2}, {"max_seconds": 1}]}, "buckets", "ascend"),
        ({"parse_line": "os.system"}, "parse_line", "only from Python"),
        ({"augment": ["sped"]}, "augment.0", "'speed'"),
        ({"augment": [{"name": "speed", "rate": [1]}]}, "augment.0.rate", "'rates'"),
        ({"augment": [{"name": "gain", "db": [3, 1]}]}, "augment.0.db", "swap"),
        ({"augment": ["noise"]}, "augment.0.sounds", "required"),
    ],
)
def test_mistakes_are_explained(settings, key, phrase):
    with pytest.raises(ValidationError) as caught:
        DataConfig(**settings)
    ((found, message),) = explain(DataConfig, caught.value)
    assert found == key and phrase in message
