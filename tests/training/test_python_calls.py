"""What `sayhear.train` takes that the command line cannot give it."""

import json

import pytest
import torch
from safetensors.torch import load_file
from tones import TINY

import sayhear


def train(data, out, recipe="asr-small", **options):
    overrides = [*TINY, "trainer.validate_every_steps=2", "trainer.final_weights=last"]
    return sayhear.train(recipe, data, out=out, steps=5, device="cpu", overrides=overrides, **options)


def test_the_callback_gets_each_validation(tone_corpus, tmp_path):
    seen = []
    result = train(tone_corpus, tmp_path / "run", on_validation=seen.append)
    assert [validation.step for validation in seen] == [2, 4, 5]
    assert all(isinstance(validation, sayhear.ValidationResult) for validation in seen)
    assert "wer" in seen[-1].metrics and seen[-1].metrics.items() <= result.metrics.items()


def test_an_error_in_the_callback_reaches_the_caller_and_the_run_resumes(tone_corpus, tmp_path):
    def fail(validation):
        validation.metrics.clear()
        raise FileNotFoundError("the dashboard is gone")

    whole = train(tone_corpus, tmp_path / "whole")
    with pytest.raises(FileNotFoundError, match="the dashboard is gone"):
        train(tone_corpus, tmp_path / "cut", on_validation=fail)
    seen = []
    cut = train(tone_corpus, tmp_path / "cut", on_validation=seen.append)
    assert [validation.step for validation in seen] == [4, 5]
    weights = [load_file(result.model / "model.safetensors") for result in (whole, cut)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_callback_must_be_callable(tone_corpus, tmp_path):
    with pytest.raises(sayhear.SayhearError, match="on_validation is 'print'; give a function"):
        train(tone_corpus, tmp_path / "run", on_validation="print")


def test_rows_in_memory_and_a_recipe_as_a_mapping(tone_corpus, tmp_path):
    rows = [json.loads(line) for line in tone_corpus.read_text().splitlines()]
    rows = [row | {"audio_filepath": str(tone_corpus.parent / row["audio_filepath"])} for row in rows]
    result = train(rows, tmp_path / "run", {"base": "asr-small", "name": "from-memory"})
    assert result.steps == 5 and "name: from-memory" in (result.run / "recipe.yaml").read_text()
