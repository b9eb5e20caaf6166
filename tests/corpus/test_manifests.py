import gzip
import json
import unicodedata

import numpy as np
import pytest
from corpus.building import RATE, checked, faults, flac_bytes, manifest, record, row, sound, tar, warned, write
from hypothesis import given
from hypothesis import strategies as st

from sayhear.audio import AudioError
from sayhear.base import text_files as lines
from sayhear.base.errors import SayhearError
from sayhear.data.corpus import Corpus
from sayhear.data.readers import read_corpus


def test_cheap_checks_name_each_line(folder):
    path = manifest(
        folder / "a.jsonl",
        row("wavs/u1.wav"),
        "",
        '{"audio_filepath": "wavs/u',
        row("wavs/gone.wav"),
        row("wavs/u2.wav", " \u200b "),
        row("./wavs/../wavs/u1.wav", "other words", 0.51),
        row("wavs/u3.wav", "word " * 50),
        row("wavs/u4.wav", duration=500),
        "[1, 2]",
        {"text": "no audio"},
        row("wavs/u2.wav", duration="soon"),
        row("wavs/u2.wav", offset=-1),
        row("wavs/u1.wav", offset=0),
        {"audio_filepath": "wavs/u3.wav"},
        "[" * 100_000,
    )
    corpus = read_corpus(path)
    assert corpus.ids == ["u1", "u4"]
    assert corpus.seconds.tolist() == [0.5, 0.5]
    assert dict(faults(corpus)) == {
        3: "bad-line", 4: "missing-audio", 5: "empty-text", 6: "duplicate", 7: "text-too-long",
        8: "wrong-duration", 9: "bad-line", 10: "bad-line", 11: "bad-line", 12: "out-of-range",
        13: "duplicate", 14: "empty-text", 15: "bad-line",
    }  # fmt: skip


def test_a_short_duration_never_cuts_the_audio(folder):
    corpus = read_corpus(
        manifest(folder / "a.jsonl", row("wavs/u1.wav", duration=0.2), row("wavs/u2.wav", duration=0.45))
    )
    assert faults(corpus) == [(1, "wrong-duration")]
    assert [len(clip.load(RATE)) for clip in corpus] == [4000, 4000]


def test_segments_read_their_own_samples(folder):
    rows = [row("wavs/u1.wav", duration=0.1, offset=0), row("wavs/u1.wav", duration=0.25, offset=0.125)]
    corpus = read_corpus(manifest(folder / "a.jsonl", *rows, row("wavs/u1.wav", duration=None, offset=0.4)))
    whole = sound(0.5, 1)[:, 0] / 32768
    for clip, expected in zip(corpus, (whole[:800], whole[1000:3000], whole[3200:]), strict=True):
        np.testing.assert_array_equal(clip.load(RATE), expected)
    assert len(set(corpus.ids)) == 3


def test_nemo_keys(folder):
    write(folder / "texts/u1.txt", "from a\nfile\n")
    path = manifest(
        folder / "a.jsonl",
        {"audio_filename": "wavs/u1.wav", "text_filepath": "texts/u1.txt", "speaker": 7, "lang": "en"},
        {"audio_filepath": "wavs/u2.wav", "normalized_text": "normal"},
        {"audio_filepath": "wavs/u3.wav", "token_labels": [3, 1]},
        row("wavs/u4.wav", _skipme=1),
    )
    corpus = read_corpus(path)
    assert corpus.texts == ["from a file", "normal", ""]
    assert (corpus[0].speaker, corpus[0].language, corpus[2].token_ids) == ("7", "en", (3, 1))
    assert warned(corpus, "_skipme")


@pytest.mark.parametrize(
    "layout",
    ["{0}{1}\n", "{0},\n{1},\n", "[{0}, {1}]", '{{"data": [{0}, {1}]}}', "\ufeff{0}\n\ufeff{1}\n\x1a", "indented"],
)
def test_other_json_layouts(folder, layout):
    indent = 2 if layout == "indented" else None
    objects = [json.dumps(row(f"wavs/u{n}.wav"), indent=indent) for n in (1, 2)]
    corpus = read_corpus(write(folder / "a.json", "\n".join(objects) if indent else layout.format(*objects)))
    assert (corpus.ids, corpus.problems) == (["u1", "u2"], [])


def test_an_array_survives_a_broken_element(folder):
    text = json.dumps([row(f"wavs/u{n}.wav", f"say {n}") for n in (1, 2, 3)], indent=2).replace('"say 2"', "say 2")
    corpus = read_corpus(write(folder / "a.json", text))
    assert (corpus.ids, faults(corpus)) == (["u1", "u3"], [(7, "bad-line")])


def test_paths_from_other_machines(folder):
    record(folder / "wavs" / unicodedata.normalize("NFD", "é.wav"))
    paths = ["/elsewhere/corpus/wavs/u1.wav", "C:\\corpus\\wavs\\u2.wav", "WAVS/U3.WAV", "wavs/é.wav"]
    corpus = read_corpus(manifest(folder / "a.jsonl", *map(row, paths), row("https://example.invalid/u4.wav")))
    assert len(corpus) == 4
    assert faults(corpus) == [(5, "missing-audio")]
    assert warned(corpus, "matched by their ends")


def test_several_manifests(folder):
    for n in (1, 2, 3):
        manifest(folder / "set (a,b)" / f"part_0{n}.json", row(f"../wavs/u{n}.wav"))
    base = folder / "set (a,b)"
    for data in (
        f"{base}/part_{{01..03}}.json",
        f"{base}/part__OP_01..03_CL_.json",
        f"{base}/part_0[1..2].json, {base}/part_03.json",
        f"{base}/part_*.json",
        [base / "part_01.json", f"{base}/part_0{{2,3}}.json"],
        base,
    ):
        assert read_corpus(data).ids == ["u1", "u2", "u3"]
    with pytest.raises(SayhearError, match=r"part_04\.json: no such file"):
        read_corpus(f"{base}/part_{{01..04}}.json")
    with pytest.raises(SayhearError, match="the limit is"):
        read_corpus(f"{base}/part_{{0..999999}}_{{0..999999999}}.json")


def test_a_custom_parser(folder):
    def parse(line):
        name, text = line.split("=")
        return {"audio_file": f"wavs/{name}.wav", "text": text, "offset": None}

    corpus = read_corpus(write(folder / "a.txt", "u1=one\nrubbish\n"), parse_line=parse)
    assert (corpus.texts, faults(corpus)) == (["one"], [(2, "bad-line")])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"Dear reader,\nthis is a letter.", "not a listing"),
        (b"PK\x03\x04", "spreadsheet"),
        (b"[]", "lists no clips"),
        (gzip.compress(b'{"audio_filepath": "a"}\n' * 1000, mtime=0)[:-12], "damaged"),
        (b'{"id": "a", "sources": [], "sampling_rate": 8000}', "lhotse cut"),
    ],
    ids=range(6),
)
def test_a_listing_that_cannot_be_read(tmp_path, content, words):
    (tmp_path / "listing").write_bytes(content)
    with pytest.raises(SayhearError, match=words):
        read_corpus(tmp_path / "listing")


def test_a_line_beyond_the_limit_is_refused(folder, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_CHARACTERS", 100)
    with pytest.raises(SayhearError, match=r"a\.jsonl:2: the line is over"):
        read_corpus(manifest(folder / "a.jsonl", row("wavs/u1.wav"), row("wavs/u2.wav", "a" * 100)))


def test_tarred_manifest(tmp_path):
    tar(tmp_path / "audio_0.tar", {"a.flac": flac_bytes(1, seed=1), "extra.flac": flac_bytes()})
    tar(tmp_path / "audio_1.tar", {"a.flac": flac_bytes(seed=2)})
    path = manifest(
        tmp_path / "tarred_audio_manifest.json",
        row("a.wav", shard_id=0, offset=0),
        row("a-sub1.wav", shard_id=0, offset=0.5),
        row("a.wav", shard_id=1),
        row("gone.wav", shard_id=1),
    )
    for corpus in (read_corpus(tmp_path), read_corpus(path, tars=f"{tmp_path}/audio__OP_0..1_CL_.tar")):
        np.testing.assert_array_equal(corpus[1].load(RATE), sound(1, 1)[4000:, 0] / 32768)
        np.testing.assert_array_equal(corpus[2].load(RATE), sound(0.5, 2)[:, 0] / 32768)
        assert faults(corpus) == [(4, "missing-audio")]
        assert warned(corpus, "extra.flac")
    assert not read_corpus(path, skip_unlisted=True).warnings


def test_webdataset_faults(tmp_path):
    members = {"a.v2.flac": flac_bytes(), "a.v2.txt": b"one", "b.txt": b"two", "c.flac": flac_bytes()}
    path = tar(tmp_path / "a.tar", members)
    corpus = read_corpus(path)
    assert (corpus.ids, faults(corpus)) == (["a.v2"], [(2, "missing-audio"), (3, "empty-text")])
    path.write_bytes(path.read_bytes()[: corpus[0].source.size_bytes + 2100])
    assert "cut short" in read_corpus(path).problems[-1].message
    with pytest.raises(SayhearError, match="gunzip"):
        read_corpus(tar(tmp_path / "a.tgz", members, "w:gz"))


def test_lhotse_cuts(tmp_path):
    record(tmp_path / "talk.wav", 2, channels=2)
    recording = {"sources": [{"type": "file", "channels": [0, 1], "source": "talk.wav"}], "duration": 2}
    turns = [{"id": f"s{n}", "start": n / 2, "duration": 0.5, "text": "hi", "speaker": "ann"} for n in (0, 1)]
    cut = {"id": "c", "start": 1, "duration": 1, "channel": 1, "supervisions": turns, "recording": recording}
    faster = cut | {"recording": recording | {"transforms": [{"name": "Speed"}]}}
    command = {"type": "command", "channels": [0, 1], "source": "clean talk.wav"}
    cuts = [cut, faster, {"id": "m", "tracks": []}, cut | {"recording": {"sources": [command]}}]
    (tmp_path / "cuts.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, cuts)).encode()))
    corpus = checked(tmp_path)
    assert (corpus.ids, corpus.speakers) == (["s0", "s1"], ["ann", "ann"])
    np.testing.assert_array_equal(corpus[1].load(RATE), sound(2, channels=2)[12000:, 1] / 32768)
    assert faults(corpus) == [(2, "bad-line"), (3, "bad-line"), (4, "unsafe-command")]


def test_columns_select_concat_and_fingerprint(folder, tmp_path_factory):
    corpus = read_corpus(manifest(folder / "a.jsonl", *(row(f"wavs/u{n}.wav", f"é{n}") for n in (1, 2, 3))))
    joined = Corpus.concat([corpus.select([0]), corpus.select([]), corpus.select(np.array([False, True, True]))])
    assert list(joined) == list(corpus)
    assert joined.fingerprint() == corpus.fingerprint() != corpus.select([1, 0, 2]).fingerprint()
    moved = folder.rename(tmp_path_factory.mktemp("moved") / "corpus")
    assert read_corpus(moved).fingerprint() == corpus.fingerprint()
    write(moved / "a.jsonl", (moved / "a.jsonl").read_text().replace("e93", "e94"))
    assert read_corpus(moved).fingerprint() != corpus.fingerprint()
    with pytest.raises(AudioError, match=r"clip u2 \(.*a\.jsonl:2\)") as error:
        corpus[1].load(RATE)
    assert error.value.kind == "missing-audio"


VALUES = {
    "audio_filepath": ["wavs/u1.wav", "wavs/u2.wav", "wavs\\u3.wav", "./wavs/u1.wav", "u4", "wavs/no.wav", "", 3],
    "text": ["hello", " e\u0301 ", "", "\u200b", "a" * 99, "\udc80", None, 7],
    "duration": [0.5, 0.25, 1, "0.5", 500, 0, True, None, float("nan")],
    "offset": [None, 0, 0.125, -1, "0.25"],
    "speaker": [None, " ann ", 3],
}


@given(st.lists(st.fixed_dictionaries({k: st.sampled_from(v[:1] * 4 + v) for k, v in VALUES.items()}), min_size=8))
def test_rows_read_in_columns_equal_rows_read_alone(folder, rows):
    path = manifest(folder / "a.jsonl", row("wavs/u4.wav"), *rows)
    in_columns = read_corpus(path)
    # One line that is not JSON makes its neighbours go one by one.
    alone = read_corpus(write(path, path.read_text() + "rubbish"))
    assert (list(in_columns), in_columns.problems) == (list(alone), alone.problems[:-1])


def test_a_manifest_of_many_chunks(folder):
    rows = [row("wavs/u1.wav", f"line {n}", 0.3 + n % 100 / 1000, offset=n // 100 / 1000) for n in range(5000)]
    corpus = read_corpus(manifest(folder / "a.jsonl", *rows[:4000], "", "{", *rows[4000:], rows[1]))
    assert faults(corpus) == [(4002, "bad-line"), (5003, "duplicate")]
    assert corpus.texts == [item["text"] for item in rows]
    assert (len(set(corpus.ids)), corpus[4999].line) == (5000, 5002)
