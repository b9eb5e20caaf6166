"""Kneser-Ney estimates and ARPA files."""

import gzip
import itertools
import math
import random

import numpy as np
import pytest

from sayhear import SayhearError
from sayhear.decode.ngrams import NgramModel, estimate, read_arpa, read_grams, write_arpa

ARPA = """Made for a test; \\data\\ comes next.
\\data\\
ngram 1=4
ngram 2=2

\\1-grams:
-99\t<s>\t-0.5
-0.7\t</s>
-0.4\tcafé\t-0.25
-0.6\ttea

\\2-grams:
-0.1\t<s> café
-0.2\tcafé </s>

\\end\\
"""


def sentences(count, words=6):
    rng, names = random.Random(count), [f"w{n}" for n in range(words)]
    return [rng.choices(names, [1 / (n + 1) for n in range(words)], k=rng.randint(1, 6)) for _ in range(count)]


def log10_of(model, text):
    context, total = model.start, 0
    for word in [*text.split(), "</s>"]:
        log_prob, context = model.score(context, model.words.index(word) if word in model.words else model.unknown)
        total += log_prob
    return total / math.log(10)


@pytest.mark.parametrize("count", [1, 5, 200])
@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_every_distribution_sums_to_one(count, order):
    found = estimate(sentences(count), order)
    model, ids = NgramModel(found.words, found.orders), range(len(found.words))
    for length in range(model.order):
        for context in itertools.product(ids, repeat=length):
            assert sum(math.exp(model.score(context, word)[0]) for word in ids) == pytest.approx(1, abs=1e-5)


def test_the_scores_are_those_of_kenlm():
    def word(n, k):
        return f"w{60 // (1 + (n * n + 7 * k * n + k) % 61) if k % 2 else (n * k + n) % 97 // (1 + n % 5)}"

    found = estimate([[word(n, k) for k in range(1 + n % 6)] for n in range(150)], 3)
    # From KenLM 0.3.0: `lmplz -o 3` on that text, and then `query`.
    theirs = {"w5 w60 w15 w5 w25 w2": -5.9517775, "w2 w1 w8": -4.252672, "w1 w1 w2": -3.9764967, "w3 x w1": -5.797068}
    assert [len(grams.words) for grams in found.orders] == [64, 332, 462]
    model = NgramModel(found.words, found.orders)
    assert {text: log10_of(model, text) for text in theirs} == pytest.approx(theirs, abs=1e-5)


def test_a_word_counts_by_how_many_others_it_follows():
    found = estimate([["san", "francisco"]] * 9 + [[word, "tea"] for word in ("hot", "iced", "green")], 2)
    unigrams = dict(zip(found.words, found.orders[0].log_probs, strict=True))
    assert unigrams["tea"] > unigrams["francisco"] == unigrams["hot"]


@pytest.mark.parametrize("name", ["words.arpa", "words.arpa.gz"])
def test_a_written_model_reads_back(tmp_path, name):
    found = estimate([*sentences(300, 50), ["no\xa0break", "žluť"]], 3)
    write_arpa(tmp_path / name, found.words, found.orders)
    words, orders = read_grams(tmp_path / name)
    assert words == found.words
    assert (tmp_path / name).read_bytes().startswith(b"\x1f\x8b") == name.endswith(".gz")
    for ours, theirs in zip(found.orders, orders, strict=True):
        for field, values in vars(ours).items():
            np.testing.assert_allclose(getattr(theirs, field), values, atol=1e-6)


@pytest.mark.parametrize(
    "content",
    [
        ARPA.encode(),
        ARPA.partition("\n")[2].replace("\n", "\r\n").encode("utf-8-sig"),
        ARPA.encode("utf-16"),
        ARPA.replace("\t", "  ").replace("\n", " \n").rstrip().encode(),
        gzip.compress(ARPA.encode(), mtime=0),
    ],
    ids=["plain", "windows", "utf-16", "spaces", "gzip"],
)
def test_scores_back_off_however_the_file_was_saved(tmp_path, content):
    (tmp_path / "lm").write_bytes(content)
    model = read_arpa(tmp_path / "lm")
    assert log10_of(model, "café") == pytest.approx(-0.1 - 0.2)
    assert log10_of(model, "café tea") == pytest.approx(-0.1 - 0.25 - 0.6 - 0.7)
    assert log10_of(model, "juice") == pytest.approx(-0.5 - 0.7 - 0.7)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ngram 2=2", "ngram 3=2", ":4: should be `ngram 2=COUNT`"),
        ("ngram 2=2", "ngram 2=3", ":12: 2 2-grams follow, but the header says 3"),
        ("-0.6\ttea", "-0,6\ttea", ":10: '-0,6' is not a number"),
        ("-0.6\ttea", "nan\ttea", ":10: 'nan' is not a finite number"),
        ("-0.6\ttea", "0.6\ttea", ":10: the log-probability 0.6 is above zero"),
        ("-0.6\ttea", "-0.6", ":10: should hold a log-probability, 1 word and"),
        ("-0.6\ttea", "-0.6\tcafé", ":10: repeats the 1-gram of line 9"),
        ("<s> café", "<s> juice", ":13: 'juice' is not among the 1-grams"),
        ("\\2-grams:", "\\3-grams:", ":12: should be \\2-grams:"),
        ("\\end\\", "", ":14: the file ends without \\end\\"),
        ("\n\\data\\", "", ": is no ARPA language model"),
        ("Made for", "mmap lm http", ": is KenLM's binary form"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, old, new, message):
    (path := tmp_path / "bad.arpa").write_text(ARPA.replace(old, new), encoding="utf-8")
    with pytest.raises(SayhearError) as caught:
        read_arpa(path)
    assert str(caught.value).startswith(f"{path}{message}")
