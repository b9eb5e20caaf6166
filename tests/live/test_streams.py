"""Streamed equals offline."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from small_conformer import CAUSAL, random_model, recognizer
from tones import say

import sayhear
from sayhear.decode.ctc import greedy_tokens
from sayhear.models.conformer import layers as attention
from sayhear.tasks.ctc.transcripts import StreamDecoder, transcript_of
from sayhear.text.tokenizers import CharacterTokenizer, TokenizerConfig
from sayhear.text.tokenizers.build import build_tokenizer

FEATURES = st.fixed_dictionaries(
    {
        "pad_mode": st.sampled_from(["zeros", "reflect"]),
        "keep_last_frame": st.booleans(),
        "centered": st.booleans(),
        "pad_to": st.sampled_from([0, 16]),
        "pad_value": st.sampled_from([0.0, 1.5]),
        "hop_samples": st.sampled_from([20, 40]),
    }
)
ENCODERS = st.fixed_dictionaries(
    {
        "subsampling": st.sampled_from(["striding", "dw_striding"]),
        "stride": st.sampled_from([2, 4, 8]),
        "causal_subsampling": st.booleans(),
        "mask_padding": st.booleans(),
        "input_norm": st.booleans(),
        "chunked": st.booleans(),
        "contexts": st.sampled_from([[[6, 2], [4, 1], [3, 0]], [[None, 1], [0, 0]], [[0, 3], [None, None]]]),
        "conv_look_ahead": st.sampled_from([0, 0, 1, None]),
        "conv_norm": st.sampled_from(["batch", "layer"]),
    }
)
SIZES = st.lists(st.sampled_from([0, 1, 1, 7, 20, 159, 160, 161, 700, 9000]), min_size=1, max_size=4).filter(any)


def noise(samples, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=samples) * rng.uniform(0.01, 0.5, samples // 50 + 1).repeat(50)[:samples]).astype(
        np.float32
    )


def pieces(samples, sizes):
    at = 0
    for size in itertools.cycle(sizes):
        if at >= len(samples):
            return
        yield samples[at : (at := at + size)]


def streamed(stream, samples, sizes):
    return [*map(stream.feed, pieces(samples, sizes)), stream.finish()]


def frames_of(results):
    return np.concatenate([result.log_probs for result in results])


@settings(max_examples=150)
@given(
    features=FEATURES,
    encoder=ENCODERS,
    clips=st.lists(
        st.tuples(st.integers(1, 2500), SIZES, st.integers(0, 2), st.integers(0, 9)), min_size=1, max_size=4
    ),
)
def test_interleaved_streams_give_the_offline_frames(features, encoder, clips):
    """Each has its own length, chunk sizes, look-ahead and moment of joining."""
    asr = recognizer(model := random_model(features, encoder))
    choices = [asr.look_aheads_ms[choice % len(asr.look_aheads_ms)] for _, _, choice, _ in clips]
    audio = [noise(samples, seed) for seed, (samples, *_) in enumerate(clips)]
    streams, results = [asr.stream(look_ahead_ms=choice) for choice in choices], [[] for _ in clips]
    turns = [
        [clip[:0]] * late + [*pieces(clip, sizes), None] for clip, (_, sizes, _, late) in zip(audio, clips, strict=True)
    ]
    for turn in range(max(map(len, turns))):
        active = [index for index, chunks in enumerate(turns) if turn < len(chunks)]
        for index, result in zip(
            active, asr.feed([streams[i] for i in active], [turns[i][turn] for i in active]), strict=True
        ):
            results[index].append(result)
    for clip, choice, stream, found in zip(audio, choices, streams, results, strict=True):
        assert stream.info.exact and stream.info.look_ahead_ms == choice
        np.testing.assert_allclose(frames_of(found), recognizer(model, choice).log_probs(clip), atol=1e-4)


@given(features=FEATURES, encoder=ENCODERS)
def test_frames_come_within_the_stated_latency_and_need_no_more_than_the_look_ahead(features, encoder):
    asr = recognizer(model := random_model(features, encoder))
    stream, audio, frames = asr.stream(), noise(6000), 0
    frame_ms, waits = 1000 * model.frame_seconds, []
    for fed, piece in enumerate(pieces(audio, [10]), 1):
        frames += len(stream.feed(piece).log_probs)
        waits.append(5 * fed - frames * frame_ms)
    assert max(waits) <= stream.info.latency_ms
    assert max(waits) > min(stream.info.look_ahead_ms, 3000) - frame_ms


@given(rate=st.sampled_from([1000, 2205, 8000]), sizes=SIZES, samples=st.integers(20, 6000))
def test_the_resampler_keeps_its_state_too(rate, sizes, samples):
    asr, audio = recognizer(random_model({"log_floor": 1e-3})), noise(samples)
    np.testing.assert_allclose(
        frames_of(streamed(asr.stream(rate), audio, sizes)), asr.log_probs(audio, rate), atol=1e-4
    )


@given(encoder=ENCODERS, features=FEATURES)
def test_a_clip_is_the_same_in_a_batch_and_in_blocks_of_queries(encoder, features):
    asr, clips = recognizer(random_model(features, encoder)), [noise(samples) for samples in (3000, 1, 777)]
    alone = [asr.log_probs(clip) for clip in clips]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "_QUERIES_AT_ONCE", 5)
        for found, wanted in zip(asr.log_probs(clips), alone, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_what_a_stream_holds_does_not_grow():
    stream, held = recognizer(random_model()).stream(), []
    for seed in range(60):
        stream.feed(noise(480, seed))
        state = stream._state
        held.append(sum(cache.untyped_storage().nbytes() for cache in state.caches) + sum(map(len, state._pieces)))
    assert max(held[30:]) <= max(held[:30]) and len(stream._engine._constants) < 30


TOKENIZERS = [CharacterTokenizer(["a", "b", " ", ",", "ab"])]
for _kind in ("bpe", "wordpiece"):
    _texts = ["a b, ab a", "abba , b's bab", "b , a"] * 5
    TOKENIZERS.append(build_tokenizer(TokenizerConfig(kind=_kind, size=12), _texts)[0])


@settings(max_examples=200)
@given(
    tokenizer=st.sampled_from(TOKENIZERS),
    tight=st.booleans(),
    seed=st.integers(0, 999),
    sizes=st.lists(st.integers(1, 9), min_size=1, max_size=3),
)
def test_running_text_is_that_of_all_frames_so_far(tokenizer, tight, seed, sizes):
    rng, blank, tokenizer.tight_punctuation = np.random.default_rng(seed), len(tokenizer.symbols), tight
    classes = np.where(rng.random(40) < 0.4, blank, rng.integers(blank, size=40)).repeat(rng.integers(1, 4, 40))
    log_probs = np.log(np.eye(blank + 1)[classes] * rng.uniform(0.5, 1, (len(classes), 1)) + 1e-3).astype(np.float32)
    endings = []
    for chunk_sizes in (sizes, [1000]):
        text, count, ended = StreamDecoder(tokenizer, 1.0, 4), 0, []
        for piece in pieces(log_probs, chunk_sizes):
            ended += text.add(piece, count := count + len(piece), last=count == len(log_probs))
            wanted = transcript_of(greedy_tokens(log_probs[:count], blank), tokenizer, 1.0, count)
            assert (text.text, text.words) == (wanted.text, wanted.words)
        endings.append(ended)
    assert endings[0] == endings[1] and text.partial == ""


def test_words_come_while_the_audio_does_and_pauses_end_utterances(live_model):
    asr, pause = sayhear.load(live_model, device="cpu"), np.random.default_rng(0).normal(0, 0.002, 24000)
    audio = np.concatenate([say("ab cd "), pause, say("da c")]).astype(np.float32)
    assert asr.look_aheads_ms == (440, 120, 0)
    for choice in asr.look_aheads_ms:
        results = streamed(asr.stream(look_ahead_ms=choice), audio, [800])
        offline = sayhear.load(live_model, device="cpu", look_ahead_ms=choice).transcribe(audio)
        assert results[-1].text == offline.text and offline.text.split() == ["ab", "cd", "da", "c"]
        assert [(word.start, word.end) for word in results[-1].words] == [
            (word.start, word.end) for word in offline.words
        ]
        assert all(later.text.startswith(earlier.text) for earlier, later in itertools.pairwise(results))
        [(when, first), (_, second)] = [
            (index, utterance) for index, result in enumerate(results) for utterance in result.ended
        ]
        assert (first.text, second.text) == ("ab cd", "da c") and 1.4 < when * 0.05 < 2.2 < second.words[0].start
        assert results[when - 1].partial == "ab cd" and results[when].partial == ""


@pytest.mark.parametrize(
    ("features", "encoder", "reason"),
    [({"normalize": "band"}, CAUSAL, "normalised over the whole clip"), ({}, {}, "attends to the whole clip")],
)
def test_a_model_that_cannot_stream_exactly_says_so(features, encoder, reason, capsys):
    asr, short, long = recognizer(random_model(features, encoder)), noise(4321), noise(31_234)
    stream = asr.stream()
    assert reason in capsys.readouterr().err and not stream.info.exact and reason in stream.info.reason
    np.testing.assert_allclose(frames_of(streamed(stream, short, [100])), asr.log_probs(short), atol=1e-4)
    some, whole = (frames_of(streamed(asr.stream(look_ahead_ms=0), long, sizes)) for sizes in ([333], [10**6]))
    assert some.shape == asr.log_probs(long).shape and np.array_equal(some, whole)


def test_windows_lose_and_double_no_word(trained):
    asr, text = sayhear.load(trained.model, device="cpu"), " ".join(["ab", "c", "dda", "b", "ca"] * 6)
    results = streamed(asr.stream(), say(text), [1600])
    assert results[-1].text == asr.transcribe(say(text)).text == text and results[40].text.startswith("ab c dda")


def test_mistakes_leave_a_stream_as_it_was():
    asr, audio = recognizer(random_model()), noise(2000)
    stream, other = asr.stream(), asr.stream()
    first = stream.feed(buffer := audio[:30].copy())
    buffer[:] = 9
    for wrong, words in ((np.array([np.nan]), "not finite"), (b"\0\0", "frombuffer"), (np.zeros((2, 99)), "shape")):
        with pytest.raises(sayhear.SayhearError, match=words):
            asr.feed([stream, other], [audio, wrong])
    with pytest.raises(sayhear.SayhearError, match="each stream one"):
        asr.feed([stream, stream], [audio, audio])
    rest = [stream.feed(np.stack([audio[30:]] * 2, 1)), stream.finish()]
    np.testing.assert_allclose(frames_of([first, *rest]), asr.log_probs(audio), atol=1e-4)
    assert stream.finish().text == rest[-1].text and other.finish().text == ""
    with pytest.raises(sayhear.SayhearError, match="is finished"):
        stream.feed(audio)
    with pytest.raises(sayhear.SayhearError, match="trained with: 80, 40, 0"):
        asr.stream(look_ahead_ms=50)


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 48000])
def test_the_stated_latency_covers_the_resampler(rate):
    asr = recognizer(model := random_model({"sample_rate": 16000, "hop_samples": 40}))
    stream, frames, waits = asr.stream(rate), 0, []
    for fed, piece in enumerate(pieces(noise(3 * rate), [size := rate // 1000]), 1):
        frames += len(stream.feed(piece).log_probs)
        waits.append(1000 * (fed * size / rate - frames * model.frame_seconds))
    assert asr.stream().info.latency_ms < max(waits) <= stream.info.latency_ms < max(waits) + 15


def test_a_stream_takes_the_first_limited_context_and_a_clip_the_first():
    model, audio = random_model(encoder=CAUSAL | {"contexts": [[-1, -1], [6, 2]]}), noise(3000)
    frames = frames_of(streamed(recognizer(model).stream(), audio, [500]))
    np.testing.assert_allclose(frames, recognizer(model, 80).log_probs(audio), atol=1e-4)
    assert not np.allclose(frames, recognizer(model).log_probs(audio), atol=1e-4)


def test_integers_have_their_types_scale_and_wide_ones_are_refused():
    asr, samples = recognizer(random_model()), (noise(2000) * 8000).astype(np.int16)
    for clip in (samples, samples.astype(np.int32) << 16):
        found = frames_of(streamed(asr.stream(), clip, [500]))
        np.testing.assert_allclose(found, asr.log_probs(samples / 32768), atol=1e-4)
    wide = (samples.astype(np.int64), samples.astype(np.uint64), torch.tensor(samples).long())
    for call, wrong in [*itertools.product((asr.transcribe, asr.stream().feed), wide), (asr.stream().feed, [1, 2])]:
        with pytest.raises(sayhear.SayhearError, match=r"int64 values.*numpy\.int16"):
            call(wrong)


@pytest.mark.parametrize("rate", [2000, 8000])
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_stream_cannot_be_copied(rate, duplicate):
    with pytest.raises(sayhear.SayhearError, match="cannot be copied or pickled"):
        duplicate(recognizer(random_model()).stream(rate))


def test_a_results_words_are_the_callers_own(live_model):
    stream = sayhear.load(live_model, device="cpu").stream()
    words = stream.feed(say("ab cd da c")).words
    before = words.copy()
    words.clear()
    assert before and stream.feed(np.zeros(0)).words == before


def test_a_wrong_setting_is_named_as_python_has_it():
    for setting, message in (
        ({"end_silence_ms": 0}, "end_silence_ms: is 0; give a number of 1 or more"),
        ({"look_ahead_ms": -1}, "look_ahead_ms: is -1; give a number from 0 to 60,000"),
        ({"look_ahead_ms": 50}, "look_ahead_ms: is 50; choose one that the model was trained with: 80, 40, 0"),
    ):
        with pytest.raises(sayhear.SayhearError) as caught:
            recognizer(random_model()).stream(**setting)
        assert str(caught.value) == str(pickle.loads(pickle.dumps(caught.value))) == message


@pytest.mark.parametrize("input_norm", ["true", "false"])
def test_fine_tuning_makes_a_whole_clip_conformer_stream_exactly(input_norm, tone_corpus, tmp_path):
    features = {"normalize": "band", "sample_rate": 16000, "hop_samples": 160}
    old = recognizer(random_model(features, {})).save(tmp_path / "old")
    keys = ["model.encoder.contexts=[[12,3]]", "model.features.normalize=none", "model.features.preemphasis=0"]
    keys += [f"model.encoder.input_norm={input_norm}"]
    result = sayhear.train("finetune", tone_corpus, init=old, out=tmp_path / "run", steps=2, overrides=keys)
    for words in ("normalize (band, now none)", "contexts ([[null, null]], now [[12, 3]])", "(0.0, now 0.97)"):
        assert any(words in warning for warning in result.warnings)
    asr, audio = sayhear.load(result.model, device="cpu"), noise(20_000)
    stream = asr.stream()
    assert stream.info.exact
    np.testing.assert_allclose(frames_of(streamed(stream, audio, [999])), asr.log_probs(audio), atol=1e-4)


def test_training_draws_its_contexts_by_their_shares():
    model = random_model(
        encoder=CAUSAL | {"context_shares": [0, 1, 1], "dropout": 0, "input_dropout": 0, "conv_norm": "layer"}
    )
    audio, length = torch.from_numpy(noise(2000))[None], torch.tensor([2000])
    each = [model.eval()(audio, length, context)[0] for context in range(3)]
    drawn = [model.train()(audio, length)[0] for _ in range(20)]
    assert {index for found in drawn for index, output in enumerate(each) if torch.allclose(found, output)} == {1, 2}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_streams_what_the_cpu_gives_offline():
    wanted, asr = recognizer(random_model()).log_probs(noise(3000)), recognizer(random_model().cuda())
    np.testing.assert_allclose(frames_of(streamed(asr.stream(), noise(3000), [77])), wanted, atol=1e-2)
