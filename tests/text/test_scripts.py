import random
import unicodedata

import pytest

from sayhear.text.spelling import is_unspaced, join_words, split_words, word_spans


@pytest.mark.parametrize("character", "中𠮷あアーｱ々。，กิລកမཀ")
def test_unspaced_characters(character):
    assert is_unspaced(character)


@pytest.mark.parametrize("character", "aé한कяا1, ·ʼ\u0303Ａ")
def test_spaced_characters(character):
    assert not is_unspaced(character)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("hello,  wide world", "hello,|wide|world"),
        ("한국어 문장 (été)", "한국어|문장|(été)"),
        ("我用iPhone 15打电话", "我|用|iPhone|15|打|电|话"),
        ("他说：「你好。」OK「吗」", "他|说：|「你|好。」|OK|「吗」"),
        ("น้ำที่นี่", "น้ำ|ที่|นี่"),
        ("ที ่นี่", "ที่|นี่"),
        ("ខ្មែរ\u200bក", "ខ្មែ|រ|ក"),
        ("ကား", "ကား"),
        ("བོད་སྐད།", "བོ|ད་|སྐ|ད།"),
    ],
)
def test_split_words(text, words):
    assert split_words(text) == words.split("|")


@pytest.mark.parametrize("text", ["hello, world", "今天，天气「很」好。", "我用 iPhone 打电话", "ที่นี่", "한국어 문장"])
def test_joining_undoes_splitting(text):
    assert join_words(split_words(text)) == text


def test_splitting_loses_nothing_and_no_word_begins_with_a_mark():
    rng = random.Random(0)
    for _ in range(2000):
        text = "a" + "".join(rng.choices("ab1 中あーกิ่ำក្ကား，。「」(),“\u0301\u200d", k=10))
        words = split_words(text)
        assert "".join(words) == text.replace(" ", "")
        assert words == [text[start:end].replace(" ", "") for start, end in word_spans(text)]
        assert not any(unicodedata.category(word[0]).startswith("M") for word in words)
