"""A Coqui Glow-TTS config as a recipe."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from sayhear.base.errors import suggest
from sayhear.base.yaml_config import Tree
from sayhear.formats.coqui.audio import read_audio
from sayhear.formats.coqui.checkpoint import d_vector_files
from sayhear.formats.coqui.datasets import read_datasets
from sayhear.formats.coqui.files import find_file
from sayhear.formats.coqui.network import read_network
from sayhear.formats.coqui.text import read_text
from sayhear.formats.coqui.training import read_optimizer, read_schedule, read_trainer
from sayhear.formats.keys import Findings, Section

_ONE_STEP_OF_16_BITS = 2**-15


def _start(root: Section, folder: Path, given: Collection[str]) -> str | None:
    if "init" in given:
        root.ignore("--init replaces it", "restore_path")
    elif written := root.take("restore_path", str):
        if found := next((path for path in (Path(written), folder / written) if os.path.exists(path)), None):  # noqa: PTH110
            root.warn("restore_path", "is fine-tuned, though Coqui ignores this key; restore_path=null starts afresh")
            return str(found)
        root.error(
            "restore_path",
            f"{written} does not exist; give the voice to fine-tune as --init MODEL, or add restore_path=null "
            "to train from nothing",
        )
    return None


def _run_folder(root: Section, name: str, given: Collection[str]) -> str | None:
    if "out" in given:
        root.ignore("--out replaces it", "output_path")
    elif written := root.take("output_path", str):
        if os.path.isdir(Path(written).parent):  # noqa: PTH112
            return str(Path(written, name.replace("/", "-").replace("\\", "-").strip(".") or "run"))
        root.warn("output_path", f"{Path(written).parent} does not exist here, so the run goes under runs/")
    return None


def _speakers(root: Section, folder: Path) -> Tree:
    root.ignore("it follows from the corpus or the voice of --init", "num_speakers", "c_in_channels")
    root.ignore("speakers are named by the corpus and by the voice of --init", "speakers_file", "speakers")
    learn, files = root.take("use_speaker_embedding", bool, False), []
    if root.take("use_d_vector_file", bool):
        if learn:
            root.error("use_speaker_embedding", "cannot go with use_d_vector_file; set one of them to false")
        for written in d_vector_files(root) or [""]:
            if not written or (path := find_file(written, folder)) is None:
                root.error("d_vector_file", f"'{written}' does not exist; give the file of each clip's d-vector")
            else:
                files.append(str(path))
    return {"learn": learn, "vectors": files}


def _text(root: Section) -> Tree:
    text = read_text(root, trained=False)
    if (count := root.take("num_chars", int)) not in (None, len(text["symbols"])):
        root.warn(
            "num_chars", f"is {count}, but the vocabulary has {len(text['symbols'])} symbols, which is what counts"
        )
    return text | {role: text[role] or False for role in ("blank", "start", "end")}


def _samples(root: Section) -> Tree:
    sentences = root.take("test_sentences", list[str | list[str | None]])
    if any(isinstance(entry, list) and any(entry[1:]) for entry in sentences or ()):
        root.warn("test_sentences", "only each entry's text is used; the voice's speakers take turns")
    texts = sentences and [entry if isinstance(entry, str) else "".join(filter(None, entry[:1])) for entry in sentences]
    return {"sentences": texts, "after_epochs": max(root.take("test_delay_epochs", float, 0), 0)}


def _unknown_keys(section: Section, overridden: Collection[str]) -> None:
    """Coqui passes over keys that it does not know, and its older configs have many. One just typed is a slip."""
    for name in sorted(map(str, section.unasked())):
        fix = suggest(name, section.known)
        if any(f"{key}.".startswith(f"{section.key(name)}.") for key in overridden):
            section.error(name, f"unknown key; {fix}")
        else:
            section.warn(name, f"is unknown, so it has no effect{f'; {fix}' * fix.endswith('?')}")
            section.findings.ignored[section.key(name)] = "Glow-TTS has no such setting"


def read_config(
    tree: Tree, path: Path, given: Collection[str], overridden: Collection[str], findings: Findings
) -> Tree:
    """`given` names what the command sets itself: data, valid, init, out and length."""
    root, folder = Section(tree, "", findings), path.parent
    root.given("sayhear")
    if (kind := root.take("model", str, "")).lower().replace("-", "_") != "glow_tts":
        root.error("model", f"'{kind}' cannot be trained here; of Coqui's models, glow_tts can")
        return {"task": "tts"}
    audio = read_audio(block := root.section("audio"), folder)
    _unknown_keys(block, overridden)
    name, init = root.take("run_name", str) or path.stem, _start(root, folder, given)
    trainer = read_trainer(root, "length" in given)
    built: dict[str, Any] = {
        "model": read_network(root, audio),
        "optimizer": read_optimizer(root, fine_tuned=bool(init) or "init" in given),
        "schedule": read_schedule(root, trainer["epochs"]),
    }
    recipe = {key: part.model_dump() for key, part in built.items() if part is not None}
    if root.take("use_noise_augment", bool) and "model" in recipe:
        recipe["model"]["audio"]["dither"] = _ONE_STEP_OF_16_BITS
    if init or "init" in given:
        root.ignore("the flow of a trained voice is never initialised again", "data_dep_init_steps")
    recipe |= read_datasets(root, audio, given) | {
        "task": "tts",
        "name": name,
        "out": _run_folder(root, name, given),
        "seed": root.take("training_seed", NonNegativeInt, 54321),
        "init": init,
        "text": _text(root),
        "speakers": _speakers(root, folder),
        "flow": {"initialize": root.take("data_dep_init_steps", NonNegativeInt, 10) > 0},
        "samples": _samples(root),
        "trainer": trainer,
    }
    _unknown_keys(root, overridden)
    return recipe
