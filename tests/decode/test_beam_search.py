"""The search against brute force, and what a language model and boosted phrases make of it."""

import itertools
import math

import numpy as np
import pytest

from sayhear import SayhearError
from sayhear.decode.ctc import STRETCH_LETTERS, beam_search, greedy_tokens
from sayhear.decode.ngrams import estimate, read_arpa, write_arpa
from sayhear.decode.search import Search, SearchConfig, TextScorer
from sayhear.decode.words import Speller
from sayhear.text.spelling import join_words
from sayhear.text.tokenizers import CharacterTokenizer, WordPieceTokenizer

LETTERS = CharacterTokenizer(" abct,'")
PIECES = WordPieceTokenizer(["[UNK]", "a", "ab", "##b"])
EVERYTHING = {"beam": 10_000, "beam_threshold": 1e6}


@pytest.fixture
def lm(tmp_path):
    def write(*sentences, order=3):
        model = estimate([sentence.split(" ") for sentence in sentences], order)
        write_arpa(tmp_path / "words.arpa", model.words, model.orders)
        return tmp_path / "words.arpa"

    return write


def random_frames(seed, frames, classes, sharpness=1.5):
    logits = np.random.default_rng(seed).normal(size=(frames, classes)) * sharpness
    return (logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).astype(np.float32)


def every_sequence(log_probs):
    blank, found = log_probs.shape[1] - 1, {}
    for path in itertools.product(range(blank + 1), repeat=len(log_probs)):
        ids = tuple(token for token, _ in itertools.groupby(path) if token != blank)
        found[ids] = np.logaddexp(found.get(ids, -np.inf), log_probs[range(len(path)), path].sum(dtype=float))
    return found


def heard(tokenizer, *frames, lm=None, **settings):
    """Each frame is a symbol, or several of which the first is a little likelier. A blank follows each."""
    rows = np.full((2 * len(frames), len(tokenizer.symbols) + 1), -30, np.float32)
    rows[1::2, -1] = 0
    for row, symbols in zip(rows[::2], frames, strict=True):
        for rank, symbol in enumerate(symbols):
            row[tokenizer.symbols.index(symbol)] = -0.5 - 0.2 * rank
    [best] = Search(tokenizer, SearchConfig(**settings), lm)([rows], len(tokenizer.symbols))
    return tokenizer.decode(best.tokens.ids)


@pytest.mark.parametrize("seed", range(5))
def test_every_sequence_gets_the_sum_of_its_alignments(seed):
    log_probs, config = random_frames(seed, 5, 4), SearchConfig()
    scorer = TextScorer(config, Speller(CharacterTokenizer(" ab")))
    found = {tuple(each.tokens.ids): each.score for each in beam_search([log_probs], 3, scorer, 10_000, 1e6)}
    assert found == pytest.approx(every_sequence(log_probs))


@pytest.mark.parametrize("tokenizer", [CharacterTokenizer(" ab"), PIECES])
@pytest.mark.parametrize("seed", range(4))
def test_the_n_best_are_those_of_brute_force(lm, tokenizer, seed):
    path, blank = lm("a ab", "ab ab a", "abb a"), len(tokenizer.symbols)
    model, log_probs, best = read_arpa(path), random_frames(seed, 5, blank + 1), {}
    log_probs[:, tokenizer.unk_id or 0] -= 1e4 * (tokenizer.unk_id is not None)
    for ids, score in every_sequence(log_probs).items():
        words, context = tokenizer.decode(ids).split(), model.start
        for word in words:
            known = word in model.words
            log_prob, context = model.score(context, model.words.index(word) if known else model.unknown)
            score += 0.7 * log_prob + 0.3 - (0 if known else 2 + 0.7 * len(word))
        score += 0.7 * model.score(context, model.end)[0] + 2 * 1.5 * list(itertools.pairwise(words)).count(("a", "a"))
        best[tuple(words)] = max(score, best.get(tuple(words), -math.inf))
    weights = {"lm_weight": 0.7, "word_bonus": 0.3, "unknown_penalty": 2, "boost": ["A a"], "boost_weight": 1.5}
    found = Search(tokenizer, SearchConfig(n_best=8, **weights, **EVERYTHING), path)([log_probs], blank)
    ranked = sorted(best, key=best.get, reverse=True)[:8]
    assert [tuple(tokenizer.decode(each.tokens.ids).split()) for each in found] == ranked
    assert [each.score for each in found] == pytest.approx([best[words] for words in ranked])


def test_clear_frames_give_the_greedy_tokens_whole_or_in_parts():
    path = np.repeat(*np.random.default_rng(0).integers(1, (8, 4), (700, 2)).T)
    log_probs = random_frames(0, len(path), 8, 0.1) - 8
    log_probs[range(len(path)), path] += 10 - 0.5
    search, greedy = Search(LETTERS, SearchConfig()), greedy_tokens(log_probs, 7)
    for parts in ([log_probs], np.array_split(log_probs, 37)):
        tokens = search(parts, 7)[0].tokens
        assert (tokens.ids, tokens.starts, tokens.ends) == (greedy.ids, greedy.starts, greedy.ends)
        assert tokens.probabilities == pytest.approx(greedy.probabilities)


@pytest.mark.parametrize("seed", range(3))
def test_asking_for_more_texts_does_not_worsen_the_first_of_a_long_recording(lm, seed):
    path, log_probs = lm("a cat", "a cab", "cat tab b", "b a c"), random_frames(seed, 500, 8, 2.5)
    log_probs[:, LETTERS.symbols.index(",")] = -30
    [[alone], [first, *others]] = (
        Search(LETTERS, SearchConfig(beam=8, n_best=count), path)([log_probs], 7) for count in (1, 4)
    )
    assert first.score > alone.score - 1 and len(others) == 3


def test_text_without_spaces_leaves_no_ever_longer_word_to_score(lm):
    scorer = Search(LETTERS, SearchConfig(), lm("a cat"))._scorer
    state, longest = scorer.start, 0
    for token in LETTERS.encode("ab" * 150):
        _, state = scorer.step(state, token)
        longest = max(longest, len(state[2]))
    assert longest == 100


def test_punctuation_ends_a_word_so_that_no_cost_piles_up(lm):
    scorer = Search(LETTERS, SearchConfig(), lm("a cat", "cab"))._scorer
    state, costs = scorer.start, []
    for token in LETTERS.encode("ca," * 50 + " "):
        added, state = scorer.step(state, token)
        costs.append(-added)
    assert max(costs) < 10


def unsure_frames(tokenizer, ids, seed):
    """As a weak recogniser hears `ids`: each leads the blank, and sometimes another token, by little."""
    random, blank = np.random.default_rng(seed), len(tokenizer.symbols)
    logits = random.normal(-4, 1, (2 * len(ids), blank + 1))
    logits[1::2, blank], logits[::2, blank] = 4, random.uniform(-2, 1.5, len(ids))
    logits[range(0, len(logits), 2), ids] = 2
    return (logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).astype(np.float32)


SCRIPTS = {
    "capitals and punctuation": (CharacterTokenizer(" abctABCT,.-?"), ["a", "Cat,", "cab.", "tab", "Ba-ta?", "act"]),
    "pieces": (WordPieceTokenizer(["[UNK]", "ca", "Ta", "##t", "##b", ",", "."]), ["cat", "cab,", "Tab.", "Tat"]),
    "unspaced": (CharacterTokenizer(" 你好号吗我，。"), ["你好", "吗，", "我", "号。"]),
}


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("seed", range(6))
def test_a_search_never_loses_a_stretch_that_greedy_decoding_hears(lm, script, seed):
    (tokenizer, words), random = SCRIPTS[script], np.random.default_rng(seed)
    blank, known = len(tokenizer.symbols), [word.strip(",.?，。").lower() for word in words[: 1 + seed]]
    log_probs = unsure_frames(tokenizer, tokenizer.encode(join_words(random.choice(words, 80))), seed)
    config = SearchConfig(beam=4, n_best=2, lm_weight=(0.5, 1, 5)[seed % 3], word_bonus=(1.5, -5)[seed // 3])
    search = Search(tokenizer, config, lm(*(" ".join(random.choice(known, 5)) for _ in range(20))))

    def letter_frames(tokens):
        assert tokens.starts == sorted(tokens.starts)
        return [
            start
            for token, start in zip(tokens.ids, tokens.starts, strict=True)
            if tokenizer.symbols[token][-1].isalpha()
        ]

    greedy, whole = letter_frames(greedy_tokens(log_probs, blank)), search([log_probs], blank)
    assert search(np.array_split(log_probs, 9), blank) == whole
    for hypothesis in whole:
        for start, end in itertools.pairwise([-1, *letter_frames(hypothesis.tokens), len(log_probs)]):
            assert sum(start < frame < end for frame in greedy) <= STRETCH_LETTERS


def test_a_few_doubtful_letters_may_still_be_removed(lm):
    log_probs = unsure_frames(LETTERS, LETTERS.encode("btb"), 0)
    assert Search(LETTERS, SearchConfig(lm_weight=5), lm("a cat"))([log_probs], 7)[0].tokens.ids != LETTERS.encode(
        "btb"
    )


def test_no_frames_give_no_tokens():
    assert Search(LETTERS, SearchConfig())([np.zeros((0, 8), np.float32)], 7)[0].tokens.ids == []


@pytest.mark.parametrize("words", ["a cat", "A CAT", "A Cat"])
def test_the_language_model_takes_the_recognisers_case(lm, words):
    assert heard(LETTERS, *"a c", "a", "bt") == "a cab"
    assert heard(LETTERS, *"a c", "a", "bt", lm=lm(words)) == "a cat"
    assert heard(CharacterTokenizer(" ABCT"), *"A C", "A", "BT", lm=lm(words)) == "A CAT"


def test_context_chooses_between_known_words_across_punctuation(lm):
    path = lm("a cat", "b cab")
    assert heard(LETTERS, *"a, ca", "bt", lm=path) == "a, cat"
    assert heard(LETTERS, *"b, ca", "tb", lm=path) == "b, cab"


def test_a_clearly_spoken_unknown_word_is_kept(lm):
    assert heard(LETTERS, *"a tab", lm=lm("a cat")) == "a tab"


def test_word_pieces_join_at_an_apostrophe(lm):
    pieces = WordPieceTokenizer(["[UNK]", "don", "'", "t", "s"])
    assert heard(pieces, ["don"], "'", "st", lm=lm("don't")) == "don't"


def test_without_spaces_each_character_is_a_word(lm):
    han = CharacterTokenizer("你好号")
    assert heard(han, "你", "号好", lm=lm("你 好")) == heard(han, "你", "号好", boost=["你好"]) == "你好"
    assert heard(CharacterTokenizer("かがき"), "かが", "き", boost=["か\u3099き"]) == "がき"


@pytest.mark.parametrize("space", ["", " "])
@pytest.mark.parametrize("sentence", ["你 好 吗", "你好 吗", "你好吗"])
def test_a_model_of_characters_or_of_words_helps_whether_or_not_the_recogniser_has_a_space(lm, space, sentence):
    han = CharacterTokenizer(f"{space}你好号吗。")
    assert heard(han, "你", "号好", "吗", "。", lm=lm(sentence)) == "你好吗。"
    assert heard(han, "吗", "你", "号好", "吗", boost=["你好"]) == "吗你好吗"


@pytest.mark.parametrize("sentence", ["ที่ นี่", "ที่นี่", "ท ี ่ น ี ่"])
def test_thai_marks_are_scored_with_their_letter_or_alone(lm, sentence):
    assert heard(CharacterTokenizer(" ทนี่้"), *"ที่นี", "้่", lm=lm(sentence)) == "ที่นี่"


def test_phonemes_are_each_a_word(lm):
    phonemes = CharacterTokenizer(["k", "aɪ", "t", "p"])
    assert heard(phonemes, "k", ["aɪ"], "pt", lm=lm("k aɪ t")) == "kaɪt"
    with pytest.raises(SayhearError, match=r"none of its words.*a space after each token"):
        heard(phonemes, "k", lm=lm("kaɪt"))


def test_a_turkish_recogniser_keeps_its_two_letters_i_apart(lm):
    turkish = CharacterTokenizer(" iıİIlkşŞ")
    assert heard(turkish, "İI", *"lık", lm=lm("ılık ilk")) == "Ilık"
    assert heard(turkish, "Iİ", *"lk", lm=lm("ılık ilk")) == "İlk"
    assert heard(turkish, "iı", *"şık", boost=["IŞIK"]) == "ışık"
    assert heard(turkish, *"I", "kl", *"l", lm=lm("ill")) == "Ill"


def test_nemos_models_of_pieces_score_tokens(lm):
    pieces = WordPieceTokenizer(["[UNK]", *(f"w{n}" for n in range(1, 70))])
    assert heard(pieces, ["w1"], ["w2", "w60"], lm=lm(f"{chr(101)} {chr(160)}")) == "w1 w60"


def test_only_a_whole_phrase_is_boosted(lm):
    frames = (*"a ca", "bt")
    assert heard(LETTERS, *frames, boost=["A, Cat!"]) == "a cat"
    assert heard(LETTERS, *frames, boost=["a cat tab", "b cat", "at", "catt"]) == "a cab"
    assert heard(LETTERS, *frames, boost=["cab"], boost_weight=-1) == "a cat"
    assert heard(LETTERS, *frames, boost=["cat"], lm=lm("a cab")) == "a cat"


def test_a_phrase_file_is_read_as_saved_and_its_faults_are_named(tmp_path):
    (path := tmp_path / "names.txt").write_bytes(b"\xef\xbb\xbfcat\r\n\r\ntab\r\n")
    assert heard(LETTERS, *"ca", "bt", boost_file=str(path)) == "cat"
    path.write_text("cat\ncat 9\n")
    with pytest.raises(SayhearError, match=r"names.txt:2: the model cannot write the '9'"):
        heard(LETTERS, "a", boost_file=str(path))
