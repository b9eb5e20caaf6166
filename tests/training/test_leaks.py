"""No score of a run comes from audio that its model has been trained on."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr
import tones

import sayhear
from sayhear.base.errors import SayhearError
from sayhear.commands.recipes import Options, load_recipe
from sayhear.data import fingerprints as copies
from sayhear.data.fingerprints import read_history
from sayhear.data.readers import read_corpus
from sayhear.tasks.prepare import prepare


@pytest.fixture
def corpus(tmp_path):
    return tones.write_corpus(tmp_path / "first", clips=40)


def sides(data, *overrides, **options):
    """The audio files that a run trains on, those that it validates on, and its warnings."""
    prepared = prepare(load_recipe("asr-small", Options(data=data, **options), [*tones.TINY, *overrides]), print)
    sets = prepared.setup.train, prepared.setup.valid
    return *({clip.source.path for clip in part.dataset.corpus} if part else set() for part in sets), prepared.warnings


def train(data, out, *overrides, **options):
    return sayhear.train("asr-small", data=data, out=out, steps=2, overrides=[*tones.TINY, *overrides], **options)


def copy_of(manifest, folder, rows=slice(None)):
    """Under other names, quieter, as FLAC and at another sample rate. Returns the listing and each copy's original."""
    folder.mkdir()
    lines, originals = [], {}
    for clip in list(read_corpus(manifest))[rows]:
        path = folder / f"copy-{clip.id}.flac"
        soundfile.write(path, soxr.resample(clip.load(tones.RATE), tones.RATE, 22050) / 2, 22050)
        lines.append(json.dumps({"audio_filepath": path.name, "text": clip.text}) + "\n")
        originals[str(path)] = clip.source.path
    (folder / "list.jsonl").write_text("".join(lines))
    return folder / "list.jsonl", originals


@pytest.fixture(params=["small", "large"])
def either_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(copies, "MAX_CLIPS_DECODED", 10)


def test_a_held_out_clip_takes_its_copies_along(corpus, tmp_path, either_size):
    copied, originals = copy_of(corpus, tmp_path / "second")
    trained, scored, _ = sides([corpus, copied], "hold_out.share=0.2")
    assert scored and len(trained | scored) == 80
    assert not {originals.get(path, path) for path in trained} & {originals.get(path, path) for path in scored}


def test_validation_clips_are_not_trained_on(corpus, tmp_path, either_size):
    valid, originals = copy_of(corpus, tmp_path / "dev", slice(6))
    trained, scored, warnings = sides(corpus, valid=valid)
    assert scored == set(originals) and len(trained) == 34 and not trained & set(originals.values())
    assert any("not trained on" in warning and "6 clips" in warning for warning in warnings)


def test_other_recordings_of_the_same_words_are_no_copies(tmp_path):
    first, second = (tones.write_corpus(tmp_path / str(seed), seed=seed, texts=["ab cd", "a"] * 5) for seed in (1, 2))
    assert [len(side) for side in sides(first, valid=second)[:2]] == [10, 10]


def test_the_training_corpus_as_validation_gives_the_usual_hold_out(corpus):
    assert sides(corpus, valid=corpus)[:2] == sides(corpus)[:2]


def test_a_corpus_with_splits_validates_on_its_dev_split(corpus):
    tones.edit_rows(corpus, {row: {"split": ("train", "train", "dev", "test")[row % 4]} for row in range(40)})
    trained, scored, _ = sides(corpus)
    assert len(trained) == 20 and scored == {str(corpus.with_name(f"{row}.wav")) for row in range(2, 40, 4)}


def test_fine_tuning_keeps_each_clip_on_its_side_even_under_another_name(corpus, tmp_path):
    trained, scored, _ = sides(corpus, "hold_out.share=0.2")
    parent = train(corpus, tmp_path / "parent", "hold_out.share=0.2").run
    renamed, originals = copy_of(corpus, tmp_path / "renamed")
    more = tones.write_corpus(tmp_path / "more", clips=30, seed=1)
    scored_later = {originals.get(path, path) for path in sides([renamed, more], "hold_out.share=0.2", init=parent)[1]}
    assert scored < scored_later and not scored_later & trained

    child = train(more, tmp_path / "child", "hold_out.share=0", init=parent).run
    assert read_history(child).trained_on(read_corpus([corpus, more])).sum() == len(trained) + 30
    _, scored_again, warnings = sides(more, init=child)
    assert not scored_again and any("no clip is new to the model" in warning for warning in warnings)


def test_changed_audio_is_another_run_and_moved_audio_is_not(corpus, tmp_path):
    train(corpus, tmp_path / "run")
    moved = shutil.copytree(corpus.parent, tmp_path / "moved") / corpus.name
    assert train(moved, tmp_path / "run").steps == 2
    samples, rate = soundfile.read(moved.with_name("17.wav"))
    soundfile.write(moved.with_name("17.wav"), np.where(np.abs(samples) < 0.005, 0, samples), rate)
    with pytest.raises(SayhearError, match="differs in the audio"):
        train(moved, tmp_path / "run")


def test_a_copy_is_known_with_more_silence_around_it(corpus, tmp_path):
    valid, originals = copy_of(corpus, tmp_path / "dev", slice(6))
    for path in originals:
        samples, rate = soundfile.read(path)
        soundfile.write(path, np.pad(samples, (rate // 3, rate)), rate)
    assert len(sides(corpus, valid=valid)[0]) == 34


def test_segments_of_one_recording_are_known_by_their_times(tmp_path, either_size):
    soundfile.write(tmp_path / "long.wav", tones.say("abcd dcba ab " * 20), tones.RATE)

    def listing(name, starts, seconds):
        rows = [{"audio_filepath": "long.wav", "offset": at, "duration": seconds, "text": "ab"} for at in starts]
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return read_corpus(tmp_path / name)

    trained, scored = listing("a.jsonl", range(0, 24, 2), 2), listing("b.jsonl", [2.3, 23.9, 26], 1.4)
    assert copies.CopyFinder(trained).copies_of(scored).tolist() == [1]
