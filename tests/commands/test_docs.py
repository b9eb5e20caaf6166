"""The manual's examples run, and it keeps up with the code."""

import re
import shutil
from pathlib import Path

import pytest
from pydantic import BaseModel
from tones import write_corpus

from sayhear.recipe import HybridRecipe, Recipe, VoiceRecipe
from sayhear.schema import models_in
from sayhear.workflows.recipes import Options, load_recipe

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def examples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    manifest = write_corpus(tmp_path, 12)
    monkeypatch.chdir(tmp_path)
    for source, name in ((manifest, "train.jsonl"), (manifest, "test.jsonl"), ("0.wav", "clip.wav")):
        shutil.copy(source, name)
    names = {}
    exec(examples("docs/commands.md", "python")[0], names)
    assert capsys.readouterr().out.startswith("12 ")
    assert names["log_probs"].shape[1] == len(names["asr"].symbols)


@pytest.mark.parametrize(
    ("name", "base"),
    [
        ("docs/recipes.md", ""),
        ("docs/batches.md", "base: asr-small\n"),
        ("docs/voice-recipes.md", ""),
        ("docs/averaging.md", ""),
        ("docs/hybrid-recipes.md", ""),
    ],
)
def test_the_recipe_examples_load(tmp_path, name, base):
    (tmp_path / "example.yaml").write_text(base + examples(name, "yaml")[0])
    assert load_recipe(tmp_path / "example.yaml", Options()).recipe != load_recipe("asr-small", Options()).recipe


def test_every_recipe_key_is_documented():
    def keys(model: type[BaseModel]):
        for name, field in model.model_fields.items():
            yield name
            for inner in models_in(field.annotation):
                yield from keys(inner)

    words = set(re.findall(r"\w+", page("docs/recipes.md") + page("docs/batches.md") + page("docs/averaging.md")))
    assert set(keys(Recipe)) - words == set()
    assert set(keys(VoiceRecipe)) - words - set(re.findall(r"\w+", page("docs/voice-recipes.md"))) == set()
    assert set(keys(HybridRecipe)) - words - set(re.findall(r"\w+", page("docs/hybrid-recipes.md"))) == set()


def test_ci_runs_the_readmes_test_command():
    [command] = [line for block in examples("README.md", "sh") for line in block.splitlines() if "pytest" in line]
    assert command in page(".ci/run")


def test_links_lead_somewhere():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", path.read_text(encoding="utf-8")):
            assert (path.parent / target).exists(), f"{path.name}: {target}"
