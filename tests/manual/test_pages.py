"""The manual keeps up with the code, and its links lead somewhere."""

import re
from argparse import ArgumentParser

import pytest
from manual.pages import PAGES, ROOT, blocks, commands, prose, text
from pydantic import BaseModel

from sayhear.base.schema import models_in
from sayhear.cli import COMMANDS, parse
from sayhear.commands.recipes import Options, load_recipe, preset_names
from sayhear.formats.kaldi.flags import FLAGS
from sayhear.tasks.ctc.recipe import CtcRecipe
from sayhear.tasks.hybrid.recipe import HybridRecipe
from sayhear.tasks.tts.recipe import VoiceRecipe

MANUAL = "\n".join(map(text, PAGES))
# Configs of other tools. test_examples.py runs these lines with small ones.
FOREIGN = ("quartznet_15x5.yaml", "config.json")


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_every_command_parses_and_its_recipe_loads(page):
    for arguments in commands(page):
        options = vars(parse(arguments)[1])
        if (recipe := options.get("recipe")) not in (None, *FOREIGN):
            keys = options["overrides"] if arguments[0] == "train" else options["inputs"][1:]
            given = {name: options.get(name) for name in ("init", "steps", "minutes")}
            load_recipe(recipe, Options(data="corpus", **given), keys)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")])
def test_the_recipe_examples_load(tmp_path, page):
    for example in blocks(page, "yaml"):
        (tmp_path / "example.yaml").write_text("base: asr-small\n" * ("base:" not in example) + example, "utf-8")
        assert load_recipe(tmp_path / "example.yaml", Options()).recipe != load_recipe("asr-small", Options()).recipe


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_flag_is_documented(name):
    assert re.search(rf"`{name}\b", text("commands.md"))
    if name == "nnet3":
        rows = re.findall(r"(?m)^\| `--([\w.]*)` \|(.*)", text("kaldi.md"))
        assert {prefix + flag for prefix, row in rows for flag in re.findall(r"`(.+?)`", row)} == set(FLAGS)
    else:
        COMMANDS[name].declare(parser := ArgumentParser(add_help=False))
        assert set(parser._option_string_actions) - set(re.findall(r"--[\w-]+", MANUAL)) == set()


def test_every_preset_is_documented():
    assert [name for name in preset_names() if f"`{name}`" not in MANUAL] == []


def test_every_recipe_key_is_documented():
    def keys(model: type[BaseModel]):
        for name, field in model.model_fields.items():
            yield name
            for inner in models_in(field.annotation):
                yield from keys(inner)

    def words(*pages):
        return set(re.findall(r"\w+", " ".join(map(text, pages))))

    common = words("recipes.md", "batches.md", "averaging.md")
    common |= set(re.findall(r"\w+", text("watching.md").partition("## Weights & Biases")[2]))
    assert set(keys(CtcRecipe)) - common == set()
    assert set(keys(VoiceRecipe)) - common - words("voice-recipes.md") == set()
    assert set(keys(HybridRecipe)) - common - words("hybrid-recipes.md") == set()


def test_ci_runs_the_readmes_test_command():
    [command] = [line for block in blocks("README.md", "sh") for line in block.splitlines() if "pytest" in line]
    assert command in (ROOT / ".ci/run").read_text(encoding="utf-8")


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_and_their_anchors_lead_somewhere():
    broken = []
    for page, path in PAGES.items():
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([^)]*))?\)", prose(page)):
            target = path.parent / file if file else path
            if not target.exists() or (anchor and anchor not in anchors(target.name)):
                broken.append(f"{page}: {file}#{anchor}")
    assert broken == []
