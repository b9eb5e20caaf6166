"""Nothing is lost or doubled where a long recording is cut."""

import tracemalloc

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_conformer import TINY_STREAMING
from tones import RATE, say

import sayhear
from sayhear.audio import read_audio, resample
from sayhear.audio.reading import read_blocks, resampled_blocks
from sayhear.decode.ctc import greedy_tokens
from sayhear.tasks.ctc.emissions import SEGMENT_SECONDS, seam, split_at_pauses, windowed_frames
from sayhear.tasks.ctc.networks import StreamState

SEEDS = st.integers(0, 2**16)


@pytest.fixture(scope="module")
def asr(trained):
    return sayhear.load(trained.model, device="cpu")


def frames_of(classes, count):
    return np.log(np.eye(count, dtype=np.float32)[classes] * 0.9 + 0.01)


def sentence(seconds, seed=0):
    rng, words = np.random.default_rng(seed), []
    while (sum(map(len, words)) + len(words)) * 0.125 < seconds:
        words.append("".join(rng.choice(list("abcd"), rng.integers(1, 4))))
    return " ".join(words)


def speech(seconds, seed=0):
    return say(sentence(seconds, seed), seed)


@given(SEEDS)
def test_a_seam_keeps_each_token_once_though_the_windows_time_them_differently(seed):
    rng, blank = np.random.default_rng(seed), 6
    ids, times = rng.integers(0, blank, 30), np.cumsum(rng.integers(5, 9, 30))
    hearings = np.full((2, times[-1] + 50), blank)
    # One token lies at opposite ends of the longest pause, so that a seam in its middle would be wrong.
    times[15:] += 40
    for row, moved in zip(hearings, rng.permutation([0, -38]), strict=True):
        row[times + rng.integers(0, 3, 30) + moved * (np.arange(30) == 15)] = ids
    earlier, later = (frames_of(row, blank + 1) for row in hearings)
    cut = seam(earlier, later, blank, 20)
    assert greedy_tokens(np.concatenate([earlier[:cut], later[cut:]]), blank).ids == ids.tolist()


@given(st.integers(1, 4), st.integers(-700, 700), st.integers(5_000, 900_000), st.sampled_from([18, 24]))
def test_windows_give_every_frame_once_at_any_length(asr, windows, spare, block, last):
    model = asr._network.model
    hop = round(model.frame_seconds * RATE)
    samples = np.arange((18 * windows + last) * RATE + spare, dtype=np.float32)

    def forward(window):
        numbers = window[0] / hop + np.arange(int(model.lengths(torch.tensor(len(window)))))
        return np.stack([-numbers, -numbers - 1], axis=1)

    blocks = (samples[start : start + block] for start in range(0, len(samples), block))
    frames = np.concatenate(list(windowed_frames(asr._network, forward, StreamState(), blocks)))
    assert (-frames[:, 0]).tolist() == list(range(model.lengths(torch.tensor(len(samples)))))


@given(SEEDS, st.integers(1, 700))
def test_stretches_are_bounded_and_end_between_words(asr, seed, piece):
    tokenizer, rng = asr._tokenizer, np.random.default_rng(seed)
    blank = len(tokenizer.symbols)
    classes = [
        item for token in tokenizer.encode(sentence(60, seed)) for item in [token] + [blank] * rng.integers(1, 9)
    ]
    whole = frames_of(classes, blank + 1)
    parts = list(split_at_pauses((whole[at : at + piece] for at in range(0, len(whole), piece)), tokenizer, 0.1))
    assert np.array_equal(np.concatenate(parts), whole)
    assert len(parts) > 3 and max(map(len, parts)) <= SEGMENT_SECONDS / 0.1
    words = [word for part in parts for word in tokenizer.decode(greedy_tokens(part, blank).ids).split()]
    assert words == sentence(60, seed).split()


@pytest.mark.parametrize("constant", [0, -1])
def test_one_endless_sound_or_silence_is_cut_too(asr, constant):
    whole = frames_of([constant] * 1000, len(asr.symbols))
    lengths = [len(part) for part in split_at_pauses([whole], asr._tokenizer, 0.1)]
    assert sum(lengths) == 1000 and max(lengths) <= 300


@given(st.sampled_from([8000, 16000, 22050, 48000]), st.integers(1, 150_000), st.integers(500, 100_000))
def test_blocks_are_resampled_as_the_whole_is(rate, length, size):
    samples = np.random.default_rng(length).normal(size=length).astype(np.float32)
    blocks = resampled_blocks((samples[at : at + size] for at in range(0, length, size)), rate, RATE)
    assert np.array_equal(np.concatenate(list(blocks)), resample(samples, rate, RATE))


def test_a_file_in_blocks_is_the_file(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.random.default_rng(0).uniform(-1, 1, (600_000, 2)), 44100)
    assert np.array_equal(np.concatenate(list(read_blocks(path, RATE))), read_audio(path, RATE)[0])


def test_a_long_recording_gives_the_words_and_times_of_the_whole(asr, monkeypatch):
    samples, done = speech(100), []
    parts = asr.transcribe(samples, progress=done.append)
    frames = asr.log_probs(samples)
    monkeypatch.setattr("sayhear.tasks.ctc.emissions.LONG_AUDIO_SECONDS", 1000)
    whole = asr.transcribe(samples)
    assert parts.text == whole.text and len(whole.words) > 200 and frames.shape == asr.log_probs(samples).shape
    assert [word.start for word in parts.words] == pytest.approx([word.start for word in whole.words], abs=0.09)
    assert len(done) > 3 and done == sorted(done) and done[-1] == pytest.approx(len(samples) / RATE, abs=0.1)


def test_a_streaming_model_gives_the_frames_of_the_whole(tone_corpus, tmp_path, monkeypatch):
    run = sayhear.train("asr-streaming-small", tone_corpus, out=tmp_path, steps=1, overrides=TINY_STREAMING)
    asr, samples = sayhear.load(run.model, device="cpu"), speech(45)
    parts = asr.log_probs(samples)
    monkeypatch.setattr("sayhear.tasks.ctc.emissions.LONG_AUDIO_SECONDS", 1000)
    np.testing.assert_allclose(parts, asr.log_probs(samples), atol=1e-3)


def test_long_and_short_clips_keep_their_order_in_a_list(asr):
    clips = [say("ab"), speech(45), say("cd"), say("da"), speech(42, 1)]
    assert [transcript.text for transcript in asr.transcribe(clips)] == [asr.transcribe(clip).text for clip in clips]


@pytest.mark.parametrize("as_file", [False, True])
def test_the_samples_held_do_not_grow_with_the_recording(asr, tmp_path, as_file):
    def peak(minutes):
        audio = (np.zeros((minutes * 60 * 8000, 2), np.int16), 8000)
        if as_file:
            soundfile.write(tmp_path / "a.wav", *audio)
        tracemalloc.start()
        try:
            asr.transcribe(tmp_path / "a.wav" if as_file else audio)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(12) < 1.2 * peak(4)
