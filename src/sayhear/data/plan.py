"""An epoch's batches, as a pure function of the dataset, the seed and the epoch's number.

Every epoch has the same number of batches, because batch sizes never depend on chance. They are cut from
a list of slots, each with an upper bound on the duration that it can receive. Chance then decides which
clips are drawn, which slot each one gets, and the order of the batches.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np
import numpy.typing as npt

from sayhear.base.errors import SayhearError
from sayhear.data.config import DEFAULT_BATCH_SECONDS, DataConfig
from sayhear.data.dataset import Dataset

Rows = npt.NDArray[np.int64]
_Seconds = npt.NDArray[np.float64]

# Clips are sorted by their duration times up to 1 + this, so neighbours change from epoch to epoch.
_JITTER = 0.06
_LENGTH_CLASSES = 10


class Plan(Sequence[Rows]):
    """Batches of row numbers, held in one array."""

    def __init__(self, rows: Rows, sizes: Rows) -> None:
        self.rows, self.sizes = rows, sizes
        self._starts = np.cumsum(sizes) - sizes

    def __len__(self) -> int:
        return len(self.sizes)

    @overload
    def __getitem__(self, index: int) -> Rows: ...
    @overload
    def __getitem__(self, index: slice) -> Plan: ...
    def __getitem__(self, index: int | slice) -> Rows | Plan:
        if isinstance(index, slice):
            return self.take(np.arange(len(self))[index])
        return self.rows[self._starts[index] : self._starts[index] + self.sizes[index]]

    def take(self, batches: Rows) -> Plan:
        sizes = self.sizes[batches]
        shifts = self._starts[batches] - (np.cumsum(sizes) - sizes)
        return Plan(self.rows[np.repeat(shifts, sizes) + np.arange(sizes.sum())], sizes)

    @staticmethod
    def concat(plans: Sequence[Plan]) -> Plan:
        return Plan(np.concatenate([p.rows for p in plans]), np.concatenate([p.sizes for p in plans]))

    def padded_seconds(self, seconds: _Seconds) -> _Seconds:
        """For each batch, its size times its longest clip."""
        padded: _Seconds = np.maximum.reduceat(seconds[self.rows], self._starts) * self.sizes
        return padded

    def padding(self, seconds: _Seconds) -> float:
        """The share of all batches that is padding."""
        return 1 - float(seconds[self.rows].sum() / self.padded_seconds(seconds).sum()) if len(self) else 0.0


@dataclass(frozen=True)
class _Limits:
    seconds: float | None
    size: int | None
    quadratic_seconds: float | None = None

    def capacities(self, longest: _Seconds) -> Rows:
        """How many clips a batch can hold when its longest has each of these durations."""
        cap = DEFAULT_BATCH_SECONDS if self.seconds is None and self.size is None else self.seconds
        size = min(self.size or 2**31, 2**31)
        if cap is None:
            return np.full(len(longest), size)
        cost = longest + longest**2 / self.quadratic_seconds if self.quadratic_seconds else longest
        return np.clip(cap / np.maximum(cost, 1e-9) + 1e-9, 1, size).astype(np.int64)


@dataclass(frozen=True)
class _Draw:
    """The rows that an epoch takes. `bounds` are the longest rows that any epoch can put in their places."""

    rows: Rows
    bounds: Rows
    passes: Rows  # how many earlier places have the same bound


def _cut_descending(capacities: Rows) -> list[int]:
    sizes, start = [], 0
    while start < len(capacities):
        sizes.append(min(capacities.item(start), len(capacities) - start))
        start += sizes[-1]
    return sizes


def _cut_any_order(capacities: Rows) -> list[int]:
    sizes, size, room = [], 0, 2**31
    for capacity in capacities.tolist():
        room = min(room, capacity)
        if size >= room:
            sizes.append(size)
            size, room = 0, capacity
        size += 1
    return [*sizes, size]


def plan_in_order(seconds: npt.ArrayLike, batch_seconds: float | None, batch_size: int | None) -> Plan:
    """Every row once, longest first, so that a batch too large for the device fails at the start."""
    durations = np.asarray(seconds, np.float64)
    rows = np.argsort(-durations, kind="stable")
    sizes = _cut_descending(_Limits(batch_seconds, batch_size).capacities(durations[rows]))
    return Plan(rows, np.array(sizes, np.int64))


def plan_epoch(dataset: Dataset, seed: int, epoch: int) -> Plan:
    if not len(dataset):
        raise SayhearError(f"{dataset.corpus.name}: no clip is left to train on; `sayhear check` says why")
    config = dataset.config
    seconds = dataset.corpus.seconds
    for augmentor in config.augment:
        seconds = augmentor.planned_seconds(seconds)
    rng = np.random.default_rng([seed % 2**64, epoch, 1])

    # Pools, by (source, bucket), are what a batch is drawn from. Source -1 is all that may be mixed.
    pools: dict[tuple[int, int], list[_Draw]] = {}
    passes = _passes(dataset)
    class_weights, class_of_row = np.unique(_balance_weights(dataset), return_inverse=True)
    for source, bucket, weight_class, rows in _row_groups(dataset, seconds, class_of_row):
        apart = config.source_order != "mixed" or _source_batch_size(config, source)
        phase = np.random.default_rng([seed % 2**64, source, bucket, 2 + weight_class]).integers(len(rows))
        draw = _draw(rows, max(1, round(len(rows) * passes[source] * class_weights[weight_class])), int(phase), epoch)
        pools.setdefault((source if apart else -1, bucket), []).append(draw)

    by_source: dict[int, list[Plan]] = {}
    for (source, bucket), draws in sorted(pools.items()):
        batches = _plan_pool(draws, seconds, _limits(config, source, bucket), config, rng)
        by_source.setdefault(source, []).append(batches)
    parts = [Plan.concat(plans) for plans in by_source.values()]

    if config.source_order == "shuffled":
        parts = [parts[index] for index in rng.permutation(len(parts))]
    elif config.source_order != "listed":
        parts = [Plan.concat(parts)]
    return Plan.concat([part.take(rng.permutation(len(part))) if config.shuffle else part for part in parts])


def _source_batch_size(config: DataConfig, source: int) -> int | None:
    return config.sources[source].batch_size if 0 <= source < len(config.sources) else None


def _limits(config: DataConfig, source: int, bucket: int) -> _Limits:
    """A source's or bucket's own size replaces the general limits; of two such sizes, the smaller holds."""
    of_bucket = config.buckets[bucket].batch_size if bucket < len(config.buckets) else None
    if sizes := [size for size in (_source_batch_size(config, source), of_bucket) if size]:
        return _Limits(None, min(sizes))
    return _Limits(config.batch_seconds, config.batch_size, config.quadratic_seconds)


def _passes(dataset: Dataset) -> _Seconds:
    """How many times an epoch goes over each source."""
    sources = dataset.config.sources
    if not sources:
        return np.ones(1)
    clips = np.bincount(dataset.source_index, minlength=len(sources))
    natural = clips * np.array([source.repeat for source in sources])
    shares = natural if sources[0].weight is None else np.array([s.weight for s in sources]) * (clips > 0)
    shares = (shares / shares.max()) ** (1 / dataset.config.temperature)
    passes: _Seconds = natural.sum() * shares / shares.sum() / np.maximum(clips, 1)
    return passes


def _balance_weights(dataset: Dataset) -> _Seconds:
    """How often each clip is drawn for the sake of balance, against the average clip."""
    corpus, balance = dataset.corpus, dataset.config.balance
    weights = np.zeros(len(corpus))
    for kind, weight in balance.model_dump().items():
        if weight:
            if kind == "length":
                groups = np.digitize(corpus.seconds, np.histogram_bin_edges(corpus.seconds, _LENGTH_CLASSES)[1:-1])
            else:
                names = corpus.speakers if kind == "speaker" else corpus.languages
                groups = np.unique(list(names), return_inverse=True)[1]
            rarity = 1 / np.bincount(groups)[groups]
            weights += weight * rarity / np.linalg.norm(rarity)
    return weights / weights.mean() if weights.any() else weights + 1


def _row_groups(dataset: Dataset, seconds: _Seconds, weight_class: Rows) -> Iterator[tuple[int, int, int, Rows]]:
    """The rows of each source in each bucket that have the same weight, longest first."""
    edges = [bucket.max_seconds for bucket in dataset.config.buckets]
    cell = dataset.source_index.astype(np.int64) * (len(edges) + 1) + np.searchsorted(edges, seconds)
    classes = int(weight_class.max()) + 1
    cell = cell * classes + weight_class
    order = np.lexsort((-seconds, cell))
    for rows in np.split(order, np.flatnonzero(np.diff(cell[order])) + 1):
        yield *divmod(int(cell[rows[0]]) // classes, len(edges) + 1), int(weight_class[rows[0]]), rows


def _draw(rows: Rows, count: int, phase: int, epoch: int) -> _Draw:
    """`count` of `rows` at even steps. The steps move on with each epoch, so every row has its turn."""
    steps = np.arange(count) * len(rows)
    first = steps // count
    drawn = (steps + (phase + epoch * count) % len(rows)) // count
    return _Draw(rows[drawn], rows[first], np.arange(count) - np.searchsorted(first, first))


def _shuffled_ranks(capacities: Rows, drop_last: bool) -> Rows:
    """One shuffle of the slots for all epochs: under a cap on seconds, another would give another count."""
    ranks = np.arange(len(capacities))
    # The batch that is dropped must hold the shortest slots, so a batch's worth of them stays at the end.
    tail = int(np.count_nonzero(len(ranks) - ranks <= capacities)) if drop_last else 0
    np.random.default_rng(0).shuffle(ranks[: len(ranks) - tail])
    return ranks


def _plan_pool(
    draws: list[_Draw], seconds: _Seconds, limits: _Limits, config: DataConfig, rng: np.random.Generator
) -> Plan:
    rows, bounds = np.concatenate([d.rows for d in draws]), np.concatenate([d.bounds for d in draws])
    by_count_alone = limits.size is not None and limits.seconds is None

    if not config.group_by_length and (by_count_alone or not config.shuffle):
        passes = np.concatenate([draw.passes for draw in draws])
        order = rng.permutation(len(rows)) if config.shuffle else np.lexsort((bounds, passes))
        capacities = limits.capacities(seconds[bounds[order]])
        sizes = _cut_any_order(capacities)
        if config.drop_last and len(sizes) > 1 and sizes[-1] < capacities[-sizes[-1] :].min():
            sizes.pop()
        return Plan(rows[order[: sum(sizes)]], np.array(sizes, np.int64))

    # The k-th longest clip after jitter is never longer than the k-th longest bound times 1 + jitter.
    jitter = _JITTER if config.shuffle else 0.0
    capacities = limits.capacities(-np.sort(-seconds[bounds]) * (1 + jitter))
    if config.group_by_length:
        ranks, sizes = np.arange(len(rows)), _cut_descending(capacities)
    else:
        ranks = _shuffled_ranks(capacities, config.drop_last)
        sizes = _cut_any_order(capacities[ranks])

    full_size = int(capacities[ranks[-sizes[-1] :]].min())
    if config.drop_last and len(sizes) > 1 and sizes[-1] < full_size:
        # The clips that are dropped are random ones. Each slot then gets a clip no longer than before.
        rows = np.delete(rows, rng.choice(len(rows), sizes.pop(), replace=False))
        ranks = ranks[: len(rows)]
    elif by_count_alone and config.shuffle:
        sizes.insert(int(rng.integers(len(sizes))), sizes.pop())  # moves the cuts behind it
    elif config.group_by_length and len(sizes) > 1 and sizes[-1] < sizes[-2] and full_size != limits.size:
        both = sizes[-2] + sizes[-1]
        sizes[-2:] = [both - both // 2, both // 2]  # no update from just one or two short clips

    order = np.argsort(-seconds[rows] * (1 + jitter * rng.random(len(rows))), kind="stable")
    plan = Plan(rows[order[ranks]], np.array(sizes, np.int64))
    return plan if config.shuffle else plan[::-1]
