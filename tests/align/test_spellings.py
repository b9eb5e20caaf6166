"""Written words meet a model's symbols, whatever case, marks and pieces either has."""

import string
from types import SimpleNamespace

import numpy as np
import pytest

from sayhear.inference.align.hearing import Ear
from sayhear.text.tokenizers.characters import CharacterTokenizer
from sayhear.text.tokenizers.wordpiece import WordPieceTokenizer
from sayhear.workflows.mismatches import score_of

CAPITALS = CharacterTokenizer(["<s>", "<unk>", " ", "'", *string.ascii_uppercase])
CASED = CharacterTokenizer([*string.ascii_letters, *string.digits, *" .,?"])
PIECES = WordPieceTokenizer(
    ["[UNK]", ".", "The", "the", "London", "##ry", *"abflmnorsty", *(f"##{c}" for c in "deinorst")]
)
OTHERS = CharacterTokenizer([*"еж یکبمرت"])


def score(tokenizer, said, written, sureness=20.0):
    """The blank is the model's first class."""
    model = SimpleNamespace(frame_seconds=0.04)
    ear = Ear(SimpleNamespace(_tokenizer=tokenizer, symbols=("", *tokenizer.symbols), _model=model))
    classes = [own for token in tokenizer.encode(said) for own in (token + 1, 0)]
    logits = sureness * np.eye(len(tokenizer.symbols) + 1, dtype=np.float32)[classes]
    return score_of(ear, ear.heard([logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)]), written)


@pytest.mark.parametrize(
    ("tokenizer", "said", "written"),
    [
        (CAPITALS, "IN FOURTEEN FIFTY FIVE MISTER SOREN DIDN'T", "In 1455, Mr. Søren didn’t…"),
        (CAPITALS, "FIVE DOLLARS AND TEN PERCENT ON THE THIRD", "$5 & 10% on the 3rd"),
        (CAPITALS, "ER KAM UM NEUNZEHN UHR NACH HAUSE", "Er kam um 19 Uhr nach Hause."),
        (CASED, "Is it 42, Ada?", "IS IT 42 ADA"),
        (PIECES, "The ferry to London.", "THE FERRY TO LONDON"),
        (OTHERS, "еж یک", "Ёж يَكْ"),
    ],
)
def test_a_text_matches_what_is_said_for_it(tokenizer, said, written):
    assert score(tokenizer, said, written) == 1


def test_a_number_stands_for_only_so_much_speech():
    assert score(CAPITALS, "WE SAW SEVEN OF THEM AND THEN WE ALL WENT BACK TO THE SHIPS", "We saw 8 ships") < 0.5


def test_a_model_that_is_sure_of_nothing_confirms_nothing():
    assert score(CASED, "good morning", "good morning", sureness=0.1) < 0.6
