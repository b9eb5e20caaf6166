import string

import pytest

from sayhear.text.metrics import count_errors
from sayhear.text.normalize import Normalizer, TextConfig, normalize
from sayhear.text.tags import count_tags, describe_tags, without_tags

WITH_TAGS = [
    ("[noise] go <unk> left (laughs)", "go left"),
    ("go [spk] left {breath} now ++UM++ %HESITATION", "go left now"),
    ("wait <COMMA> who <QUESTIONMARK>", "wait, who?"),
    ("[glass shatters] Run!", "Run!"),
    ("[Tür fällt ins Schloss] Wer ist da?", "Wer ist da?"),
    ("It fell (Laughter.) over (coughs loudly).", "It fell over."),
    ("(vzdychá) Už jdu.", "Už jdu."),
    ("well *sighs* fine", "well fine"),
    ("go[noise]left", "go left"),
    ("<i>un</i>likely ♪", "unlikely"),
    ("BOB: Who? DR. LEE (V.O.): Me.", "Who? Me."),
    ("- MAN 2: Stop.", "- Stop."),
    (">> BOB: STOP IT", "STOP IT"),
    ("Speaker 1: Good day", "Good day"),
    ("ИВАН: Привет [смех]", "Привет"),
    ("はい（笑）そう【拍手】です<unk>ね", "はいそうですね"),
    ("[music]", ""),
]
SPOKEN = [
    "the cat (a big one) left",
    "the cat (Tom) left (he laughs a lot)",
    "the alliance (NATO) met (twice)",
    "then he [Walker] left",
    "then [the mayor] left",
    "[T]he friend(s) came",
    "(a) The first",
    "she said: go",
    "Remember: go",
    "WARNING: hot soup",
    "HE SAID: GO",
    "we rang the BBC: no reply at 3:30",
    "2 < 3 and 5 > 4, 2 * 3 * 4",
    "他（我的朋友）来了",
]


@pytest.mark.parametrize(("text", "spoken"), WITH_TAGS)
def test_tags_are_not_learned_or_scored(text, spoken):
    assert without_tags(text) == spoken
    assert normalize(text, TextConfig()) == normalize(spoken, TextConfig())
    assert Normalizer(TextConfig()).word_counts([text]) == Normalizer(TextConfig()).word_counts([spoken])
    assert count_errors(text, spoken) == count_errors(spoken, text) == count_errors(spoken, spoken)


@pytest.mark.parametrize("text", SPOKEN)
def test_spoken_words_stay(text):
    assert without_tags(text) == text


def test_what_looks_like_a_tag_is_scored_if_it_is_heard():
    counts = count_errors("the [old] dog [noise]", "the old dog")
    assert (counts.errors, counts.words) == (0, 3)
    assert count_errors("the cat (a big one) left", "the cat left").deletions == 3
    assert count_errors("the cat", "the cat<unk>").errors == 1


def test_tags_are_learned_on_request_or_where_the_vocabulary_lists_them():
    alphabet = [" ", *string.ascii_lowercase, "[noise]", "<unk>"]
    assert normalize("a [noise] <unk> [cough] b", TextConfig(), alphabet) == "a [noise] b"
    assert normalize("a [cough]", TextConfig(tags="keep", punctuation="keep")) == "a [cough]"
    assert normalize("A, [cough]", TextConfig(case="keep", punctuation="keep")) == "A,"


def test_tags_are_counted():
    assert describe_tags(count_tags(["[noise] a <unk>", None, "b [noise]"])) == "3 tags ([noise] 2, <unk> 1)"
