"""A hybrid is never validated on what was trained on, and never resumes on other data."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import small_hybrid
from small_hybrid import write_alignments, write_table, write_xconfig

from sayhear.commands.recipes import Options, load_recipe
from sayhear.tasks.prepare import prepare

pytest.importorskip("kaldi_native_io")

BRIEF = {"exit-stage": 1}


@pytest.fixture
def corpus(cli):
    return small_hybrid.write_recipe(utterances=120)


def write_data(corpus, originals, change=lambda key, features: features):
    """`originals` gives, for each id to write, the utterance of the corpus that it holds."""
    features, _, ids = corpus
    write_table("data/feats.scp", {key: change(key, features[source]) for key, source in originals.items()})
    write_alignments({key: ids[source] for key, source in originals.items()})
    Path("data/utt2spk").unlink(missing_ok=True)


def first(corpus, count, prefix=""):
    return {prefix + key: key for key in list(corpus[0])[:count]}


def held_out(*overrides, init=None):
    options = Options(data="data", init=init, device="cpu")
    setup = prepare(load_recipe("tdnn", options, ["data.alignments=ali", *overrides]), print).setup
    return {name for _, batch in setup.all_valid.batches() for name in batch.names} if setup.all_valid else set()


@pytest.mark.parametrize("overrides", [(), ("hold_out.utterances=6",)])
def test_a_trained_utterance_stays_trained_as_the_corpus_grows(corpus, overrides):
    trained = set()
    for size in (13, 40, 41, 120):
        write_data(corpus, utterances := first(corpus, size))
        held = held_out(*overrides)
        assert held and not held & trained
        trained |= utterances.keys() - held


@pytest.mark.parametrize("name", ["sp0.9-{}", "rev1-sp1.1-{}", "{}-babble", "{}_sp0.9", "listed-{}"])
def test_augmented_copies_are_held_out_with_their_originals(corpus, name):
    originals, rng = first(corpus, 60), np.random.default_rng(0)
    copies = {name.format(key): key for key in originals}
    write_data(corpus, originals | copies, lambda key, values: rng.normal(size=values.shape))
    if name.startswith("listed"):
        Path("data/utt2uniq").write_text("".join(f"{copy} {key}\n" for copy, key in copies.items()))
    held = held_out("hold_out.utterances=5")
    assert len(held) == 10 and {copies[key] for key in held & copies.keys()} == held - copies.keys()


def test_louder_and_dithered_copies_under_any_name_are_held_out_together(corpus):
    utterances, rng = first(corpus, 60) | first(corpus, 60, "again-"), np.random.default_rng(0)
    write_data(
        corpus, utterances, lambda key, values: values + 3 * ("again" in key) + rng.normal(size=values.shape) / 20
    )
    held = held_out("hold_out.utterances=5")
    assert len(held) == 10 and len({utterances[key] for key in held}) == 5


@pytest.mark.parametrize("model", ["exp", "exp/model", "exp/1.mdl", "model"])
def test_fine_tuning_knows_the_parents_utterances_under_new_names(nnet3, cli, corpus, model):
    write_data(corpus, before := first(corpus, 80))
    held_before = held_out()
    nnet3(BRIEF)
    cli("import", "exp", "--out", "model")
    write_data(corpus, now := first(corpus, 120, "all-"))
    assert {now[key] for key in held_out("hold_out.utterances=20", init=model)} & before.keys() == held_before


def test_what_a_grandparent_trained_on_is_not_held_out(nnet3, corpus):
    write_data(corpus, oldest := first(corpus, 60))
    nnet3(BRIEF | {"egs.opts": "--num-utts-subset 0"})
    assert not held_out(init="exp")
    write_data(corpus, {key: key for key in corpus[0] if key not in oldest})
    write_xconfig(small_hybrid.TDNN, "child")
    nnet3(BRIEF | {"dir": "child", "trainer.input-model": "exp/1.mdl"})
    write_data(corpus, first(corpus, 120))
    held = held_out("hold_out.utterances=20", init="child")
    assert held and not held & oldest.keys()


def test_a_stage_cannot_move_trained_utterances_into_validation(nnet3):
    nnet3(BRIEF)
    more = BRIEF | {"egs.opts": "--num-utts-subset 30"}
    assert "1.mdl: was trained on utterances that would now be held out" in nnet3(more | {"stage": 1}, status=2).err
    nnet3(more | {"stage": 0})


def test_fine_tuning_a_released_run_keeps_its_split(cli):
    shutil.copytree(Path(__file__).parents[1] / "released/v1", ".", dirs_exist_ok=True)
    held = held_out("out=hybrid")
    assert held == held_out("hold_out.utterances=4", init="hybrid") and len(held) == 1


@pytest.mark.parametrize("change", [lambda values: values[::-1], lambda values: values * 1.1])
def test_one_changed_utterance_is_another_run(nnet3, cli, corpus, change):
    write_data(corpus, utterances := first(corpus, 120))
    changed = min(held_out())
    nnet3({"trainer.num-epochs": 0.5})
    write_data(corpus, utterances, lambda key, values: change(values) if key == changed else values)
    for dry_run in ((), ("--dry-run",)):
        result = cli(*small_hybrid.flags({"trainer.num-epochs": 0.5}), *dry_run)
        assert result.status == 2 and "differs in the values of the features" in result.err


def test_changed_alignments_are_another_run(nnet3, corpus):
    nnet3(BRIEF)
    ids = corpus[2]
    write_alignments(ids | {"s0-00": ids["s0-00"][::-1]})
    assert "differs in the training corpus" in nnet3(status=2).err


def test_a_validation_corpus_is_refused_rather_than_ignored(cli, corpus):
    result = cli("train", "tdnn", "--data", "data", "--valid", "data", "data.alignments=ali", "--dry-run")
    assert result.status == 2 and "valid" in result.err
