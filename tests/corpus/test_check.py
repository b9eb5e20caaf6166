import json

import numpy as np
import soundfile
from corpus.building import RATE, checked, faults, manifest, record, row, warned, write

from sayhear.data.checks import report_on
from sayhear.data.corpus import Problem


def test_every_kind_that_needs_decoding(folder):
    soundfile.write(folder / "zeros.wav", np.zeros(4000), RATE)
    soundfile.write(folder / "nan.wav", np.full(4000, np.inf), RATE, "FLOAT")
    soundfile.write(folder / "none.wav", np.zeros(0), RATE)
    write(folder / "page.wav", "<html>404</html>")
    write(folder / "nothing.wav", "")
    whole = record(folder / "cut.flac", 2).read_bytes()
    (folder / "cut.flac").write_bytes(whole[: len(whole) // 2])
    # Enough good rows that the sample of headers passes over the faulty ones.
    good = [row("wavs/u1.wav", duration=0.1, offset=(n + 1) / 1000) for n in range(300)]
    faulty = {
        "silent-audio": [row("zeros.wav"), row("zeros.wav", duration=0.1, offset=0.1)],
        "non-finite-audio": [row("nan.wav", duration=500)],
        "empty-audio": [row("none.wav"), row("nothing.wav")],
        "unreadable-audio": [row("page.wav"), row("cut.flac", duration=2)],
        "wrong-duration": [row("wavs/u2.wav", duration=5)],
        "out-of-range": [row("wavs/u3.wav", offset=3), row("wavs/u3.wav", duration=4, offset=0.1)],
        "text-too-long": [row("wavs/u4.wav", "word " * 40, 20)],
    }
    corpus = checked(manifest(folder / "a.jsonl", good[0], *(r for rows in faulty.values() for r in rows), *good[1:]))
    assert faults(corpus) == list(enumerate((kind for kind, rows in faulty.items() for _ in rows), 2))
    assert len(corpus) == 301
    assert corpus[1].seconds == 0.5


def test_advice_is_no_problem(folder):
    soundfile.write(folder / "loud.wav", np.resize([1.0, -1.0], 8000), 16000)
    corpus = checked(manifest(folder / "a.jsonl", row("loud.wav"), row("wavs/u1.wav", "cafÃ©")))
    assert not corpus.problems
    assert all(warned(corpus, words) for words in ("clipped", "sample rates", "Windows-1252"))


def test_report(folder):
    record(folder / "long.wav", 2.5)
    rows = [row("wavs/u1.wav", "a\u200cb a\x1b", speaker="ann"), row("gone.wav"), row("long.wav", "b", 2.5)]
    path = manifest(folder / "a.jsonl", *rows)
    report = report_on(checked(path), [Problem(str(path), 1, "unknown-symbol", "add it")], ["too little"])
    value = json.loads(json.dumps(report.to_json(listing=True), allow_nan=False))
    assert (value["usable"], value["seconds"], value["speakers"]) == (2, 3.0, 1)
    assert [item["clips"] for item in value["histogram"]] == [1, 0, 1]
    assert [(p["line"], p["kind"]) for p in value["problems"]] == [(1, "unknown-symbol"), (2, "missing-audio")]
    assert value["utterances"][1] == {"id": "long", "text": "b", "seconds": 2.5}
    assert "utterances" not in report.to_json()
    text = report.to_text(listing=True)
    assert "\x1b" not in text
    for words in ("ZERO WIDTH NON-JOINER> 1", "<space> 1", f"{path}:2 missing-audio", "warning: too little"):
        assert words in text


def test_report_with_no_usable_clip(folder):
    assert "0 usable clips" in report_on(checked(manifest(folder / "a.jsonl", row("gone.wav")))).to_text(True)
