"""Exported equals original, for nnet3 networks."""

import numpy as np
import pytest
import small_hybrid
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sayhear
from sayhear.models.hybrid import HybridConfig, HybridModel
from sayhear.runtime.folder import write_network

pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")


def random_network(folder, delay, offsets, subsampling, ivector=False):
    """A layer that may read what is not there, a recurrence, and a layer on top."""
    first = f"Append(Offset(input, {offsets[0]}), input, IfDefined(Offset(input, {offsets[1]})))"
    wiring = {
        "a": (f"Sum({first}, Append(extra, extra, extra))" if ivector else first, 6),
        "b": (f"Append(a, IfDefined(Offset(h, {delay})), IfDefined(Offset(b, {2 * delay})))", 6),
        "c": (f"Append(Offset(h, {offsets[2]}), Sum(b, Scale(0.5, Offset(a, {offsets[1]}))))", 4),
    } | ({"extra": ("ReplaceIndex(ivector, t, 0)", 3)} if ivector else {})
    nodes = [{"kind": "component", "name": name, "component": name, "input": own} for name, (own, _) in wiring.items()]
    nodes += [{"kind": "input", "name": "input", "dim": 2}, {"kind": "input", "name": "ivector", "dim": 3}]
    nodes += [{"kind": "component", "name": "h", "component": "h", "input": "b"}]
    nodes += [{"kind": "output", "name": "output", "input": f"Offset(c, {offsets[3]})"}]
    parts = [{"name": n, "kind": "Linear", "fields": {"Params": {"shape": (2, k)}}} for n, (_, k) in wiring.items()]
    parts += [{"name": "h", "kind": "Tanh", "fields": {"Dim": (2,)}}]
    network = {"nodes": nodes, "components": parts}
    model = HybridModel(HybridConfig(network=network, subsampling=subsampling, priors=True))
    torch.manual_seed(0)
    for tensor in model.network.state_dict().values():
        tensor.normal_(std=0.3)
    model.priors.uniform_(0.1, 0.9)
    write_network(folder, model)
    return folder


@settings(max_examples=15)
@given(
    delay=st.sampled_from([-3, -1, 1, 2]),
    offsets=st.tuples(*[st.sampled_from([0, -3, -1, 2, 3])] * 4),
    subsampling=st.sampled_from([1, 3]),
    chunk=st.sampled_from([None, 1, 7]),
    extra=st.integers(0, 4),
    ivector=st.booleans(),
)
def test_any_wiring_is_the_same_in_any_chunks(fresh, delay, offsets, subsampling, chunk, extra, ivector):
    source, rng = random_network(fresh(), delay, offsets, subsampling, ivector), np.random.default_rng(0)
    decoding = {"frames_per_chunk": chunk, "extra_left_context": extra, "extra_right_context": 4 - extra}
    models = [
        sayhear.load(own, device="cpu", decoding=decoding) for own in (sayhear.export(source, "onnx", fresh()), source)
    ]
    for frames in (1, 2, 20):
        inputs = rng.normal(size=(frames, 2)), rng.normal(size=3) if ivector else None
        np.testing.assert_allclose(*(model.outputs(*inputs) for model in models), atol=1e-4)


def test_the_manuals_network_runs_on_onnxruntime_alone(example, fresh):
    sayhear.export(source := random_network(fresh(), -3, (-1, 2, 3, 0), 3), "onnx", "exported")
    np.save("features.npy", features := np.random.default_rng(0).normal(size=(19, 2)).astype(np.float32))
    names, original = example("A Kaldi model"), sayhear.load(source, device="cpu")
    np.testing.assert_allclose(names["outputs"][0], original.outputs(features), atol=1e-4)
    np.testing.assert_allclose(
        names["log_likelihoods"], names["outputs"] - original._model.priors.log().numpy(), atol=1e-5
    )


@pytest.mark.parametrize("xconfig", [small_hybrid.TDNN, small_hybrid.BLSTM], ids=["tdnn", "blstm"])
def test_a_trained_network_is_the_same(cli, xconfig):
    pytest.importorskip("kaldi_native_io")
    features, *_ = small_hybrid.write_recipe(12)
    small_hybrid.write_xconfig(xconfig)
    assert cli(*small_hybrid.flags({"trainer.num-epochs": 1, "trainer.optimization.num-jobs-final": 1})).status == 0
    assert cli("export", "exp/final.mdl", "--to", "onnx", "--out", "exported").status == 0
    models = sayhear.load("exported"), sayhear.load("exp/final.mdl", device="cpu")
    np.testing.assert_allclose(*(model.outputs(features["s0-00"]) for model in models), atol=1e-4)


def test_kaldis_own_models_decode_alike(cli, reference):
    golden = reference / "kaldi"
    for name in ("lstm", "tdnnf"):
        assert cli("export", golden / f"tiny/{name}/final.raw", "--to", "onnx", "--out", name).status == 0
    sayhear.export(source := golden / "exp/tdnn/final.mdl", "onnx", "exported")
    clip, graph = golden / "audio/test1-00.flac", golden / "exp/tri1/graph"
    found, wanted = (sayhear.load(model, graph=graph, device="cpu").transcribe(clip) for model in ("exported", source))
    assert found.text == wanted.text != ""
