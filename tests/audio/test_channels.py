"""Mixing and choosing channels, from the samples up to the commands."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from recordings import RATE, encoded, write_film
from tones import say

import sayhear
from sayhear.audio import read_audio, to_mono
from sayhear.audio.reading import mono_blocks
from sayhear.base.errors import SayhearError

VOICE, OTHER = np.random.default_rng(0).uniform(-0.3, 0.3, (2, 5 * RATE)).astype(np.float32)
FIRST, SECOND = say("cab dad").astype(np.float32), say("bad add", 1).astype(np.float32)


def mixed(*channels):
    return to_mono(np.stack(channels, 1), None, "audio")


@pytest.fixture(scope="module")
def asr(trained):
    return sayhear.load(trained.model, device="cpu")


@pytest.mark.parametrize("right", [VOICE, OTHER, 0 * VOICE, 0.5 * VOICE + OTHER], ids=range(4))
def test_channels_that_do_not_cancel_are_averaged(right):
    np.testing.assert_array_equal(mixed(VOICE, right), (VOICE + right) / 2)


@pytest.mark.parametrize("right", [-VOICE, -0.6 * VOICE, OTHER - VOICE], ids=range(3))
def test_a_channel_that_would_cancel_is_inverted(right):
    np.testing.assert_array_equal(mixed(VOICE, right), (VOICE - right) / 2)


def test_an_offset_does_not_hide_opposite_phase():
    np.testing.assert_allclose(mixed(0.5 + VOICE, 0.5 - VOICE), VOICE, atol=1e-6)


def test_each_of_many_channels_has_its_own_polarity():
    np.testing.assert_allclose(mixed(0 * VOICE, VOICE, -VOICE, VOICE, -VOICE), 0.8 * VOICE, atol=1e-6)


@given(cuts=st.lists(st.integers(0, len(VOICE)), max_size=6))
def test_polarity_may_change_and_blocks_give_the_mix_of_the_whole(cuts):
    polarity = np.where(np.arange(len(VOICE)) // 32768 == 1, -1, 1).astype(np.float32)
    stereo = np.stack([VOICE, polarity * VOICE], 1)
    np.testing.assert_array_equal(np.concatenate([*mono_blocks(np.split(stereo, sorted(cuts)), None, "")]), VOICE)


def test_opposite_phase_is_heard_in_files_arrays_and_streams(asr, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", stereo := np.stack([FIRST, -FIRST], 1), RATE, "FLOAT")
    np.testing.assert_array_equal(read_audio(path)[0], FIRST)
    assert [result.text for result in asr.transcribe([path, stereo, torch.tensor(stereo.T)])] == ["cab dad"] * 3
    stream = asr.stream()
    for chunk in np.array_split(stereo, 40):
        stream.feed(chunk)
    assert stream.finish().text == "cab dad"


def test_a_batch_is_not_taken_for_channels(asr):
    batch = np.stack([FIRST, SECOND])
    for audio in (batch, torch.tensor(batch), torch.tensor(batch.T), np.stack([FIRST] * 3)):
        with pytest.raises(SayhearError, match=r"clips or \d channels; give clips as list\(audio"):
            asr.transcribe(audio)
    assert [result.text for result in asr.transcribe(list(torch.tensor(batch)))] == ["cab dad", "bad add"]
    assert asr.transcribe(batch, channel=1).text == "bad add"
    assert asr.transcribe(torch.tensor(FIRST)[None]).text == "cab dad"
    np.testing.assert_array_equal(asr.log_probs(batch.T), asr.log_probs(batch.mean(0)))


@pytest.mark.parametrize("keywords", [{"channel": -1}, {"channel": "left"}, {"channel": 1}, {"track": 0}])
def test_a_channel_or_track_that_an_array_lacks_is_refused(asr, keywords):
    with pytest.raises(SayhearError, match=next(iter(keywords))):
        asr.transcribe(FIRST, **keywords)


@pytest.mark.parametrize("option", ["--channel", "--track"])
def test_the_commands_hear_what_is_chosen(cli, trained, option):
    if option == "--channel":
        Path("talk").write_bytes(encoded(np.stack([FIRST, SECOND], 1), "FLAC"))
    else:
        write_film("talk", "matroska", [[(0, FIRST)], [(0, SECOND)]], default=0, codec="pcm_f32le")
        result = cli("transcribe", trained.model, "talk")
        assert result.out == "cab dad\n" and "reading sound track 0; --track chooses another: 1" in result.err
    assert cli("transcribe", trained.model, "talk", option, 1).out == "bad add\n"
    assert cli("transcribe", trained.model, "talk", option, 1, "--stream").out == "bad add\n"
    assert cli("transcribe", trained.model, "talk", option, 2).status == 2
    Path("text.txt").write_text("bad add\n", "utf-16-le")
    result = cli("align", trained.model, "talk", "text.txt", option, 1, "--encoding=utf-16-le", "--cut", "clips")
    assert result.status == 0
    assert cli("transcribe", trained.model, "clips/wavs/talk_0001.wav").out == "bad add\n"


def test_no_command_takes_half_a_file_for_the_whole(cli, trained):
    Path("half.wav").write_bytes(encoded(FIRST, "WAV")[: len(FIRST)])
    Path("text.txt").write_text("cab dad\n")
    [problem] = json.loads(cli("check", "half.wav", "--json").out)["problems"]
    assert problem["kind"] == "unreadable-audio" and "cut short" in problem["message"]
    for result in (cli("transcribe", trained.model, "half.wav"), cli("align", trained.model, "half.wav", "text.txt")):
        assert result.status == 2 and "cut short" in result.err
