import pytest

from sayhear.formats.keys import Findings, Section
from sayhear.formats.nemo.network import read_search


def read(strategy, checkpoint=False, **beam):
    section = Section({"strategy": strategy, "beam": beam}, "model.decoding", findings := Findings())
    return read_search(section, checkpoint), findings


@pytest.mark.parametrize("names", [("kenlm_path", "beam_alpha"), ("ngram_lm_model", "ngram_lm_alpha")])
def test_a_beam_search_is_kept_under_either_naming(tmp_path, monkeypatch, names):
    monkeypatch.chdir(tmp_path)
    keys = dict(zip(names, ("a.arpa", 0.7), strict=True))
    search, findings = read("beam", beam_size=8, beam_beta=1.5, return_best_hypothesis=False, **keys)
    weights = {"lm": str(tmp_path / "a.arpa"), "lm_weight": 0.7, "word_bonus": 1.5}
    assert search == {"beam": 8, "n_best": 8, "beam_threshold": 20, **weights}
    assert not findings.errors + findings.warnings


def test_hotwords_are_boosted():
    search, _ = read("pyctcdecode", pyctcdecode_cfg={"hotwords": ["ab"], "beam_prune_logp": -12})
    assert search == {"beam": 4, "beam_threshold": 12, "boost": ["ab"], "boost_weight": 10}


def test_the_defaults_are_nemos_and_flashlight_weighs_logarithms_to_the_base_10():
    search, _ = read("beam_batch", checkpoint=True, ngram_lm_model="a")
    assert search == {"beam": 4, "beam_threshold": 20, "lm": "a", "lm_weight": 1, "word_bonus": 1}
    assert read("flashlight", ngram_lm_model="a", ngram_lm_alpha=2)[0]["lm_weight"] == pytest.approx(0.8686, abs=1e-4)


def test_a_boosting_tree_gives_all_of_its_phrases_unless_it_is_off():
    tree = {"key_phrases_list": ["ab"], "key_phrase_items_list": [{"phrase": "c d", "lang": "en"}]}
    assert read("beam_batch", boosting_tree=tree, boosting_tree_alpha=1)[0]["boost"] == ["ab", "c d"]
    search, findings = read("beam_batch", boosting_tree=tree)
    assert "boost" not in search and set(findings.ignored.values()) == {"boosting_tree_alpha is 0"}


def test_what_is_not_applied_is_named():
    assert read("greedy", beam_size=8)[0] is None
    assert "not available" in read("wfst")[1].warnings[0]
    assert "lexicon_path: is not read" in read("flashlight", flashlight_cfg={"lexicon_path": "a"})[1].warnings[0]
    assert "beam_beta: is not applied" in read("beam_batch", beam_beta=2)[1].warnings[0]
    assert "model_path" in read("beam", boosting_tree={"model_path": "a"}, boosting_tree_alpha=1)[1].warnings[0]
    assert "did you mean 'beam_size'" in read("beam", beam_sise=8)[1].errors[0]
    assert not read("beam", checkpoint=True, beam_sise=8)[1].errors
