"""Finding the clips of a corpus that are the same audio as other clips, without decoding all of a large one."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import numpy.typing as npt

from sayhear.data.corpus import Corpus, Rows
from sayhear.data.fingerprints import LENGTH_TOLERANCE_SECONDS, Fingerprinter, Fingerprints, Mask

MAX_CLIPS_DECODED = 5000
"""In a larger corpus, a clip is decoded only if its transcript (or, without one, its name) suggests a copy."""


def base_name(clip_id: str) -> str:
    """An id without the folder and the number that tell it from another of the same name."""
    return clip_id.rpartition("/")[2].partition("#")[0]


def _label_hashes(corpus: Corpus) -> npt.NDArray[np.int64]:
    labels = corpus.texts if corpus.has_text.all() else map(base_name, corpus.ids)
    return np.fromiter((hash((label or "").lower().strip(".?!")) for label in labels), np.int64, len(corpus))


class CopyFinder:
    def __init__(self, corpus: Corpus, fingerprinter: Fingerprinter | None = None) -> None:
        self.corpus = corpus
        self._fingerprinter = fingerprinter or Fingerprinter()

    @cached_property
    def _labels(self) -> npt.NDArray[np.int64]:
        return _label_hashes(self.corpus)

    def fingerprints(self, rows: Iterable[int]) -> Fingerprints:
        return self._fingerprinter(map(self.corpus.__getitem__, rows))

    def _of_like_length(self, seconds: npt.ArrayLike, rows: Rows) -> Rows:
        wanted, lengths = np.sort(seconds), self.corpus.seconds[rows]
        first = np.searchsorted(wanted, lengths - LENGTH_TOLERANCE_SECONDS)
        last = np.searchsorted(wanted, lengths + LENGTH_TOLERANCE_SECONDS, side="right")
        return rows[first < last]

    def _confirmed(self, candidates: Rows, wanted: Fingerprints) -> Rows:
        return candidates[self.fingerprints(candidates.tolist()).found_in(wanted)]

    def copies_of(self, other: Corpus) -> Rows:
        """The rows that are the same audio as a clip of `other`."""
        rows = np.arange(len(self.corpus))
        if len(self.corpus) > MAX_CLIPS_DECODED:
            rows = rows[np.isin(self._labels, _label_hashes(other))]
        candidates = self._of_like_length(other.seconds, rows)
        return self._confirmed(candidates, self._fingerprinter(other)) if len(candidates) else candidates

    def rows_among(self, known: Fingerprints) -> Rows:
        """The rows that are one of the `known` clips. Every clip of a like length is decoded."""
        return self._confirmed(self._of_like_length(known.seconds, np.arange(len(self.corpus))), known)


def copied_from(corpus: Corpus, other: Corpus) -> Mask:
    """Which clips of `corpus` are the same audio as one of `other`."""
    copied = np.zeros(len(corpus), bool)
    copied[CopyFinder(corpus).copies_of(other)] = True
    return copied
