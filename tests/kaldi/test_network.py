"""Networks written out as Kaldi's text, against plain loops over their frames."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sayhear
from sayhear.formats.kaldi.model import load_kaldi

RNG = np.random.default_rng(0)


def matrix(values):
    return "[\n" + "\n".join(" ".join(map(repr, row)) for row in values.tolist()) + " ]\n"


def linear(name, weight):
    return f"<ComponentName> {name} <LinearComponent> <Params> {matrix(weight)} </LinearComponent>"


def write(folder, nodes, components):
    text = f"<Nnet3>\ninput-node name=input dim=2\n{nodes}\n\n<NumComponents> {len(components)}\n"
    (folder / "final.raw").write_text(text + "\n".join(components) + "\n</Nnet3>\n")
    return folder / "final.raw"


def recurrent(folder, delay, weight):
    nodes = f"""component-node name=a component=w input=Append(Offset(input, 1), IfDefined(Offset(h, {delay})))
component-node name=h component=tanh input=a
output-node name=output input=Sum(h, Scale(-0.5, Offset(input, -2)))"""
    return write(folder, nodes, [linear("w", weight), "<ComponentName> tanh <TanhComponent> <Dim> 2 </TanhComponent>"])


@given(delay=st.sampled_from([-3, -1, 1, 2]), frames=st.integers(1, 9))
def test_a_recurrence_runs_either_way_over_every_frame_that_it_can(tmp_path_factory, delay, frames):
    weight, x = RNG.normal(size=(2, 4)), RNG.normal(size=(frames, 2))
    padded, states = x[np.clip(np.arange(-2, frames + 1), 0, frames - 1)], {}
    for t in range(-1, len(padded) - 1)[:: 1 if delay < 0 else -1]:
        states[t] = np.tanh(weight @ np.concatenate([padded[t + 1], states.get(t + delay, np.zeros(2))]))
    wanted = [states[t] - 0.5 * padded[t - 2] for t in range(2, frames + 2)]
    model = sayhear.load(recurrent(tmp_path_factory.mktemp("net"), delay, weight), device="cpu")
    np.testing.assert_allclose(model.outputs(x), wanted, atol=1e-5)


@given(chunk=st.integers(1, 12), step=st.integers(1, 3), frames=st.integers(1, 20), extra=st.integers(0, 2))
def test_chunks_and_subsampling_leave_a_feed_forward_network_alone(tmp_path_factory, chunk, step, frames, extra):
    nodes = "component-node name=a component=w input=Append(Offset(input, -2), Offset(input, 3))\n"
    nodes += "output-node name=output input=a"
    path, x = (
        write(tmp_path_factory.mktemp("net"), nodes, [linear("w", RNG.normal(size=(3, 4)))]),
        RNG.normal(size=(frames, 2)),
    )
    whole = sayhear.load(path, device="cpu").outputs(x)
    path.with_name("frame_subsampling_factor").write_text(f"{step}\n")
    settings = {"frames_per_chunk": chunk, "extra_left_context": extra, "extra_right_context": 2 - extra}
    np.testing.assert_allclose(sayhear.load(path, device="cpu", decoding=settings).outputs(x), whole[::step], atol=1e-5)


def test_each_chunk_takes_the_ivector_of_its_middle(tmp_path):
    nodes = "input-node name=ivector dim=1\noutput-node name=output input=Append(input, ReplaceIndex(ivector, t, 0))"
    model = load_kaldi(write(tmp_path, nodes, []))[0]
    outputs = model(torch.zeros(10, 2), 4, (0, 0), torch.arange(10.0)[:, None])
    assert outputs[:, 2].tolist() == [1] * 4 + [5] * 4 + [8] * 2
    with pytest.raises(sayhear.SayhearError, match="--ivectors"):
        sayhear.load(tmp_path).outputs(np.zeros((3, 2)))


def test_splicing_and_its_transform_are_applied_and_exported(tmp_path):
    path, weight, x = (
        write(tmp_path, "output-node name=output input=input", []),
        RNG.normal(size=(2, 10)),
        RNG.normal(size=(4, 3)),
    )
    (tmp_path / "final.mat").write_text(matrix(weight))
    (tmp_path / "splice_opts").write_text("--left-context=2 --right-context=0\n")
    (tmp_path / "cmvn_opts").write_text("--norm-vars=true\n")
    model = load_kaldi(sayhear.export(path, "kaldi", tmp_path / "out") / "final.raw")[0]
    assert (model.feature_width, model.config.norm_vars) == (3, True)
    wanted = [weight @ np.concatenate([*x[np.clip([t - 2, t - 1, t], 0, 3)], [1]]) for t in range(4)]
    np.testing.assert_allclose(model.projected(torch.tensor(x).float()), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("descriptor", "message"),
    [
        ("input", "a: is given 2 values, but its component takes 4"),
        ("Append(input, inptu)", "a: reads 'inptu', which is no node"),
        ("Append(input, Round(input, 3))", "Round.* is not supported"),
        ("Append(input, a)", "a depends on itself"),
        ("Append(input, Offset(a, -1))", "a depends on itself"),
        ("Append(input, Sum(IfDefined(Offset(a, -1)), IfDefined(Offset(a, 1))))", "must run one way"),
        ("Append(input, Offset(input, 1)", "neither a node's name nor a descriptor"),
    ],
)
def test_wiring_that_cannot_be_computed_is_named(tmp_path, descriptor, message):
    nodes = f"component-node name=a component=w input={descriptor}\noutput-node name=output input=a"
    with pytest.raises(sayhear.SayhearError, match=f"final.raw: .*({message})"):
        sayhear.load(write(tmp_path, nodes, [linear("w", np.ones((2, 4)))]))


def test_an_unsupported_component_is_refused_by_name(tmp_path):
    component = "<ComponentName> cnn1 <TimeHeightConvolutionComponent> <Model> </TimeHeightConvolutionComponent>"
    with pytest.raises(sayhear.SayhearError, match="cnn1 is a <TimeHeightConvolutionComponent>"):
        sayhear.load(write(tmp_path, "output-node name=output input=input", [component]))


def test_a_damaged_model_is_an_error_wherever_the_damage_is(tmp_path):
    text = recurrent(tmp_path, -1, np.ones((2, 4)))
    binary = sayhear.export(text, "kaldi", tmp_path / "out") / "final.raw"
    for path in (text, binary):
        content = path.read_bytes()
        for place in range(0, len(content) - 2, 3):
            path.write_bytes(content[:place])
            with pytest.raises(sayhear.SayhearError):
                sayhear.load(path)
            path.write_bytes(content[:place] + b"\x7f" + content[place + 1 :])
            try:
                assert sayhear.load(path, device="cpu").outputs(np.ones((3, 2))).shape == (3, 2)
            except sayhear.SayhearError as error:
                assert "final.raw" in str(error)
