import json
import string
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayhear.base.errors import SayhearError
from sayhear.text.metrics import scoring_form
from sayhear.text.normalize import TargetEncoder, TextConfig, normalize
from sayhear.text.tokenizers import CharacterTokenizer

LOWER = [" ", *string.ascii_lowercase, "'"]
UPPER = [symbol.upper() for symbol in LOWER]
RICH = [*LOWER, *string.ascii_uppercase, ",", "."]
DEFAULT = TextConfig()


@pytest.mark.parametrize(
    ("text", "config", "alphabet", "expected"),
    [
        ("Hello,  World!", DEFAULT, None, "hello world"),
        ("Hello,  World!", DEFAULT, LOWER, "hello world"),
        ("Hello, Straße!", DEFAULT, UPPER, "HELLO STRASSE"),
        ("Hello, World!", DEFAULT, RICH, "Hello, World"),
        ("Hello, World!", TextConfig(case="lower", punctuation="remove"), RICH, "hello world"),
        ("Hello,\u200e World!", TextConfig(case="keep", punctuation="keep"), None, "Hello, World!"),
        ("Élan", DEFAULT, [*RICH, "é"], "élan"),
        ("‘It’s so’", DEFAULT, LOWER, "it's so"),
        ("it's", DEFAULT, LOWER[:-1], "its"),
        ("می\u200cروم\u200c.", DEFAULT, None, "می\u200cروم"),
        ("می\u200cروم", DEFAULT, "میرو ", "میروم"),
        ("café", DEFAULT, [*LOWER, "\u0301"], "cafe\u0301"),
        ("Oh [NOISE] no.", DEFAULT, [*LOWER, "[NOISE]"], "oh [NOISE] no"),
        ("2 [NOISE] 3", TextConfig(spell_out="en"), [*LOWER, "[NOISE]"], "two [NOISE] three"),
        ("Room 5%", DEFAULT, LOWER, "room 5%"),
        ("ещё", TextConfig(replace={"ё": "е"}), None, "еще"),
    ],
)
def test_normalize(text, config, alphabet, expected):
    assert normalize(text, config, alphabet) == expected


@given(st.text() | st.text("aÉß'’ -.\u200c\u0301İ"))
def test_a_model_that_learns_its_targets_scores_no_error(text):
    target = normalize(text, DEFAULT)
    assert scoring_form(target) == scoring_form(text)
    assert normalize(target, DEFAULT) == target == normalize(unicodedata.normalize("NFD", text), DEFAULT)


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("Prof. Müller & Co. owe $12.05", "professor muller and company owe twelve dollars and five cents"),
        ("the 12th, 40th and 101st", "the twelfth fortieth and one hundred and first"),
        ("at 7:05pm", "at seven five pm"),
        ("0 or 1,000,017", "zero or one million and seventeen"),
        ("12 500 or -0.5", "twelve thousand five hundred or minus zero point five"),
        ("A4 Æsir’s 8%", "a four aesir's eight percent"),
        ("9" * 5000, " ".join(["nine"] * 5000)),
    ],
    ids=range(7),
)
def test_english_is_spelt_out(written, spoken):
    assert normalize(written, TextConfig(spell_out="en"), LOWER) == spoken


@pytest.mark.parametrize(
    ("mode", "config"),
    [
        ("normalize_false", TextConfig(case="keep", punctuation="keep", spaces="keep", unknown="delete")),
        ("normalize_true", TextConfig(spell_out="en", tags="keep")),
        (
            "base_parser_normalize_true",
            TextConfig(case="lower", punctuation="keep", spaces="strip", tags="keep", unknown="delete"),
        ),
    ],
)
def test_nemo_parsers(reference, mode, config):
    golden = json.loads((reference / "nemo/parser_en.json").read_text())
    encode = TargetEncoder(config, CharacterTokenizer(golden["labels"]))
    for case in golden["cases"]:
        assert encode(case["text"]).ids == case[mode], case["text"]


@pytest.mark.parametrize(
    ("unknown", "ids"), [("skip", None), ("delete", [1, 0, 2]), ("token", [1, 0, 3, 0, 2]), (1, [1, 0, 1, 0, 2])]
)
def test_unknown_symbols_are_always_reported(unknown, ids):
    target = TargetEncoder(TextConfig(unknown=unknown), CharacterTokenizer([" ", "a", "b", "<unk>"]))("A 7 b")
    assert (target.ids, target.unknown) == (ids, {"7"})


def test_start_and_end_tokens():
    with_own, without = CharacterTokenizer(["<s>", "</s>", "a"]), CharacterTokenizer("ab")
    both = TextConfig(start_token=True, end_token=True)
    assert TargetEncoder(both, with_own)("a").ids == [0, 2, 1]
    assert TargetEncoder(both, without)("a").ids == [0]
    by_id = TextConfig.model_validate(TextConfig(start_token=0, end_token=1).model_dump(mode="json"))
    assert TargetEncoder(by_id, without)("b").ids == [0, 1, 1]


@pytest.mark.parametrize("config", [TextConfig(unknown=2), TextConfig(end_token=2), TextConfig(unknown="token")])
def test_ids_outside_the_vocabulary_are_refused(config):
    with pytest.raises(SayhearError, match=r"text\.(unknown|end_token): .*give"):
        TargetEncoder(config, CharacterTokenizer("ab"))
