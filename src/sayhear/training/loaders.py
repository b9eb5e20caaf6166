"""Batches of audio clips for the trainer, and the record of which clips a model has seen."""

from __future__ import annotations

import dataclasses
import itertools
import math
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from sayhear.data.corpus import Corpus, Rows
from sayhear.data.dataset import Dataset
from sayhear.data.fingerprints import MAX_CLIPS_DECODED, ClipHistory, Fingerprinter, read_history
from sayhear.data.loader import AudioBatch, Loader
from sayhear.data.plan import plan_epoch, plan_in_order
from sayhear.training.averaging import JobData, Visits
from sayhear.training.setup import TrainSetup
from sayhear.training.task import Batch

_VALID_BATCH_SECONDS = 120.0
_STEPS_IN_A_VISIT = 50
_CALIBRATION_SECONDS = 600.0


def _limited(batches: int, limit: float | None) -> int:
    """A whole number as `limit` counts batches, and a fraction is a share of them."""
    if limit is None:
        return batches
    return min(batches, limit if isinstance(limit, int) else max(int(batches * limit), 1))


def with_clips(dataset: Dataset, audio: AudioBatch) -> Batch:
    return Batch(audio, [dataset.corpus[row] for row in audio.rows.tolist()])


class TrainLoader:
    """The batches of each training step. The position in the data is a pure function of the step."""

    def __init__(
        self, dataset: Dataset, loader: Loader, seed: int, accumulate: int, epoch_batches: float | None
    ) -> None:
        self.dataset = dataset
        self.loader = loader
        self.accumulate = accumulate
        self._seed = seed
        self.first_plan = plan_epoch(dataset, seed, 0)
        self._batches = _limited(len(self.first_plan), epoch_batches)
        self.steps_per_epoch = math.ceil(self._batches / accumulate)

    def preload(self) -> None:
        self.loader.preload()

    def planned(self, first_step: int) -> Iterator[tuple[Rows, int]]:
        """The rows of every batch from that step on, each with a key for its augmentation."""
        first_epoch, offset = divmod(first_step, self.steps_per_epoch)
        for epoch in itertools.count(first_epoch):
            plan = plan_epoch(self.dataset, self._seed, epoch) if epoch else self.first_plan
            for index in range(offset * self.accumulate if epoch == first_epoch else 0, self._batches):
                yield plan[index], epoch * self._batches + index

    def sample(self, seconds: float) -> Iterator[Batch]:
        """Unaugmented clips that add up to about so many seconds, and are the same for every seed."""
        durations = self.dataset.corpus.seconds
        rows = np.random.default_rng(0).permutation(len(durations))
        rows = rows[: 1 + np.searchsorted(durations[rows].cumsum(), seconds)]
        plan = plan_in_order(durations[rows], _VALID_BATCH_SECONDS, None)
        for audio in filter(None, self.loader.stream((rows[batch], None) for batch in plan)):
            yield with_clips(self.dataset, audio)

    def calibration(self) -> Iterator[Batch]:
        return self.sample(_CALIBRATION_SECONDS)

    def largest(self) -> Batch | None:
        """The first epoch's batch with the most audio, padding included."""
        seconds, plan = self.dataset.corpus.seconds, self.first_plan
        rows = max((plan[index] for index in range(len(plan))), key=lambda rows: len(rows) * seconds[rows].max())
        return with_clips(self.dataset, audio) if (audio := self.loader.load(rows, None)) else None

    def noise(self) -> Iterator[list[Batch]]:
        """Steps of noise in the shapes of the planned batches, to time a model without reading any audio."""
        corpus = self.dataset.corpus
        planned = self.planned(0)
        rng = np.random.default_rng(0)
        for step in itertools.count():
            batches = []
            for rows, _ in itertools.islice(planned, self.batches_in(step)):
                lengths = np.ceil(corpus.seconds[rows] * self.loader.sample_rate).astype(np.int64)
                noise = rng.random((len(rows), lengths.max()), np.float32) - 0.5
                batches.append(with_clips(self.dataset, AudioBatch(noise, lengths, rows, 0.0)))
            yield batches

    def batches_in(self, step: int) -> int:
        return min(self.accumulate, self._batches - step % self.steps_per_epoch * self.accumulate)

    def steps(self, first_step: int) -> Generator[list[Batch]]:
        """The batches of each step, without end. A batch whose clips have all broken is left out."""
        with closing(self.loader.stream(self.planned(first_step))) as stream:
            for step in itertools.count(first_step):
                loaded = itertools.islice(stream, self.batches_in(step))
                yield [with_clips(self.dataset, audio) for audio in loaded if audio is not None]

    def visits(self, steps: int | None) -> Visits:
        steps = steps or min(_STEPS_IN_A_VISIT, self.steps_per_epoch)
        return Visits(steps, steps, self.steps_per_epoch / steps)

    def visit(self, data: JobData) -> Generator[list[Batch]]:
        with closing(self.steps(data.first_step)) as steps:
            yield from itertools.islice(steps, data.steps)


class EvalLoader:
    """The batches of a validation or test set, each from a single corpus."""

    def __init__(self, dataset: Dataset, loader: Loader, batches: float | None = None) -> None:
        config = dataset.config
        self.dataset = dataset
        self.loader = loader
        self.sources = len(config.sources)
        seconds = config.batch_seconds or (None if config.batch_size else _VALID_BATCH_SECONDS)
        self._plan: list[Rows] = []
        for source in np.unique(dataset.source_index):
            rows = np.flatnonzero(dataset.source_index == source)
            plan = plan_in_order(dataset.corpus.seconds[rows], seconds, config.batch_size)
            # The plan is sorted by length, so a limited sample is spread over all of it.
            picks = np.linspace(0, len(plan), _limited(len(plan), batches), endpoint=False).astype(int)
            self._plan += [rows[plan[index]] for index in picks.tolist()]
        self.clips = sum(map(len, self._plan))
        self.seconds = sum(float(dataset.corpus.seconds[rows].sum()) for rows in self._plan)

    @property
    def layout(self) -> int:
        """A checksum of which clips lie in which batch."""
        return zlib.crc32(b"|".join(rows.tobytes() for rows in self._plan))

    def batches(self, rank: int = 0, size: int = 1) -> Iterator[tuple[int, Batch]]:
        with closing(self.loader.stream((rows, None) for rows in self._plan[rank::size])) as stream:
            for audio in filter(None, stream):
                yield int(self.dataset.source_index[audio.rows[0]]), with_clips(self.dataset, audio)


ClipSetup = TrainSetup[TrainLoader, EvalLoader]


class ClipRecorder:
    """Keeps the record of the clips that a model was trained on up to date.

    A large corpus is fingerprinted as the first epoch reaches its clips, so that a short trial stays short.
    """

    def __init__(self, train: TrainLoader, held_out: Corpus, parent: ClipHistory, fingerprinter: Fingerprinter) -> None:
        self._train = train
        self._held_out = held_out
        self._parent = parent
        self._fingerprinter = fingerprinter

    def _rows_reached(self, step: int) -> Rows:
        """The rows that training has reached by `step`, in the order in which it reached them."""
        train, plan = self._train, self._train.first_plan
        rows = np.concatenate([plan.rows, np.arange(len(train.dataset))])
        if step < train.steps_per_epoch and len(train.dataset) > MAX_CLIPS_DECODED:
            rows = rows[: plan.sizes[: step * train.accumulate].sum()]
        return rows[np.sort(np.unique(rows, return_index=True)[1])]

    def __call__(self, model_folder: Path, step: int) -> None:
        history = read_history(model_folder)
        if not len(history.trained):
            history = ClipHistory(self._parent.trained, self._fingerprinter(self._held_out))
        recorded = max(len(history.trained) - len(self._parent.trained), 0)
        rows = self._rows_reached(step)[recorded:]
        if len(rows):
            new = self._fingerprinter(self._train.dataset.corpus.select(rows))
            model_folder.mkdir(exist_ok=True)
            dataclasses.replace(history, trained=history.trained + new).save(model_folder)
