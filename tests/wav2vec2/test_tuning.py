import shutil

import numpy as np
import pytest
import torch
from small_wav2vec2 import QUICK, SAVED, noise
from tones import corpus_saying, write_corpus

import sayhear
from sayhear import SayhearError
from sayhear.commands.recipes import Options, load_recipe
from sayhear.tasks.ctc.folder import open_model
from sayhear.tasks.ctc.initial_model import initial_model
from sayhear.tasks.ctc.networks import TorchCtc
from sayhear.tasks.ctc.recognizer import CtcRecognizer
from sayhear.text.normalize import TargetEncoder

SPECIAL = ("<s>", "</s>", "<unk>")


def start(texts, *overrides, init=SAVED / "base"):
    loaded = load_recipe("wav2vec2-finetune", Options(init=init), overrides)
    model, tokenizer, notes = initial_model(loaded, corpus_saying(texts))
    return model, tokenizer, notes, TargetEncoder(loaded.recipe.text, tokenizer)


def changed_parts(run):
    before, after = (open_model(source)[0].state_dict() for source in (SAVED / "base", run))
    return {".".join(name.split(".")[:2]) for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.parametrize(
    ("text", "overrides", "symbols", "target"),
    [
        ("a Bad cab.", [], (*SPECIAL, *" ABCD'"), "A BAD CAB"),
        ("Ça dé", [], (*SPECIAL, *" ABCD'ÇÉ"), "ÇA DÉ"),
        ("daß ıa", [], (*SPECIAL, *" ABCD'ßı"), "DAß ıA"),
        ("Ça dé", ["tokenizer.reuse=keep"], (*SPECIAL, *" ABCD'"), None),
        ("Ça dé", ["tokenizer.reuse=replace"], tuple(" adçé"), "ça dé"),
        ("Да нет", [], tuple(" аденТ".lower()), "да нет"),
        ("Да", ["tokenizer.reuse=extend"], (*SPECIAL, *" ABCD'АД"), "ДА"),
    ],
)
def test_the_vocabulary_fits_the_data_in_the_models_case(text, overrides, symbols, target):
    model, tokenizer, _, targets = start([text], *overrides)
    ids = targets(text).ids
    assert (tuple(tokenizer.symbols), ids and tokenizer.decode(ids)) == (symbols, target)
    old, old_tokenizer = open_model(SAVED / "base")
    for symbol in (" ", "A", "a", ""):
        if symbol in (*symbols, ""):
            row, source = ((*t.symbols, "").index(s) for t, s in ((tokenizer, symbol), (old_tokenizer, symbol.upper())))
            assert torch.equal(model.head.weight[row], old.head.weight[source])


def test_new_letters_are_named_and_do_not_disturb_the_transcript():
    model, tokenizer, notes, _ = start(["ça bž"])
    assert "3 are new" not in notes[0] and "2 are new: 'Ç' 'Ž'" in notes[0]
    [clip] = noise(9000)
    heard = CtcRecognizer(TorchCtc(model), tokenizer).transcribe(clip).text
    assert heard == sayhear.load(SAVED / "base").transcribe(clip).text


def test_the_head_trains_first_and_the_convolutions_never(tone_corpus, tmp_path):
    def parts(name, steps):
        overrides = QUICK | {"head_only.steps": 3, "trainer.final_weights": "last"}
        result = sayhear.train(
            "wav2vec2-finetune", tone_corpus, init=SAVED / "base", out=tmp_path / name, steps=steps, overrides=overrides
        )
        return changed_parts(result.model), any("only the head is trained" in warning for warning in result.warnings)

    head = {"head.weight", "head.bias"}
    assert parts("early", 3) == (head, True)
    rest = {
        "features.norm",
        "features.projection",
        "features.mask",
        "encoder.positions",
        "encoder.norm",
        "encoder.layers",
    }
    assert parts("late", 5) == (head | rest, False)


def test_a_resumed_run_equals_an_uninterrupted_one(tone_corpus, tmp_path):
    def train(name):
        overrides = QUICK | {"head_only.steps": 2, "model.encoder.layer_drop": 0.5, "trainer.final_weights": "last"}
        return sayhear.train(
            "wav2vec2-finetune",
            tone_corpus,
            init=SAVED / "base",
            out=tmp_path / name,
            steps=8,
            device="cpu",
            overrides=overrides,
        )

    whole = train("whole")
    shutil.copytree(whole.run, tmp_path / "cut")
    (tmp_path / "cut/checkpoints/last-00000008.safetensors").unlink()
    torch.testing.assert_close(
        *(open_model(run.model)[0].state_dict() for run in (whole, train("cut"))), atol=0, rtol=0
    )


def test_model_keys_change_the_model_of_init(trained):
    model, *_ = start(["ab"], "model.encoder.checkpointing=true", "model.features.gradient_scale=0.1")
    assert (model.config.encoder.checkpointing, model.config.encoder.width) == (True, 12)
    assert model.features.convs[0].weight.requires_grad
    with pytest.raises(SayhearError, match=r"model\.encoder\.layerdrop: unknown key; did you mean 'layer_drop'"):
        start(["ab"], "model.encoder.layerdrop=0")
    with pytest.raises(SayhearError, match="'finetune' suits any model"):
        start(["ab"], init=trained.model)


def test_a_tuned_model_with_new_letters_exports_with_its_outputs(tmp_path):
    corpus = write_corpus(tmp_path / "corpus", 12, "abž")
    result = sayhear.train(
        "wav2vec2-finetune", corpus, init=SAVED / "base", out=tmp_path / "run", steps=2, overrides=QUICK
    )
    ours, exported = sayhear.load(result.run), sayhear.load(sayhear.export(result.run, "huggingface", tmp_path / "out"))
    assert ours.symbols == exported.symbols == ("", *SPECIAL, *" ABCD'Ž")
    np.testing.assert_allclose(*(model.log_probs(noise(5000)[0]) for model in (ours, exported)), atol=1e-5)
