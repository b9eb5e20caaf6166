"""Keeping the record of a model's clips up to date as its run goes on."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np

from sayhear.data.corpus import Corpus, Rows
from sayhear.data.fingerprints import MAX_CLIPS_DECODED, ClipHistory, Fingerprinter, read_history
from sayhear.training.feed import TrainFeed


class ClipRecorder:
    """A large corpus is fingerprinted as the first epoch reaches its clips, so that a short trial stays short."""

    def __init__(self, feed: TrainFeed, held_out: Corpus, parent: ClipHistory, fingerprinter: Fingerprinter) -> None:
        self._feed, self._held_out, self._parent, self._fingerprinter = feed, held_out, parent, fingerprinter

    def _rows_reached(self, step: int) -> Rows:
        """A later step's rows begin with an earlier step's."""
        feed, plan = self._feed, self._feed.first_plan
        rows = np.concatenate([plan.rows, np.arange(len(feed.dataset))])
        if step < feed.steps_per_epoch and len(feed.dataset) > MAX_CLIPS_DECODED:
            rows = rows[: plan.sizes[: step * feed.accumulate].sum()]
        return rows[np.sort(np.unique(rows, return_index=True)[1])]

    def __call__(self, model_folder: Path, step: int) -> None:
        history = read_history(model_folder)
        if not len(history.trained):
            history = ClipHistory(self._parent.trained, self._fingerprinter(self._held_out))
        recorded = max(len(history.trained) - len(self._parent.trained), 0)
        if len(rows := self._rows_reached(step)[recorded:]):
            new = self._fingerprinter(self._feed.dataset.corpus.select(rows))
            model_folder.mkdir(exist_ok=True)
            dataclasses.replace(history, trained=history.trained + new).save(model_folder)
