import pytest
from corpus.building import faults, warned, write

from sayhear.base.errors import SayhearError
from sayhear.data.readers import read_corpus

TEXTS = [
    ("cp1252", ["déjà vu", "ça"]),
    ("cp1252", ["você não está", "três irmãos"]),
    ("cp1252", ["één ruïne", "ideeën"]),
    ("cp1252", ["blåbær", "rødgrød"]),
    ("cp1250", ["příliš těžké", "večer půjdu domů"]),
    ("cp1251", ["привет", "это хорошо"]),
    ("cp1254", ["teşekkür ederim", "ışığı aç"]),
    ("cp1256", ["سلام", "حال شما"]),
    ("gb18030", ["你好世界", "今天天气很好"]),
]


@pytest.mark.parametrize(("encoding", "texts"), TEXTS)
def test_code_pages_are_detected_in_listings_and_transcripts(folder, encoding, texts):
    corpus = read_corpus(write(folder / "a.csv", f"u1|{texts[0]}\nu2|{texts[1]}\n", encoding))
    assert (corpus.texts, corpus.origins[0].encoding) == (texts, encoding)
    assert warned(corpus, encoding)
    for number, text in enumerate(texts, 1):
        write(folder / f"wavs/u{number}.txt", text, encoding)
    assert read_corpus(folder / "wavs").texts == texts


def test_the_user_overrules_the_guess(folder):
    path = write(folder / "a.csv", "u1|příliš\n", "cp852")
    corpus = read_corpus(path, encoding="cp852")
    assert (corpus.texts, corpus.warnings) == (["příliš"], [])
    with pytest.raises(SayhearError, match="'czech' is unknown"):
        read_corpus(path, encoding="czech")


def test_a_stray_byte_costs_only_its_line(folder):
    (folder / "a.csv").write_bytes("u1|žluť\n".encode() + b"u2|caf\xe9\n")
    corpus = read_corpus(folder / "a.csv")
    assert (corpus.texts, faults(corpus)) == (["žluť"], [(2, "bad-line")])
