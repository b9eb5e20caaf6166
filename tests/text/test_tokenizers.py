import io
import itertools
import random
import tarfile

import numpy as np
import pytest
import sentencepiece
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from sayhear.base.errors import SayhearError
from sayhear.text.tokenizers import (
    CharacterTokenizer,
    SentencePieceTokenizer,
    TokenizerConfig,
    WordPieceTokenizer,
    build_tokenizer,
    tokenizer_from_files,
)

WORDS = ["one", "two", "three", "seven", "seventy", "don't", "příliš", "می\u200cروم", "ﬁn", "aaaa"]
TEXTS = [" ".join(random.Random(n).choices(WORDS, k=5)) for n in range(200)] + ["q"]
KINDS = ["characters", "bpe", "unigram", "wordpiece"]


@pytest.fixture(scope="module", params=KINDS)
def tokenizer(request):
    return build_tokenizer(TokenizerConfig(kind=request.param, size=80), TEXTS)[0]


def test_learned_vocabularies_spell_their_text_exactly(tokenizer):
    for text in TEXTS:
        assert not tokenizer.unknown(text)
        assert tokenizer.decode(tokenizer.encode(text)) == text
    assert tokenizer.unknown("one z7o") == {"z", "7"}
    assert tokenizer.without_unknown("one tzwo") == "one two"


@given(data=st.data())
def test_words_are_those_of_the_text(tokenizer, data):
    ids = data.draw(st.lists(st.integers(0, len(tokenizer.symbols) - 1), max_size=30))
    words = tokenizer.words(ids)
    assert [word for word, _, _ in words] == tokenizer.decode(ids).split()
    for word, first, last in words:
        assert tokenizer.decode(ids[first : last + 1]).strip() == word


def test_files_restore_it_from_memory_a_folder_or_a_path(tokenizer, tmp_path):
    ((name, content),) = tokenizer.files().items()
    (tmp_path / name).write_bytes(content)
    (tmp_path / "renamed").write_bytes(content)
    copies = [build_tokenizer(TokenizerConfig(path=str(p)), [])[0] for p in (tmp_path, tmp_path / "renamed")]
    for copy in [*copies, tokenizer_from_files(tokenizer.kind, tokenizer.files())]:
        assert (copy.symbols, copy.encode(TEXTS[0])) == (tokenizer.symbols, tokenizer.encode(TEXTS[0]))


@pytest.mark.parametrize("kind", KINDS)
def test_learning_is_quiet_and_blind_to_order(kind, capfd):
    config = TokenizerConfig(kind=kind, size=70)
    assert build_tokenizer(config, TEXTS)[0].files() == build_tokenizer(config, TEXTS[::-1])[0].files()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", KINDS[1:])
@pytest.mark.parametrize("texts", [TEXTS, ["a"], ["你好世界" * 3000, "x\ud800y"]], ids=range(3))
def test_an_impossible_size_is_adjusted_with_a_warning(kind, texts):
    for size, phrase in [(2, "cannot hold the alphabet"), (5000, "give only")]:
        tokenizer, (warning,) = build_tokenizer(TokenizerConfig(kind=kind, size=size), texts)
        assert phrase in warning
        assert not tokenizer.unknown(texts[0])


@pytest.mark.parametrize("kind", ["bpe", "wordpiece"])
def test_min_count_makes_the_vocabulary_follow_the_data(kind):
    config = TokenizerConfig(kind=kind, size=500, min_count=10)
    tokenizer, warnings = build_tokenizer(config, ["often"] * 10 + ["scary"] * 9)
    assert not warnings
    assert len(tokenizer.encode("often")) == 1
    assert len(tokenizer.encode("scary")) >= 5


def test_sentencepiece_output_is_the_library_s():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(text.replace("'", "") for text in TEXTS),
        model_writer=model,
        vocab_size=310,
        hard_vocab_limit=False,
        byte_fallback=True,
        user_defined_symbols=["<noise>"],
        minloglevel=2,
    )
    ours = SentencePieceTokenizer(model.getvalue())
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    assert (ours.bos_id, ours.eos_id, ours.unknown("€")) == (1, 2, set())
    assert "<noise>" in ours.alphabet
    space = ours.symbols.index("▁")
    for start in [[], [1], [0], [space], [space, space], [1, space, 0]]:
        ids = start + ours.encode("one € <noise> two")
        assert ours.decode(ids) == theirs.decode(ids)


def test_wordpiece_takes_the_longest_piece_and_fails_by_whole_words():
    tokenizer = WordPieceTokenizer(["[UNK]", "[CLS]", "un", "u", "##n", "##do", "##d", ",", "do"])
    assert tokenizer.encode("undo, undox do") == [2, 5, 7, 0, 8]
    assert tokenizer.decode([1, 2, 5, 7, 8]) == "undo, do"


def test_characters_keep_spaces_but_the_one_before_a_mark():
    tokenizer = CharacterTokenizer([" ", "a", "'", "<noise>"])
    assert tokenizer.decode([0, 1, 0, 0, 1, 0, 2, 0]) == " a  a' "
    assert tokenizer.encode("a <noise>") == [1, 0, 3]
    with pytest.raises(SayhearError, match="'<' is not in the vocabulary"):
        tokenizer.encode("a<noise>")


@pytest.mark.parametrize(
    ("name", "content"),
    [("tokenizer.model", b""), ("tokenizer.model", b"junk"), ("vocab.txt", b"a\n##b\n"), ("x", b'["a", 1]')],
)
def test_a_broken_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SayhearError, match=name):
        build_tokenizer(TokenizerConfig(path=str(tmp_path / name)), [])


def test_missing_input_is_explained(tmp_path):
    with pytest.raises(SayhearError, match=r"holds no tokenizer\.model"):
        build_tokenizer(TokenizerConfig(kind="bpe", path=str(tmp_path)), [])
    with pytest.raises(SayhearError, match="no text"):
        build_tokenizer(TokenizerConfig(), ["", " "])
    with pytest.raises(ValidationError, match="more than once"):
        TokenizerConfig(symbols=["a", "a"])


@pytest.mark.parametrize("model", ["quartznet", "jasper_dr", "citrinet", "conformer_ctc", "wav2vec_ctc_bpe"])
def test_nemo_targets_and_greedy_strings(reference, model):
    folder = reference / "nemo" / model
    with tarfile.open(folder / "model.nemo") as archive:
        files = {m.name.split("_")[-1]: archive.extractfile(m).read() for m in archive if m.isfile()}
    if "tokenizer.model" in files:
        tokenizer = tokenizer_from_files("sentencepiece", files)
    else:
        tokenizer = CharacterTokenizer(yaml.safe_load(files["config.yaml"])["decoder"]["vocabulary"])
    golden = np.load(folder / "expected.npz")
    for clip in ("clip0", "clip1"):
        assert tokenizer.encode(str(golden[f"{clip}_text"])) == golden[f"{clip}_targets"].tolist()
        best = golden[f"{clip}_log_probs"].argmax(-1)
        ids = [token for token, _ in itertools.groupby(best) if token < len(tokenizer.symbols)]
        assert tokenizer.decode(ids) == golden[f"{clip}_greedy"]


def test_auto_takes_whole_words_only_where_words_recur():
    commands = ["lights on", "lights off", "music on", "music off"] * 5
    tokenizer, warnings = build_tokenizer(TokenizerConfig(kind="auto"), commands)
    assert (len(tokenizer.encode("music off")), warnings) == (2, [])
    prose = [*commands, "something that nobody has said before"]
    assert build_tokenizer(TokenizerConfig(kind="auto"), prose)[0].kind == "characters"


def test_a_symbol_typed_with_a_separate_accent_is_one_letter():
    tokenizer, _ = build_tokenizer(TokenizerConfig(symbols=("a", "z\u030c")), [])
    assert tokenizer.encode("\u017ea") == [1, 0]
