"""`check --recipe`: a corpus's faults, and what would keep a model from learning it."""

from __future__ import annotations

from typing import cast

from sayhear.base.errors import SayhearError
from sayhear.commands.recipes import AnyRecipe, LoadedForClips, LoadedRecipe
from sayhear.data.checks import verify
from sayhear.data.dataset import Dataset, read_source
from sayhear.data.report import CheckReport, report_on
from sayhear.tasks.hybrid.prepare import prepare_hybrid
from sayhear.tasks.prepare import assemble, known_steps, make_job, schedule_warnings
from sayhear.tasks.recipe import HybridRecipe


def check_against(loaded: AnyRecipe) -> CheckReport:
    if not isinstance(loaded.recipe, HybridRecipe):
        return _check_clips(cast(LoadedForClips, loaded))
    prepared, data = prepare_hybrid(cast(LoadedRecipe[HybridRecipe], loaded))
    return report_on(data.corpus(), (), [note for note in prepared.warnings if ": left out " not in note])


def _check_clips(loaded: LoadedForClips) -> CheckReport:
    recipe, config = loaded.recipe, loaded.recipe.data
    [source] = config.sources
    corpus = verify(read_source(source, config, need_text=recipe.needs_text))
    if not len(corpus):
        return report_on(corpus)
    unfiltered = config.model_copy(update=dict.fromkeys(("min_seconds", "max_seconds", "max_clips")))
    task, dataset, warnings = assemble(loaded, Dataset.of(corpus, unfiltered))
    if len(dataset):
        # A clip that the recipe's filters leave out is at no fault, so it stays in the report.
        try:
            used = Dataset.of(dataset.corpus, config)
        except SayhearError as error:
            warnings.append(str(error))
        else:
            job = make_job(recipe, task, used, lambda problem: None, warnings)
            warnings += used.warnings + schedule_warnings(loaded, job, known_steps(job))
    return report_on(dataset.corpus, (), loaded.warnings + warnings)
