"""Preparing a CTC recogniser's run: its model, its vocabulary, and the clips that it can learn from."""

from __future__ import annotations

import dataclasses

from sayhear.data.dataset import Dataset
from sayhear.tasks.ctc.folder import blank_model
from sayhear.tasks.ctc.initial_model import initial_model
from sayhear.tasks.ctc.recipe import CtcRecipe
from sayhear.tasks.ctc.screening import screen
from sayhear.tasks.ctc.speaking_rate import fitted_to, speaking_rate, too_fast
from sayhear.tasks.ctc.task import CtcTask
from sayhear.tasks.prepare import ClipPreparation
from sayhear.text.normalize import TargetEncoder
from sayhear.text.spelling import looks_turkic


class CtcPreparation(ClipPreparation[CtcRecipe, CtcTask]):
    def build_task(self, dataset: Dataset) -> tuple[CtcTask, Dataset]:
        loaded, recipe = self.loaded, self.recipe
        dataset.corpus.require_text()
        model, tokenizer, notes = initial_model(loaded, dataset.corpus)
        self.warnings += notes
        targets = TargetEncoder(recipe.text, tokenizer, turkic_corpus=looks_turkic(dataset.corpus.texts))

        if rate := speaking_rate(dataset, targets):
            if fitted := fitted_to(rate, recipe, model):
                recipe, note = fitted
                assert recipe.model is not None
                model = blank_model(recipe.model, tokenizer, loaded.source, recipe.seed)
                config = dataset.config.model_copy(update={"trim_silence": recipe.data.trim_silence})
                dataset = dataclasses.replace(dataset, config=config)
                self.warnings.append(note)
            self.warnings += too_fast(rate, model, loaded.prefix)

        screening = screen(dataset.corpus, model, targets, loaded.prefix)
        if screening.problems:
            dataset = dataset.select(screening.usable)
            dataset.corpus.problems += screening.problems
        self.warnings += screening.warnings
        self.warn_of_little_data(dataset, "to recognise new speech well")
        task = CtcTask(model, tokenizer, targets, recipe.spec_augment, recipe.loss, recipe.masking, recipe.head_only)
        return task, dataset

    def vocabulary(self, task: CtcTask) -> tuple[list[str], str]:
        symbols = list(task.tokenizer.symbols)
        return symbols, f"{len(symbols)} symbols ({task.tokenizer.kind})"
