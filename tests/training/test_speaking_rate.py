"""The frame rate follows the speech, not the silence around it."""

import numpy as np
import pytest
import soundfile
import tones
from torch import nn

from sayhear.commands.recipes import Options, load_recipe
from sayhear.tasks.prepare import prepare
from sayhear.training.diagnosis import Diagnosis
from sayhear.training.optim.schedules import Schedule, ScheduleConfig


def corpus(folder, speed, silent_seconds):
    manifest = tones.write_corpus(folder, texts=["abcd abcd", "dcba ab", "ab cd ab"] * 4)
    lengths = {}
    for row in range(12):
        samples = np.pad(soundfile.read(folder / f"{row}.wav")[0][::speed], (0, silent_seconds * tones.RATE))
        soundfile.write(folder / f"{row}.wav", samples, tones.RATE)
        lengths[row] = {"duration": len(samples) / tones.RATE}
    tones.edit_rows(manifest, lengths)
    return manifest


def prepared(data, *overrides):
    return prepare(load_recipe("asr-small", Options(data=data), [*tones.TINY, *overrides]), print)


def test_ordinary_speech_keeps_the_preset_as_it_is(tmp_path):
    run = prepared(corpus(tmp_path, speed=1, silent_seconds=1))
    assert run.setup.task.model.frame_seconds == 0.04
    assert not [warning for warning in run.warnings if "tokens a second" in warning]


@pytest.mark.parametrize("silent_seconds", [0, 1])
def test_fast_speech_gets_more_frames_whatever_silence_follows(tmp_path, silent_seconds):
    run = prepared(corpus(tmp_path, speed=3, silent_seconds=silent_seconds))  # about 24 letters a second
    assert 1 / run.setup.task.model.frame_seconds == pytest.approx(50) and run.utterances == 12


@pytest.mark.parametrize("key", ["model.features.hop_samples=320", "fit_speaking_rate=false"])
def test_a_frame_rate_that_the_user_fixes_stays_and_is_warned_of(tmp_path, key):
    run = prepared(corpus(tmp_path, speed=3, silent_seconds=1), key)
    assert run.setup.task.model.frame_seconds == 0.04
    assert any("may never learn them" in warning for warning in run.warnings)


@pytest.mark.parametrize(("floor", "alarms"), [(0.7, ["plateau"]), (0.2, [])])
def test_a_plateau_is_named(floor, alarms):
    diagnosis = Diagnosis(nn.Linear(1, 1), "cpu")
    schedule, found = Schedule.of(ScheduleConfig(), 0.01, 2000, timed=False, epoch_steps=50), {}
    for step in range(10, 2001, 10):
        found |= diagnosis.after_line(step, {"cer": floor + (1 - floor) * 0.5 ** (step / 200)}, schedule)
    assert list(found) == alarms


def test_a_few_wrong_transcripts_are_problems_and_no_reason_for_more_frames(tmp_path):
    data = corpus(tmp_path, speed=1, silent_seconds=0)
    tones.edit_rows(data, {row: {"text": "abcd" * 9} for row in range(3)})
    run = prepared(data)
    assert [problem.kind for problem in run.problems] == ["text-does-not-fit"] * 3
