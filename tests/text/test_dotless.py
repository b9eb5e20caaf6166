import pytest

from sayhear.text.frontend import ReadingConfig, TextFrontend
from sayhear.text.normalize import Normalizer, TextConfig
from sayhear.text.spelling import looks_turkic


@pytest.mark.parametrize(
    ("text", "language", "turkic_corpus", "target"),
    [
        ("Ilgaz İLE KIŞ", "tr", False, "ılgaz ile kış"),
        ("Ilgaz", "az-AZ", False, "ılgaz"),
        ("Ilgaz", "", True, "ılgaz"),
        ("Ilgaz dağı", "", False, "ılgaz dağı"),
        ("Isıtma", "", False, "ısıtma"),
        ("It rains", "en", True, "it rains"),
        ("I think It is", "", True, "i think it is"),
        ("Italy greets Yıldız", "", False, "italy greets yıldız"),
        ("In Iaşi", "", False, "in iaşi"),
    ],
)
def test_targets(text, language, turkic_corpus, target):
    normalize = Normalizer(TextConfig(), turkic_corpus=turkic_corpus)
    assert normalize(text, language) == target
    assert sorted(normalize.word_counts([text], [language]).elements()) == sorted(target.split())


def test_a_few_names_do_not_make_a_corpus_turkish():
    assert looks_turkic(["kapı açık", "Ilgaz", "İki kedi"])
    assert not looks_turkic(["It is Yıldız", *["It rains"] * 9])


def test_turkish_capitals():
    assert Normalizer(TextConfig(), "BIİKRŞ ", turkic_corpus=True)("bir kış") == "BİR KIŞ"


def test_a_voice_that_reads_letters():
    assert TextFrontend(ReadingConfig(units="characters", language="tr")).symbols("Ilgaz İki") == "ılgaz iki"
    assert TextFrontend(ReadingConfig(units="characters", language="en-us")).symbols("I am") == "i am"
