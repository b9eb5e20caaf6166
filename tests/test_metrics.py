import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayhear.text.metrics import ErrorCounts, count_errors, scoring_form

sentences = st.lists(st.sampled_from(["a", "b", "cd", "é"]), max_size=8)


@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("  Hello,\tWorld! ", "hello world"),
        ("‘Don’t,’ she said — 'twice'.", "don't she said twice"),
        ("well-known rock/pop", "well known rock pop"),
        (unicodedata.normalize("NFD", "Příliš ŽLUŤOUČKÝ"), "příliš žluťoučký"),
        ("İstanbul", "istanbul"),
        ("ΟΔΟΣ;", "οδος"),
        ("col·lecció", "col·lecció"),
        ("\u200fمی\u200cروم، نه؟", "میروم نه"),
        ("नमस्ते दुनिया।", "नमस्ते दुनिया"),
        ("你好，世界。", "你好 世界"),
        ("soft\u00adhyphen 50%", "softhyphen 50%"),
        ("?!", ""),
    ],
)
def test_scoring_form(text, form):
    assert scoring_form(text) == form


def test_case_and_punctuation_count_when_asked_for():
    assert count_errors("Yes, sir.", "yes sir").errors == 0
    assert count_errors("Yes, sir.", "yes sir", case=True).errors == 1
    assert count_errors("Yes, sir.", "yes sir", punctuation=True).errors == 2


@given(st.text())
def test_scoring_form_is_stable_and_blind_to_composition(text):
    form = scoring_form(text)
    assert scoring_form(form) == form == scoring_form(unicodedata.normalize("NFD", text))


def test_kinds_of_error():
    counts = count_errors("the cat sat on the mat today", "well the cat sit on the mat")
    assert (counts.substitutions, counts.deletions, counts.insertions, counts.words) == (1, 1, 1, 7)
    assert count_errors("ab c", "ab d").cer == 0.25


@given(sentences, sentences)
def test_errors_are_the_edit_distance(said, heard):
    row = list(range(len(heard) + 1))
    for i, word in enumerate(said, 1):
        above, row = row, [i]
        for j, other in enumerate(heard, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (word != other)))
    counts = count_errors(" ".join(said), " ".join(heard))
    assert counts.errors == row[-1]
    assert counts.insertions - counts.deletions == len(heard) - len(said)


def test_empty_references_give_finite_rates():
    assert (ErrorCounts().wer, ErrorCounts().cer) == (0, 0)
    assert count_errors("", "two words").wer == 2
    assert (count_errors("", "oh") + count_errors("a b c d", "a b c d")).wer == 0.25


def test_known_score_of_wav2vec2_on_librispeech(shared):
    lines = (shared / "golden/wav2vec2-optim/base-960h-librispeech-200.txt").read_text().splitlines()
    heard = dict(line.split(" ", 1) for line in lines)
    total = ErrorCounts()
    for line in (shared / "speech/librispeech-test-clean-200/test.jsonl").read_text().splitlines():
        row = json.loads(line)
        total += count_errors(row["text"], heard[row["audio_filepath"].split("/")[-1].removesuffix(".flac")])
    assert (total.errors, total.words) == (161, 4556)


@pytest.mark.parametrize(
    ("said", "heard", "language"),
    [
        ("今天，天气很好。", "今天天气很好", ""),
        ("今天 天气 很好", "今 天天气很 好", ""),
        ("我用 iPhone 15 打电话", "我用iphone 15打电话", ""),
        ("コーヒーを、ください", "ｺｰﾋｰ を ください", ""),
        ("วันนี้ อากาศ ดี น้ำ", "วันนี้อากาศดีน้\u0e4d\u0e32", ""),
        ("ＯＫ ２０", "ok 20", ""),
        ("كَتَبَ الدَّرْسَ", "كتب الدرس", ""),
        ("בֹּקֶר טוֹב", "בקר טוב", ""),
        ("يك كتاب ۱۲ ولى", "یک کتاب 12 ولی", ""),
        ("Şi ţara", "și țara", ""),
        ("молоко\u0301", "молоко", ""),
        ("Եվ արև", "և արեւ", ""),
        ("Ilgaz KIŞ İki", "ılgaz kış iki", "tr"),
        ("Ilgaz", "ılgaz", ""),
        ("İki", "i\u0307ki", ""),
        ("bir kış", "BIR KıŞ", "tr"),
        ("I met Yıldız In Italy", "i met yıldız in italy", ""),
        ("−5 or 3,5 or 1,000.", "-5 or 3.5 or 1000", ""),
        ("pages 10-12, B-52 - 5", "pages 10 12 b 52 5", ""),
    ],
)
def test_what_is_no_error(said, heard, language):
    counts = count_errors(said, heard, language=language)
    assert (counts.errors, counts.char_errors) == (0, 0)


@pytest.mark.parametrize(
    ("said", "heard", "language"),
    [
        ("it is -5", "it is 5", ""),
        ("气温-5度", "气温5度", ""),
        ("3.5", "35", ""),
        ("3.5", "3 5", ""),
        ("0,125", "125", ""),
        (".5", "5", ""),
        ("x²", "x2", ""),
        ("काम", "कम", ""),
        ("ป่า", "ปา", ""),
        ("má", "ma", ""),
        ("ọkọ́", "ọkọ̀", ""),
        ("がき", "かき", ""),
        ("мой", "мои", ""),
        ("على", "علي", ""),
        ("سأل", "سال", ""),
        ("سړي", "سړی", "ps"),
        ("פּאָר", "פֿאַר", "yi"),
        ("KIR", "kir", "tr"),
        ("kır", "kir", ""),
        ("a b", "ab", ""),
    ],
)
def test_what_is_an_error(said, heard, language):
    counts = count_errors(said, heard, language=language)
    assert counts.errors and counts.char_errors


def test_each_unspaced_character_is_a_word():
    counts = count_errors("今天，天气 very good", "今天天汽very good")
    assert (counts.errors, counts.words, counts.char_errors, counts.chars) == (1, 6, 1, 13)
    assert count_errors("你好， 世界", "你好 ，世界", punctuation=True).errors == 0


def test_optional_marks_count_when_asked_for():
    assert count_errors("كَتَبَ", "كتب", marks=True).errors == 1
