"""The recogniser and synthesiser interfaces: the forms of audio, and families that the commands have never met."""

import io
import tempfile

import numpy as np
import pytest
import soundfile
import soxr
import torch
from tones import say

import sayhear
from sayhear.runtime.voice import Synthesizer
from sayhear.text.frontend import ReadingConfig

RATE = 16000


def encoded(samples, rate=RATE, form="WAV"):
    soundfile.write(file := io.BytesIO(), samples, rate, format=form)
    return file.getvalue()


@pytest.fixture(scope="module")
def asr(trained):
    return sayhear.load_recognizer(trained.model, device="cpu")


def test_every_form_of_a_file_gives_the_same_frames(asr, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    content = encoded(soxr.resample(say("bad ca"), RATE, 22050), 22050, "FLAC")
    (path := tmp_path / "a.flac").write_bytes(content)
    samples, rate = soundfile.read(path, dtype="float32")
    with path.open("rb") as file:
        forms = [
            (content, None),
            (bytearray(content), None),
            (memoryview(content), None),
            (io.BytesIO(content), None),
            (file, str(path)),
            ({"bytes": content, "path": "elsewhere.flac"}, "elsewhere.flac"),
            ({"bytes": None, "path": str(path)}, str(path)),
            ({"array": samples, "sampling_rate": rate, "path": None}, None),
            ({"array": samples.tolist(), "sampling_rate": rate, "path": "b.flac"}, "b.flac"),
            ({"array": torch.tensor(np.stack([samples] * 2)), "sampling_rate": rate}, None),
        ]
        results = asr.transcribe([audio for audio, _ in forms])
        assert not file.closed
    assert [(result.text, result.audio) for result in results] == [("bad ca", name) for _, name in forms]
    for audio in (content, io.BytesIO(content), {"array": samples, "sampling_rate": rate}):
        np.testing.assert_allclose(asr.log_probs(audio), asr.log_probs(path), atol=1e-3)
    assert list(tmp_path.iterdir()) == [path]
    assert asr.transcribe([]) == asr.log_probs([]) == []


def test_a_channel_of_bytes_can_be_chosen(asr):
    content = encoded(np.stack([say("bad"), say("cab")], axis=1))
    assert [asr.transcribe(content, channel=channel).text for channel in (0, 1)] == ["bad", "cab"]


def test_a_file_object_is_aligned_and_cut(asr, tmp_path):
    result = sayhear.align(asr, io.BytesIO(encoded(say("bad ca"))), ["bad ca"], cut=tmp_path / "clips")
    assert soundfile.info(tmp_path / "clips" / result.sentences[0].clip.file).duration > 0.3


def closed_file():
    (file := io.BytesIO(b"RIFF")).close()
    return file


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (None, "audio: is of the type NoneType; give a path"),
        (iter(["a.wav"]), "audio: is of the type list_iterator"),
        ({"a.wav"}, "audio: is of the type set"),
        (7, "audio: got int64 values"),
        ([[[0.1], [0.1, 0.2]]], "audio: is not an array of samples"),
        (b"", "^audio: the file is empty"),
        (b"\x01\x02" * 500, "^audio: is (not audio in any known|in no built-in) format"),
        (io.StringIO("a.wav"), "open it with 'rb'"),
        (io.BytesIO(), r"seek\(0\)"),
        (closed_file(), "cannot be read"),
        ({"array": np.ones(900)}, "sampling_rate is None"),
        ({"array": np.ones(900), "sampling_rate": 0}, "0 is no rate"),
        ({"array": [], "sampling_rate": RATE}, "empty or not finite"),
        ({"bytes": "UklGRg==", "path": None}, "'bytes' are of the type str"),
        ({"bytes": b"<html>", "path": "b.mp3"}, "^b.mp3: is a saved web page"),
        ({"bytes": None, "path": None}, "holds no audio; give {'array'"),
        ({"audio": {"path": "a.wav"}, "text": "a"}, "not the whole row"),
    ],
)
def test_what_is_not_audio_is_refused_plainly(asr, audio, message):
    for call in (asr.transcribe, asr.log_probs):
        with pytest.raises(sayhear.SayhearError, match=message):
            call(audio)


def test_rows_in_memory_are_scored(asr):
    rows = [
        {"audio": {"array": say("bad ca"), "sampling_rate": RATE}, "text": "bad ca"},
        {"audio": {"bytes": encoded(say("cab")), "path": "cab.wav"}, "text": "dab"},
    ]
    result = sayhear.evaluate(asr, iter(rows))
    assert (result.utterances, result.words, result.substitutions) == (2, 3, 1)
    [worst] = result.worst
    assert (worst.id, worst.audio) == ("row-2", f"{sayhear.check(rows).name}:2")
    assert sayhear.evaluate(asr, [rows[1] | {"id": "mine"}]).worst[0].id == "mine"
    with pytest.raises(sayhear.SayhearError, match="model: is of the type NoneType"):
        sayhear.evaluate(None, rows)


def test_a_saved_recogniser_remembers_what_it_was_trained_on(asr, tone_corpus, tmp_path):
    assert sayhear.evaluate(asr.save(tmp_path / "copy"), tone_corpus, include_trained=True).trained_on


def test_a_kaldi_model_is_a_recogniser_like_any_other(reference):
    kaldi = reference / "kaldi"
    asr = sayhear.load_recognizer(kaldi / "exp/tdnn/final.mdl", graph=next(kaldi.rglob("HCLG.fst")).parent)
    assert isinstance(asr, sayhear.Recognizer) and not asr.capabilities.stream
    path, done = next((kaldi / "audio").rglob("*.*")), []
    text = asr.transcribe(path).text
    assert text and asr.transcribe(path.read_bytes(), progress=done.append).text == text and len(done) == 1
    assert sayhear.evaluate(asr, iter([{"audio": str(path), "text": text}])).wer == 0
    with pytest.raises(sayhear.SayhearError, match="is a Kaldi model, which does not stream"):
        asr.stream()


class Parrot(sayhear.Recognizer):
    """The least that a family has to write."""

    description = "a parrot"
    sample_rate = RATE

    def _transcribe(self, recordings, progress):
        return [sayhear.Transcript(recording.name, "ab", []) for recording in recordings]

    def _log_probs(self, recordings):
        return [np.zeros((1, 2), np.float32) for _ in recordings]


class Hummer(Synthesizer):
    """Makes audio straight from tokens, 100 ms for each."""

    sample_rate = 8000
    speakers = ()
    default_temperature = 0.0

    def check_speaker(self, speaker):
        pass

    def synthesize(self, tokens, options):
        return np.full(800 * len(tokens), 0.1, np.float32), [800] * len(tokens)


ROWS = [{"audio": {"array": say(text), "sampling_rate": RATE}, "text": text} for text in ("ab", "ba")]


def test_a_new_recogniser_is_scored_and_refused_what_it_does_not_declare():
    assert sayhear.evaluate(Parrot(), ROWS).wer == 0.5
    for options in ({"stream": True}, {"tune": ROWS}, {"log_likelihoods": "a.ark"}):
        with pytest.raises(sayhear.SayhearError, match="this is none; leave it out"):
            sayhear.evaluate(Parrot(), ROWS, **options)
    with pytest.raises(sayhear.SayhearError, match="to compare a text with its audio"):
        sayhear.align(Parrot(), say("ab"), ["ab"])


def test_a_new_synthesiser_gets_sentences_word_times_and_scoring():
    voice = sayhear.Voice(Hummer(), ReadingConfig(symbols=tuple("ab ."), units="characters"))
    speech = voice.speak("Ab ba. Ba.")
    assert [(word.word, word.start) for word in speech.words] == [("Ab", 0), ("ba.", 0.3), ("Ba.", 0.9)]
    assert speech.seconds == pytest.approx(1.2)
    assert sayhear.evaluate(voice, ROWS, judge=Parrot()).recordings.wer == 0.5
    with pytest.raises(sayhear.SayhearError, match="without a mel spectrogram"):
        voice.mel("ab")
