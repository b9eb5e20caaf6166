import pytest
import torch
from tones import TINY, corpus_saying, write_corpus

import sayhear
from sayhear.commands.recipes import Options, load_recipe
from sayhear.tasks.ctc.folder import open_model
from sayhear.tasks.ctc.initial_model import initial_model


def start(init, texts, overrides=(), recipe="finetune"):
    return initial_model(load_recipe(recipe, Options(init=init), overrides), corpus_saying(texts))


def test_the_same_alphabet_starts_from_exactly_the_old_model(trained):
    model, tokenizer, notes = start(trained.model, ["Cab, dab!"])
    old, old_tokenizer = open_model(trained.model)
    assert (list(tokenizer.symbols), notes) == (list(old_tokenizer.symbols), [])
    torch.testing.assert_close(model.state_dict(), old.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("overrides", "symbols"), [([], " abcdž"), (["tokenizer={kind: characters, symbols: [ž, d, ' ', a]}"], "žd a")]
)
def test_a_new_alphabet_keeps_rows_by_symbol_and_says_what_is_new(trained, overrides, symbols):
    model, tokenizer, notes = start(trained.run, ["ža d"], overrides)
    old, old_tokenizer = open_model(trained.model)
    assert "".join(tokenizer.symbols) == symbols
    assert "1 are new: 'ž'" in notes[-1]
    for row, symbol in [*enumerate(symbols), (-1, None)]:
        if symbol != "ž":
            source = old_tokenizer.symbols.index(symbol) if symbol else -1
            assert torch.equal(model.head.weight[row], old.head.weight[source])
            assert model.head.bias[row] == old.head.bias[source]


def test_fine_tuning_learns_the_new_letter(trained, tmp_path):
    data, test = (write_corpus(tmp_path / str(seed), letters="abcdž", seed=seed) for seed in (1, 2))
    overrides = ["data.batch_seconds=8", "optimizer.lr=0.005", "spec_augment.freq_masks=0"]
    result = sayhear.train("finetune", data, init=trained.model, out=tmp_path / "run", steps=100, overrides=overrides)
    assert sayhear.evaluate(result.model, test).cer < 0.05 < sayhear.evaluate(trained.model, test).cer


def test_the_old_features_are_kept_and_that_is_said(trained):
    model, _, notes = start(trained.model, ["a"], [*TINY, "model.features.preemphasis=0"], "asr-small")
    assert model.config.features.preemphasis == 0.97
    assert "preemphasis" in notes[0]


def test_a_model_of_another_shape_is_refused_with_the_fix(trained):
    with pytest.raises(sayhear.SayhearError, match=r"does not fit .* but should be .*'finetune'"):
        start(trained.model, ["a"], recipe="asr-small")


def test_a_recipe_that_names_another_kind_of_tokenizer_gets_it(trained):
    _, tokenizer, notes = start(trained.model, ["ab ab cab"], ["tokenizer.kind=bpe", "tokenizer.size=8"])
    assert (tokenizer.kind, len(tokenizer.symbols)) == ("sentencepiece", 8)
    assert "4 symbols keep what they have learned" in notes[-1]
