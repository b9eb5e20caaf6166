"""Splitting a run's clips into training, validation and test sets.

No audio is in two sets, and no model is scored on audio that it was trained on in an earlier run.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sayhear.base.console import counted
from sayhear.data.config import DataConfig
from sayhear.data.corpus import Corpus
from sayhear.data.dataset import Dataset
from sayhear.data.fingerprints import Fingerprinter, Mask, copied_from, history_file, read_history
from sayhear.data.listing import DefaultSplit
from sayhear.data.split import hold_out
from sayhear.tasks.recipe import ClipRecipe
from sayhear.training.run_folder import MARKER

OpenScored = Callable[[DataConfig, DefaultSplit], Dataset]


@dataclass(frozen=True)
class Splits:
    train: Dataset
    valid: Dataset | None
    test: Dataset | None
    valid_is_held_out: bool
    chosen_valid: Corpus | None
    """The validation corpus before any trained clips were taken out of it, which identifies the run."""


def _as_validation(recipe: ClipRecipe) -> DataConfig:
    """The settings for validation clips that come from the training corpus, and so are recorded like it."""
    return recipe.valid.model_copy(update={"channel": recipe.data.channel, "trim_silence": recipe.data.trim_silence})


class Splitter:
    """Splits the data as a recipe says, and adds what the user should know to `warnings`."""

    def __init__(self, recipe: ClipRecipe, warnings: list[str]) -> None:
        self._recipe = recipe
        self._warnings = warnings
        self.history = read_history(recipe.init)
        self.fingerprinter = Fingerprinter()
        if recipe.init and Path(recipe.init, MARKER).is_file() and not history_file(recipe.init):
            warnings.append(
                f"{recipe.init}: has no record of the clips that it was trained on, so validation may use some of "
                "them; give --valid clips that it has never heard"
            )

    def _without(self, dataset: Dataset, unwanted: Mask, outcome: str) -> Dataset:
        if not unwanted.any():
            return dataset
        first = dataset.corpus[int(unwanted.argmax())]
        clips = counted(int(unwanted.sum()), "clip")
        self._warnings.append(f"{dataset.corpus.name}: {outcome}: {clips}, the first at {first.file}:{first.line}")
        return dataset.select(~unwanted)

    def _without_history(self, scored: Dataset) -> Dataset:
        heard = self.history.trained_on(scored.corpus, self.fingerprinter)
        return self._without(scored, heard, "not scored, as the model of --init was trained on the same audio")

    def _separate(self, train: Dataset, scored: Dataset) -> tuple[Dataset, Dataset]:
        """Take shared audio out of `train`; or out of `scored`, if training would be empty or its clips are fixed."""
        shared = copied_from(train.corpus, scored.corpus, self.fingerprinter)
        if not shared.any():
            return train, scored
        if shared.all() or self._recipe.hold_out.rule == "shuffled":
            trained = copied_from(scored.corpus, train.corpus.select(shared), self.fingerprinter)
            return train, self._without(scored, trained, "not scored, as the same audio is trained on")
        return self._without(train, shared, f"not trained on, as {scored.corpus.name} has the same audio"), scored

    def _hold_out(self, dataset: Dataset) -> tuple[Dataset, Dataset]:
        config = self._recipe.hold_out
        if config.rule == "shuffled":
            return config.shuffled(dataset, self._recipe.seed)
        size = config.size(dataset)
        held = hold_out(dataset, size, self.history, self.fingerprinter, whole_speakers=config.whole_speakers)
        return dataset.select(~held), dataset.select(held)

    def _given_valid(self, dataset: Dataset) -> DataConfig | None:
        """The recipe's validation corpus, or else the dev split of the corpus that it trains on."""
        recipe = self._recipe
        if recipe.trainer.valid_batches == 0:
            if recipe.valid.sources:
                self._warnings.append("the validation corpus is not used, as the limit on its batches is 0")
            return None
        if recipe.valid.sources:
            return recipe.valid
        has_dev = "dev" in dataset.corpus.splits and recipe.hold_out.rule == "stable" and recipe.hold_out.share > 0
        if not has_dev or len(recipe.data.sources) > 1:
            return None
        source = recipe.data.sources[0]
        if source.split in ("all", "dev") or not isinstance(source.path, str) or source.tars:
            return None
        dev = source.model_copy(update={"split": "dev", "repeat": 1.0})
        return _as_validation(recipe).model_copy(update={"sources": (dev,), "parse_line": recipe.data.parse_line})

    def split(self, train: Dataset, open_scored: OpenScored | None) -> Splits:
        """`open_scored` opens a validation or test corpus. Without it, no other corpus is read."""
        recipe = self._recipe
        valid = test = chosen = None
        if open_scored and recipe.test.sources:
            train, test = self._separate(train, self._without_history(open_scored(recipe.test, "test")))
        given = self._given_valid(train)
        if given and open_scored:
            chosen = open_scored(given, "dev")
            train, valid = self._separate(train, self._without_history(chosen))

        wanted = recipe.hold_out.share > 0 and recipe.trainer.valid_batches != 0
        given_is_used_up = valid is not None and not len(valid) and recipe.hold_out.rule == "stable"
        held_out = wanted and (given is None or given_is_used_up)
        if held_out:
            train, chosen = self._hold_out(train)
            if len(chosen):
                chosen = Dataset.of(chosen.corpus, _as_validation(recipe))
                self._warnings += chosen.warnings
            valid = chosen
            if recipe.hold_out.rule == "shuffled":
                train, valid = self._separate(train, self._without_history(valid))
            if len(valid) > len(train):
                self._warnings.append(
                    f"{len(valid):,} of {len(valid) + len(train):,} clips are held out to validate; hold out fewer"
                )
        if valid is not None and not len(valid):
            why = (
                "no clip is new to the model"
                if len(self.history.trained)
                else "there are too few clips to hold one out"
            )
            self._warnings.append(f"{why}, so the run is not validated")
        return Splits(train, valid or None, test or None, held_out, chosen.corpus if chosen else None)
