"""Working word by word gives what whole transcripts give."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from sayhear.tasks.ctc.prepare import WordFrames, frames_needed
from sayhear.text.normalize import Normalizer, TargetEncoder, TextConfig
from sayhear.text.tokenizers import TokenizerConfig, build_tokenizer

configs = st.builds(
    TextConfig,
    case=st.sampled_from(["auto", "keep"]),
    punctuation=st.sampled_from(["auto", "keep"]),
    spaces=st.sampled_from(["collapse", "collapse", "keep"]),
    spell_out=st.sampled_from([None, None, "en"]),
    replace=st.sampled_from([{}, {"a": "b b"}, {"a b": "c"}]),
    start_token=st.sampled_from([False, 1]),
    unknown=st.sampled_from(["skip", "delete"]),
)
texts = st.text("aabA  c'z-1,", max_size=14)


@given(configs, st.lists(texts, max_size=4))
def test_word_counts(config, texts):
    normalize = Normalizer(config)
    assert normalize.word_counts(texts) == Counter(" ".join(map(normalize, texts)).split())


@settings(max_examples=300)
@given(configs, st.sampled_from(["characters", "bpe", "wordpiece"]), texts)
def test_what_surely_fits_does_fit(config, kind, text):
    targets = TargetEncoder(config, build_tokenizer(TokenizerConfig(kind=kind), ["aab aab ab c'a ba"])[0])
    target, words = targets(text), WordFrames(targets)
    too_few = 1000 if target.unknown or not target.ids else frames_needed(target.ids) - 1
    assert not words.surely_fit(text, too_few)
    assert words.surely_fit("ab aab", 30) == targets.normalize.by_word
