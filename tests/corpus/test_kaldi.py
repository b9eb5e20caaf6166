import numpy as np
import pytest
from corpus.building import RATE, checked, faults, record, sound, warned, write

from sayhear.data.limits import Fault
from sayhear.data.readers import read_corpus
from sayhear.data.readers.kaldi import decoded_file


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("flac -c -d -s a.flac", ("a.flac", None)),
        ("/usr/bin/flac -cds 'take (1).flac'", ("take (1).flac", None)),
        ("$KALDI_ROOT/tools/sph2pipe -f wav -p -c 2 a.sph", ("a.sph", 1)),
        ("sox -t wav my\\ take.wav -r 16000 -b 16 -c 1 -t wav -", ("my take.wav", None)),
        ("sph2pipe -f wav a.sph | sox - -t wav - remix 1 rate 16k", ("a.sph", 0)),
        ("ffmpeg -loglevel error -i a.m4a -ar 16000 -f wav pipe:1 2>/dev/null", ("a.m4a", None)),
        ("cat a.wav", ("a.wav", None)),
    ],
)
def test_decoding_commands_only_name_a_file(command, expected):
    assert decoded_file(command) == expected


@pytest.mark.parametrize(
    "command",
    [
        "local/clean.sh a.wav",
        "flac -cd a.flac; touch ran",
        "flac -cd a.flac && touch ran",
        "flac -cd a.flac > ran",
        "flac -d a.flac -o ran",
        "flac -cd a.flac | tee ran",
        'flac -cd "$(touch ran)"',
        "flac -cd `touch ran`",
        "flac -cd --skip=100 a.flac",
        "sox a.wav -t wav - speed 1.1",
        "sox -v 2 a.wav -t wav -",
        "sox a.wav b.wav -t wav -",
        "sox '|touch ran' -t wav -",
        "sox -t raw a.raw -t wav -",
        "ffmpeg -i a.wav -af atempo=2 -f wav -",
        "cat a.wav b.wav",
        "sox 'a.wav",
        "",
    ],
)
def test_any_other_command_is_unsafe(command):
    with pytest.raises(Fault) as fault:
        decoded_file(command)
    assert fault.value.kind == "unsafe-command"


def test_files_that_disagree(folder):
    data = folder / "data/train"
    write(data / "wav.scp", f"b wavs/u1.wav\na wavs/u2.wav\na wavs/u3.wav\nc\nd wavs/u4.wav\ne touch {folder}/ran |\n")
    write(data / "text", "b one\na two\na three\nc four\nz lost\ne five\n")
    write(data / "utt2spk", "b ann\n")
    corpus = read_corpus(data / "text")
    assert (corpus.texts, corpus.speakers) == (["one", "two"], ["ann", ""])
    assert faults(corpus) == [
        (3, "duplicate"), (4, "bad-line"), (5, "empty-text"), (6, "unsafe-command"), (5, "missing-audio"),
    ]  # fmt: skip
    assert warned(corpus, "not sorted")
    assert not (folder / "ran").exists()


def test_segments(tmp_path):
    record(tmp_path / "call.wav", 2, channels=2)
    write(tmp_path / "wav.scp", "r sox call.wav -t wav - remix 2 |\nspare call.wav\n")
    times = ["r 0,5 1.0", "r 1.5 -1", "r 1.0 2.1", "r 1 9", "r 5 6", "r 1 0.5", "q 0 1", "r 1"]
    write(tmp_path / "segments", "".join(f"u{n} {rest}\n" for n, rest in enumerate(times)))
    write(tmp_path / "text", "".join(f"u{n} hello\n" for n in range(len(times))))
    corpus = checked(tmp_path)
    assert corpus.seconds.tolist() == [0.5, 0.5, 1.0]
    np.testing.assert_array_equal(corpus[0].load(RATE), sound(2, channels=2)[4000:8000, 1] / 32768)
    assert [kind for _, kind in faults(corpus)] == [*["out-of-range"] * 3, "missing-audio", "bad-line"]
    assert warned(corpus, "spare")


def test_audio_in_an_archive(folder):
    (folder / "wav.ark").write_bytes(b"a " + (folder / "wavs/u1.wav").read_bytes() + b"b rest")
    write(folder / "wav.scp", "a wav.ark:2\n")
    np.testing.assert_array_equal(read_corpus(folder)[0].load(RATE), sound(0.5, 1)[:, 0] / 32768)
