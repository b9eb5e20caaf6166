"""However a listing is saved, it gives the texts that went in; however it is damaged, it never crashes."""

import contextlib
import csv
import gzip
import io
import json
import unicodedata

import pytest
from corpus.building import checked, flac_bytes, row, tar
from hypothesis import assume, given
from hypothesis import strategies as st

from sayhear.base.errors import SayhearError
from sayhear.data.readers import read_corpus

LETTERS = "abcZ é\u0301ñß'\",;:.?-#{}[]\\0123آبی\u200c音\u2028😀"
TEXTS = st.lists(st.text(LETTERS, max_size=20).map(lambda text: f"{text}x".strip()), min_size=1, max_size=4).map(
    lambda texts: [(f"u{number}", text) for number, text in enumerate(texts, 1)]
)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r"])


def lines(items):
    return "".join(f"{item}\n" for item in items)


def quoted(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def cut(name, text):
    source = {"type": "file", "channels": [0], "source": f"wavs/{name}.wav"}
    return {
        "id": name,
        "start": 0,
        "duration": 0.5,
        "channel": 0,
        "supervisions": [{"id": name, "start": 0, "duration": 0.5, "channel": 0, "text": text}],
        "recording": {"sources": [source], "duration": 0.5},
    }


FORMATS = {
    "nemo": lambda rows: {
        "a.jsonl": lines(json.dumps(row(f"wavs\\{n}.wav", t, "0,5"), ensure_ascii=False) for n, t in rows)
    },
    "json array": lambda rows: {"a.json": json.dumps([row(f"wavs/{n}.wav", t) for n, t in rows], indent=2)},
    "lhotse": lambda rows: {"cuts.jsonl": lines(json.dumps(cut(n, t)) for n, t in rows)},
    "ljspeech": lambda rows: {"metadata.csv": lines(f"{n}|raw {n}|{t}" for n, t in rows)},
    "text first": lambda rows: {"metadata.csv": lines(f"{t}|{n}.wav" for n, t in rows)},
    "coqui": lambda rows: {"a.csv": lines(["Audio File|TEXT|speaker_name", *(f"{n}|{t}|s" for n, t in rows)])},
    "common voice": lambda rows: {
        "a.tsv": lines(["client_id\tpath\tsentence\tage", *(f"c\t{n}.wav\t{t}\t" for n, t in rows)])
    },
    "audiofolder": lambda rows: {
        "metadata.csv": quoted([("file_name", "transcription"), *((f"wavs/{n}.wav", t) for n, t in rows)], ",")
    },
    "spreadsheet": lambda rows: {
        "a.csv": "sep=;\nOur clips;;\n;;\n"
        + quoted([("Text", "Duration", "File"), *((t, "0,5", f"{n}.wav") for n, t in rows)], ";")
    },
    "kaldi": lambda rows: {
        "wav.scp": lines(f"{n} sox wavs/{n}.wav -t wav - |" for n, _ in rows),
        "text": lines(f"{n}\t{t}" for n, t in rows),
    },
    "fairseq": lambda rows: {
        "train.tsv": lines(["wavs", *(f"{n}.wav\t4000" for n, _ in rows)]),
        "train.wrd": lines(t for _, t in rows),
    },
    "librispeech": lambda rows: {"wavs/u.trans.txt": lines(f"{n} {t}" for n, t in rows)},
    "beside": lambda rows: {f"wavs/{n}.txt": f"{t}\n" for n, t in rows},
}


@contextlib.contextmanager
def saved(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    try:
        yield
    finally:
        for name in files:
            (folder / name).unlink()


@pytest.mark.parametrize("name", FORMATS)
@given(rows=TEXTS, encoding=ENCODINGS, end=LINE_ENDS, blank=st.booleans())
def test_any_way_of_saving_gives_the_same_texts(folder, name, rows, encoding, end, blank):
    # A lone transcript in UTF-16 may have too little ASCII to be told without its mark.
    assume(name != "beside" or not encoding.endswith(("le", "be")))
    files = {file: text.replace("\n", end * (1 + blank)).encode(encoding) for file, text in FORMATS[name](rows).items()}
    with saved(folder, files):
        corpus = read_corpus(folder)
    assert corpus.texts == [unicodedata.normalize("NFC", text) for _, text in rows]
    assert corpus.ids == [clip for clip, _ in rows]
    assert corpus.seconds.tolist() == [0.5] * len(rows)
    unlisted = 4 - len(rows) if name in ("beside", "librispeech") else 0
    assert [problem.kind for problem in corpus.problems] == ["empty-text"] * unlisted


@given(rows=TEXTS, as_json=st.booleans())
def test_webdataset_gives_the_same_texts(tmp_path, rows, as_json):
    members = {}
    for name, text in rows:
        members[f"{name}.flac"] = flac_bytes()
        members[f"{name}.json" if as_json else f"{name}.txt"] = (
            json.dumps({"text": text}) if as_json else text
        ).encode()
    corpus = read_corpus(tar(tmp_path / "shard.tar", members))
    assert corpus.texts == [unicodedata.normalize("NFC", text) for _, text in rows]


EDITS = st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 8), st.binary(max_size=4)), min_size=1, max_size=4)


def damaged(content, edits):
    for place, length, insert in edits:
        start = place % (len(content) + 1)
        content = content[:start] + insert + content[start + length :]
    return content


@pytest.mark.parametrize("name", [*FORMATS, "gzip", "tar"])
@given(edits=EDITS)
def test_damage_gives_problems_or_a_plain_error(folder, name, edits):
    rows = [("u1", "one"), ("u2", 'two, "2"'), ("u3", "três")]
    files = {file: text.encode() for file, text in FORMATS.get(name, FORMATS["nemo"])(rows).items()}
    if name == "gzip":
        files = {"a.jsonl.gz": gzip.compress(files["a.jsonl"], mtime=0)}
    if name == "tar":
        files = {"a.tar": tar(folder / "a.tar", {"a.flac": flac_bytes(), "a.txt": b"one"}).read_bytes()}
    with saved(folder, {file: damaged(content, edits) for file, content in files.items()}):
        for data in (folder, folder / next(iter(files))):
            with contextlib.suppress(SayhearError):
                assert all(problem.line >= 1 and problem.message for problem in checked(data).problems)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.parametrize("base", [row("wavs/u1.wav", offset=0.1, token_labels=[1], id="a"), cut("u1", "hello")])
@given(value=JSON_VALUES)
def test_a_value_of_any_type_under_any_key_keeps_every_row_accounted_for(folder, base, value):
    for key in base:
        with saved(folder, {"a.jsonl": lines([json.dumps(base | {key: value})]).encode()}):
            corpus = checked(folder / "a.jsonl")
        assert len(corpus) or corpus.problems
