"""Which clips are held out, judged from a listing alone."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sayhear.audio import AudioSource
from sayhear.data.config import DataConfig
from sayhear.data.corpus import Clip, Corpus
from sayhear.data.dataset import Dataset
from sayhear.data.fingerprints import ClipHistory, Fingerprinter
from sayhear.data.split import HoldOutSize, hold_out


def held(dataset, share, whole_speakers=True, **limits):
    size = HoldOutSize(share, **limits)
    return hold_out(dataset, size, ClipHistory(), Fingerprinter(), whole_speakers=whole_speakers)


def numbered(rows, speaker=lambda row: ""):
    clips = [Clip(f"clip{row}", "a", 1 + row % 23 / 3, AudioSource(f"{row}.wav"), speaker(row)) for row in rows]
    return Dataset.of(Corpus(clips), DataConfig())


def held_ids(dataset, share):
    return set(dataset.corpus.select(held(dataset, share)).ids)


lengths = st.lists(st.floats(0.1, 30), min_size=1, max_size=40)


@given(lengths.filter(lambda x: len(x) > 1), lengths, st.floats(0, 1), st.floats(1, 500), st.integers(0, 40))
def test_something_is_held_out_and_no_source_is_emptied(listed, first, second, share, most, voices):
    speakers = [f"s{row % voices}" if voices else "" for row in range(len(first + second))]
    dataset = listed(first, second, speakers=speakers)
    mask = held(dataset, share, max_seconds=most)
    assert mask.any() and set(dataset.source_index[~mask]) == {0, 1}


def test_a_clip_keeps_its_side_as_the_corpus_grows_and_is_reordered():
    before = held_ids(numbered(range(300)), 0.1)
    grown = np.random.default_rng(0).permutation(900).tolist()
    after = held_ids(numbered(grown), 0.1)
    assert 15 < len(before) < 45 and before == after & {f"clip{row}" for row in range(300)}


def test_a_speaker_keeps_their_side_as_clips_and_speakers_are_added():
    def held_speakers(speakers, clips):
        dataset = numbered(range(speakers * clips), lambda row: f"s{row % speakers}")
        mask = held(dataset, 0.1)
        valid = set(dataset.corpus.select(mask).speakers)
        assert valid and not valid & set(dataset.corpus.select(~mask).speakers)
        return valid

    assert held_speakers(40, 3) == held_speakers(80, 5) & {f"s{number}" for number in range(40)}


def test_eight_speakers_are_enough_to_hold_one_out():
    dataset = numbered(range(184), lambda row: f"s{row % 8}")
    assert len(set(dataset.corpus.select(held(dataset, 0.001)).speakers)) == 1
    assert held(dataset, 0.001).sum() == 23


def test_two_leading_speakers_are_both_trained_on_and_both_scored():
    dataset = numbered(range(400), lambda row: f"extra{row}" if row < 40 else f"lead{row % 2}")
    mask = held(dataset, 0.1)
    for side in (mask, ~mask):
        assert {"lead0", "lead1"} <= set(dataset.corpus.select(side).speakers)


def test_a_voice_trains_on_every_speaker():
    dataset = numbered(range(40), lambda row: f"s{row % 20}")
    assert len(set(dataset.corpus.select(~held(dataset, 1, whole_speakers=False)).speakers)) == 20


def test_limits_and_tiny_corpora():
    assert held(numbered(range(300)), 0.5, max_clips=7).sum() == 7
    assert held(numbered(range(15)), 1e-9).sum() == 1
    assert held(numbered(range(2)), 0.99).sum() == 1
    assert not held(numbered(range(1)), 0.5).any()
