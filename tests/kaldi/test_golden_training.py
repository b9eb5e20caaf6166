"""The parts of training against what Kaldi computed (see reference/make_kaldi.py).

What Kaldi's Python scripts compute is not among those outputs, so it is checked against ../shared and by hand.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from sayhear import SayhearError
from sayhear.formats.kaldi.model import load_kaldi, read_stored_network, read_transition_model
from sayhear.formats.kaldi.stream import Reader
from sayhear.models.nnet3.learner import Learner
from sayhear.tasks.hybrid.chunks import ChunkShape
from sayhear.tasks.hybrid.kaldi.data import read_archive
from sayhear.tasks.hybrid.kaldi.targets import Alignments, Egs, EgsInfo, read_vectors
from sayhear.tasks.hybrid.network import presoftmax_scale
from sayhear.tasks.hybrid.recipe import batch_size
from sayhear.tasks.hybrid.xconfig.components import read_lines
from sayhear.tasks.hybrid.xconfig.layers import expand
from sayhear.tasks.hybrid.xconfig.stages import build_stages
from sayhear.training.averaging import AveragingConfig, Visits, models_to_combine
from sayhear.training.config import TrainerConfig
from sayhear.training.optim.optimizers import OptimizerConfig
from sayhear.training.optim.schedules import ScheduleConfig, parse_schedule
from sayhear.training.setup import TrainSetup

PDFS = 30


@pytest.fixture(scope="module")
def golden(reference):
    return reference / "kaldi"


@pytest.fixture(scope="module")
def schedules(shared):
    return json.loads((shared / "golden/kaldi/schedules.json").read_text())


def array(path):
    return Reader(path.read_bytes(), path).array()


class Stand:
    """In place of a task and its feed."""

    def __init__(self, per_epoch):
        self.steps_per_epoch = per_epoch

    def visits(self, steps):
        return Visits(1, 1, self.steps_per_epoch)


def test_jobs_rates_and_models_to_combine(schedules):
    for run in schedules["runs"]:
        jobs = AveragingConfig(**{f"jobs_{name}": run[f"num_jobs_{name}"] for name in ("initial", "final", "step")})
        stand, config = (
            Stand(run["num_archives"] * run["frames_per_eg"]),
            TrainerConfig(epochs=run["num_epochs"], averaging=jobs),
        )
        optimizer = OptimizerConfig(name="summed_sgd", lr=run["initial_effective_lrate"])
        setup = TrainSetup(
            stand,
            stand,
            None,
            config,
            optimizer,
            ScheduleConfig(shape="geometric", final_lr=run["final_effective_lrate"]),
            0,
        )
        rounds, total = list(setup.plan.rest()), setup.step_limit()
        assert [round_.jobs for round_ in rounds] == run["num_jobs"] and total == run["archives_processed_total"]
        assert [round_.first_visit for round_ in rounds] == run["archives_processed_before"]
        assert [setup.rate_in(round_, round_.first_step, total) for round_ in rounds] == pytest.approx(
            run["learning_rate"], 1e-12
        )
        assert setup.plan.to_combine(run["max_models_combine"]) == run["models_to_combine"]
    for case in schedules["models_to_combine"]:
        names = ("num_iters", "num_archives_expanded", "max_models_combine", "num_jobs_final")
        assert models_to_combine(*map(case.get, names)) == case["models"]


def test_jobs_and_rates_worked_by_hand():
    """Twelve visits at two jobs on average make six iterations, and rounding leaves one visit out."""
    stand, config = Stand(4), TrainerConfig(epochs=3, averaging=AveragingConfig(jobs_initial=1, jobs_final=3))
    optimizer, schedule = OptimizerConfig(name="summed_sgd", lr=0.1), ScheduleConfig(shape="geometric", final_lr=0.001)
    setup = TrainSetup(stand, stand, None, config, optimizer, schedule, 0)
    rounds, total = list(setup.plan.rest()), setup.step_limit()
    plan = [(1, 0), (1, 1), (2, 2), (2, 4), (2, 6), (3, 8)]
    assert [(iteration.jobs, iteration.first_visit) for iteration in rounds] == plan and total == 11
    rates = [jobs * 0.1 * 0.01 ** (done / 12) for jobs, done in plan[:-1]]
    found = [setup.rate_in(iteration, iteration.first_step, total) for iteration in rounds]
    assert found == pytest.approx([*rates, 3 * 0.001])


def test_models_to_combine_worked_by_hand():
    assert models_to_combine(10, 8, 3, 2) == [8, 9, 10]
    assert models_to_combine(4, 8, 20, 2) == [3, 4]  # never more than half of the run
    assert models_to_combine(100, 40, 3, 2) == [90, 93, 96, 99, 100]  # every third of the last half epoch, and the last


def test_dropout_schedules_worked_by_hand():
    curves = dict(parse_schedule("*=0,0.4,0 lstm*=0.1,0.1@0.2,0.5@0.6,0"))
    assert [curves["*"].at(done) for done in (0, 0.25, 0.5, 1)] == pytest.approx([0, 0.2, 0.4, 0])
    assert [curves["lstm*"].at(done) for done in (0.1, 0.4, 0.6, 0.9)] == pytest.approx([0.1, 0.3, 0.5, 0.125])
    for text in ("", "0.2", "0,2,0", "0,0.1@0.8,0.1@0.4,0", "0,0.1@2,0", "0,high,0"):
        with pytest.raises(ValueError, match="; "):
            parse_schedule(text)


def test_presoftmax_scales_worked_by_hand():
    """A hundredth of the mean count is added to each, which makes 1 and 201 of these."""
    assert presoftmax_scale([0, 200], -1) == pytest.approx([201 / 101, 1 / 101])


def test_dropout_schedules(schedules):
    for case in schedules["dropout"]:
        curves = dict(parse_schedule(case["schedule"]))
        for pattern, wanted in case["proportions"].items():
            assert list(map(curves[pattern].at, case["data_fraction"])) == pytest.approx(wanted, abs=1e-12)
            assert curves[pattern].evenly == ("0,0.1@0.333,0.3@0.667,0" if "note" in case else None)
    allowed = {"0,0.2@0.75,0.1,0": (0, 0.75, 0.875, 1), "a=0,0  b=0,0": (0, 1), "0@0,0.2@1": (0, 1)}
    for text in (case["schedule"] for case in schedules["dropout_rejected"]):
        if text in allowed:
            assert parse_schedule(text)[-1][1].places == allowed[text]
        else:
            with pytest.raises(ValueError, match="; "):
                parse_schedule(text)


def test_presoftmax_scales_and_batch_sizes(schedules):
    for case in schedules["presoftmax_prior_scale"]:
        assert presoftmax_scale(case["counts"], case["power"]) == pytest.approx(case["scale"], 1e-12)
    for whole, half in schedules["halved_minibatch_size"].items():
        assert all(batch_size(half, frames) == max(batch_size(whole, frames) // 2, 1) for frames in (100, 250))


def test_alignments_and_what_is_counted_from_them(golden):
    def table(name):
        return {key: vector.tolist() for key, vector in read_vectors(golden / "expected" / name)}

    assert table("ali_5utts.txt") == table("ali_5utts_binary.gz") and len(table("ali_5utts.txt")) == 5
    aligned = Alignments(golden / "exp/tri1_ali", read_transition_model(golden / "exp/tri1_ali/final.mdl"))
    assert all(aligned[key].classes[:, 0].tolist() == pdfs for key, pdfs in table("ali_to_pdf_5utts.txt").items())
    assert np.array_equal(aligned.pdf_counts(), array(golden / "expected/pdf_counts.txt"))
    wanted = load_kaldi(golden / "exp/tdnn/final.mdl")[0].config.transitions
    np.testing.assert_allclose(aligned.transitions().log_probs, wanted.log_probs, atol=1e-6)


@pytest.mark.parametrize("form", ["CM", "CM2", "CM3"])
def test_compressed_matrices_inside_other_objects(golden, form):
    [ours], [wanted] = (
        read_archive(golden / f"expected/matrix/{form}{end}.ark").values() for end in ("", ".decoded_float")
    )
    np.testing.assert_allclose(ours, wanted, atol=1e-5)


def assert_expands_to_its_config(folder, pdfs):
    """Returns the network that the folder's xconfig describes."""
    stages, warnings = [], []
    xconfig = expand((folder / "network.xconfig").read_text(), "xconfig", {"output": pdfs}, False, warnings)
    for files in (xconfig, [read_lines((folder / "final.config").read_text(), "config")]):
        torch.manual_seed(0)
        stages += build_stages(files, folder, warnings)
    ours, theirs = stages
    assert ours.nodes == theirs.nodes and not warnings
    assert [part.config for part in ours.parts] == [part.config for part in theirs.parts]
    torch.testing.assert_close(
        [part.arrays for part in ours.parts], [part.arrays for part in theirs.parts], rtol=0, atol=0
    )
    return ours


@pytest.mark.parametrize("configs", ["exp/tdnn/configs", "tiny/lstm", "tiny/tdnnf"])
def test_an_xconfig_expands_as_in_kaldis_scripts(shared, configs):
    assert_expands_to_its_config(shared / "golden/kaldi" / configs, 480)


@pytest.mark.parametrize(
    ("configs", "model"),
    [("exp/tdnn/configs", "../final.mdl"), ("tiny/lstm", "final.raw"), ("tiny/tdnnf", "final.raw")],
)
def test_an_xconfig_gives_the_network_that_nnet3_init_built(golden, configs, model):
    folder = golden / configs
    ours = assert_expands_to_its_config(folder, PDFS)
    trained, learner = read_stored_network(folder / model), Learner([ours])
    changing = ("Count", "Rate", "Num", "Oderiv", "Avg", "Proportion")
    for component, stored in zip(learner.frozen()[0].components, trained.config.components, strict=True):
        assert list(component.fields) == list(stored.fields)
        for tag, value in component.fields.items():
            if not any(word in tag for word in changing):
                assert stored.fields[tag] == (pytest.approx(value) if isinstance(value, tuple) else value)
    learner.load_stage(trained, 0)
    features = torch.randn(2, 40, 13)
    torch.testing.assert_close(learner.eval().network(features), trained(features))


def test_egs(golden, tmp_path):
    (tmp_path / "info").mkdir()
    numbers = {
        "feat_dim": 13,
        "ivector_dim": 0,
        "left_context": 13,
        "right_context": 9,
        "frames_per_eg": 8,
        "num_archives": 1,
    }
    for name, number in numbers.items():
        (tmp_path / "info" / name).write_text(f"{number}\n")
    shutil.copyfile(golden / "expected/egs_3.ark", tmp_path / "egs.1.ark")
    chunks = Egs(info := EgsInfo(tmp_path), ChunkShape(8, 1, (11, 9)), PDFS, 0.01).sample(100)
    text = (golden / "expected/egs_3.txt").read_text()
    rows = [line.strip(" ]").split() for line in text.splitlines() if line.startswith("  ")]
    np.testing.assert_allclose(chunks.inputs, np.array(rows, float).reshape(3, 30, 13)[:, 2:], atol=1e-4)
    labels = [int(pdf) for pdf in re.findall(r"dim=\d+ \[ (\d+) ", text)]
    assert chunks.classes[:, :, 0].flatten().tolist() == labels and chunks.names[0] == text.split()[0]
    for wrong, words in (
        ((40, 0, (13, 9)), "feat_dim: is 13"),
        ((13, 5, (0, 0)), "ivector_dim"),
        ((13, 0, (13, 10)), "right_"),
    ):
        with pytest.raises(SayhearError, match=words):
            info.require(*wrong)
    with pytest.raises(SayhearError, match=f"{chunks.names[0]} has {PDFS} values of output"):
        Egs(info, ChunkShape(8, 1, (0, 0)), PDFS - 1, 0.01).sample(100)
    Path(tmp_path, "egs.1.ark").write_bytes((golden / "expected/egs_3.ark").read_bytes()[:-30])
    with pytest.raises(SayhearError, match="cut short"):
        Egs(info, ChunkShape(8, 1, (0, 0)), PDFS, 0.01).sample(100)
