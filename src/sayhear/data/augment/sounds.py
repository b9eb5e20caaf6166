"""Corpora of noises and impulse responses."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

from sayhear.audio import AudioError, Samples
from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.data.cache import AudioCache
from sayhear.data.corpus import Clip, Span
from sayhear.data.listing import Listing
from sayhear.data.readers import read_corpus

_LONGEST_READ_WHOLE_SECONDS = 30.0  # of a longer recording only the stretch that is needed is decoded


class SoundBank:
    def __init__(
        self, listing: Listing, sample_rate: int, cache: AudioCache, on_skip: Callable[[Clip, str], None]
    ) -> None:
        self._name, self._sample_rate, self._cache, self._on_skip = listing.name, sample_rate, cache, on_skip
        self._corpus = read_corpus(
            listing.path,
            split=listing.split,
            columns=listing.columns,
            encoding=listing.encoding,
            tars=listing.tars,
            need_text=False,
            skip_unlisted=True,
        )
        self._named: set[int] = set()
        problems = self._corpus.problems
        if not len(self._corpus):
            why = f" (the first fault: {problems[0]})" if problems else ""
            raise SayhearError(f"{self._name}: has no usable sound to augment with{why}; check the listing")
        if problems:
            console.warn(f"{self._name}: left out {len(problems):,} of its sounds; the first: {problems[0]}")

    def draw(self, rng: np.random.Generator, samples: int | None = None) -> Samples:
        """A random sound: all of it, or a random stretch of at most `samples`."""
        first, place, count = int(rng.integers(len(self._corpus))), rng.random(), len(self._corpus)
        for step in range(count):
            row = (first + step) % count
            try:
                return self._read(row, place, samples)
            except AudioError as error:
                if row not in self._named:
                    self._named.add(row)
                    self._on_skip(self._corpus[row], str(error))
        raise SayhearError(f"{self._name}: none of its sounds can be read; `sayhear check` lists the faults")

    def _read(self, row: int, place: float, samples: int | None) -> Samples:
        seconds = float(self._corpus.seconds[row])
        if samples is not None and seconds > max(_LONGEST_READ_WHOLE_SECONDS, 2 * samples / self._sample_rate):
            clip, wanted = self._corpus[row], samples / self._sample_rate + 0.01
            offset = clip.offset + place * (seconds - wanted)
            stretch = dataclasses.replace(clip, span=Span.SEGMENT, offset=offset, seconds=wanted)
            return stretch.load(self._sample_rate)[:samples]
        sound = self._cache.get((self, row), lambda: self._corpus[row].load(self._sample_rate))
        if samples is None or len(sound) <= samples:
            return sound
        start = int(place * (len(sound) - samples + 1))
        return sound[start : start + samples]
