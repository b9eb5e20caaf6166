"""What `sayhear nnet3` says about bad input, divergence and flags that mean nothing here, and its mail."""

import email
import json
import re
import socket
import socketserver
import threading
from pathlib import Path

import numpy as np
import pytest
from small_hybrid import BLSTM, TDNN, flags, write_alignments, write_table, write_xconfig

from sayhear.formats.kaldi.flags import FLAGS, OTHER_NAMES, parse_flags

OPTIMIZATION = "trainer.optimization."


def test_faulty_utterances_are_named_and_the_rest_train(nnet3, corpus):
    features, _, ids = corpus
    short, unaligned, wide, foreign, gone = list(features)[5:10]
    write_alignments(
        {key: frames for key, frames in ids.items() if key != unaligned} | {short: ids[short][1:], foreign: [7]}
    )
    write_table(
        "data/feats.scp", {key: frames for key, frames in features.items() if key != gone} | {wide: np.ones((9, 6))}
    )
    result = nnet3()
    problems = [json.loads(line) for line in Path("exp/problems.jsonl").read_text().splitlines()]
    assert [(problem["file"], problem["line"], problem["message"].split()[0]) for problem in problems[:3]] == [
        ("data/feats.scp", line, key) for line, key in zip((6, 7, 8), (short, unaligned, wide), strict=True)
    ]
    assert f"has {len(ids[short])} frames, but {len(ids[short]) - 1} in ali/ali.1.gz" in result.err
    assert f"ali/ali.1.gz: {foreign} has the transition 7" in problems[3]["message"] and f"such as {gone}" in result.err

    write_alignments({key: frames[::3] for key, frames in ids.items()})
    assert "do not belong together" in nnet3({"dir": "exp"}, status=2).err


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("dim=5", "dim=40", "network.xconfig: its input has dim=40, but s0-00 in data/feats.scp has 5"),
        ("output dim=3", "output dim=4", "dim=4, but ali/final.mdl has 3 pdfs"),
        (
            "relu-renorm-layer",
            "conv-relu-batchnorm-layer",
            "network.xconfig:4: the layer type 'conv-relu-batchnorm-layer'",
        ),
        ("tdnn2 dim=12", "tdnn2 dim=$dim", "network.xconfig:4: dim: should be a valid integer"),
        ("tdnn2 dim=12", "tdnn2 dims=12", "network.xconfig:4: dims: unknown key; did you mean 'dim'?"),
        ("tdnn2 dim=12", 'tdnn2 ng-affine-options="rank=3"', "network.xconfig:4: rank: unknown key"),
        ("Append(-3,0,3)", "Append(tdnn3@1,0)", "network.xconfig:4: reads 'tdnn3', which is no layer"),
        ("Append(-3,0,3)", "Append(-3,0,3", "network.xconfig:4"),
        ("Append(-3,0,3)", "Round(tdnn1,3)", "network.xconfig:4: 'Round("),
        ("proportion=0.1", "proportion=1.1", "network.xconfig:3: dropout-proportion"),
        ("name=tdnn2", "name=tdnn1", "already is a layer named 'tdnn1'"),
        ("output dim=3", "output dim=3 include-log-softmax=false", "chain model"),
        ("name=output", "name=top", "has no output"),
    ],
)
def test_a_bad_xconfig_is_refused_with_its_line(nnet3, old, new, words):
    write_xconfig(TDNN.replace(old, new))
    assert words in nnet3(status=2).err and [path.name for path in Path("exp").iterdir()] == ["configs"]


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("trainer.dropout-schedule", "0,0.2@0.7,0.1@0.3,0", "--trainer.dropout-schedule: the places in"),
        ("trainer.dropout-per-frame", "None", "--trainer.dropout-per-frame: should be a valid boolean"),
        (f"{OPTIMIZATION}final-effective-lrate", 0, "final-effective-lrate: should be greater than 0"),
        (f"{OPTIMIZATION}num-jobs-initial", 4, "num-jobs-final: the jobs would fall from 4 to 3"),
        (f"{OPTIMIZATION}minibatch-size", "many", "minibatch-size: 'many' is no batch size"),
        (f"{OPTIMIZATION}proportional-shrink", 200, "proportional-shrink: would halve"),
        ("trainer.num-epoch5", 4, "did you mean '--trainer.num-epochs'?"),
        ("trainer.num-epochs", "nan", "--trainer.num-epochs: should be a finite number"),
        ("trainer.num-epochs", -0.5, "--trainer.num-epochs: should be greater than 0"),
        ("trainer.rnn.num-bptt-steps", 20, "give --trainer.deriv-truncate-margin"),
        ("dir", "data", "data: already holds other files, such as feats.ark,"),
        ("dir", "ali/tree", "ali/tree: is a file"),
        ("feat.cmvn-opts", "--norm-mean=true", "--feat.cmvn-opts: norm-mean: unknown key"),
        ("egs.opts", "--frame-subsampling-factor 3", "--egs.opts --frame-subsampling-factor: unknown key"),
        ("trainer.add-option", "--l2-regularize-factor=2", "is not supported"),
        ("cmd", "utils/queue.pl --mem 4G", "torchrun --nnodes=MACHINES"),
        ("ali-dir", "", "--ali-dir: is required"),
        ("ali-dir", "data", "data/final.mdl: no such file"),
        ("egs.dir", "data", "data/info/feat_dim: no such file"),
        ("use-gpu", "perhaps", "--use-gpu: should be"),
    ],
)
def test_a_bad_flag_is_refused_by_its_own_name(nnet3, name, value, words):
    assert words in nnet3({name: value}, status=2).err


def test_every_flag_of_kaldis_common_parser_is_known(shared):
    names = re.findall(
        r'(?:add_argument\(\s*|",\s+)"--([\w.-]+)"', (shared / "reference/kaldi-nnet3-common.txt").read_text()
    )
    assert len(names) == 36 and set(names) <= {*FLAGS, *OTHER_NAMES}


def test_values_may_begin_with_dashes_or_be_empty():
    words = ["--feat.cmvn-opts", "--norm-vars=true", "--stage", "-10", "--egs.dir", "", "--trainer.max-models=3"]
    assert parse_flags(words) == {
        "feat.cmvn-opts": "--norm-vars=true",
        "stage": "-10",
        f"{OPTIMIZATION}max-models-combine": "3",
    }


def test_flags_without_effect_are_named(cli, corpus):
    idle = {
        "egs.stage": 2,
        "background-polling-time": 5,
        "egs.opts": "--nj 4 --num-utts-subset=3",
        "egs.cmd": "queue.pl",
    }
    idle |= {"trainer.dropout-schedule": "lstm*=0,0.1", "egs.chunk-left-context": 5, f"{OPTIMIZATION}shrink-value": 0.9}
    plan = cli(*flags(idle | {"reporting.email": "me@example.org", "reporting.smtp": ""}), "--dry-run", "--json").json()
    assert set(plan["ignored"]) == {"--egs.stage", "--background-polling-time", "--egs.opts --nj", "--egs.cmd"}
    named = {"--egs.cmd:", "--trainer.dropout-schedule:", "--egs.chunk-left-context", "--reporting.email:"}
    assert {warning.split()[0] for warning in plan["warnings"]} == named | {f"--{OPTIMIZATION}shrink-value:"}
    assert plan["valid_utterances"] == 3


def test_flags_that_the_network_or_another_flag_leaves_idle_are_named(cli, corpus):
    def named(changes):
        plan = cli(*flags(changes), "--dry-run", "--json").json()
        return {name.strip("-:") for name in (*plan["ignored"], *(warning.split()[0] for warning in plan["warnings"]))}

    given = {"trainer.deriv-truncate-margin": 8, f"{OPTIMIZATION}shrink-saturation-threshold": 0.3}
    given |= {f"{OPTIMIZATION}backstitch-training-interval": 4, f"{OPTIMIZATION}max-models-combine": 5}
    assert named(given | {f"{OPTIMIZATION}do-final-combination": "false"}) == set(given)
    write_xconfig(BLSTM)
    assert named(given | {f"{OPTIMIZATION}backstitch-training-scale": 0.3, f"{OPTIMIZATION}momentum": 0}) == set()


def test_a_resolved_recipe_is_not_warned_of_its_defaults(nnet3, cli):
    nnet3({"exit-stage": 0})
    assert cli("train", "exp/recipe.yaml", "--dry-run", "--json").json()["warnings"] == []


def test_kaldis_own_model_is_never_overwritten(nnet3):
    Path("exp/final.mdl").write_text("trained for a week")
    assert "exp/final.mdl: is another run's model" in nnet3(status=2).err
    assert Path("exp/final.mdl").read_text() == "trained for a week"


@pytest.mark.parametrize("rate", [1e3, 1e30])
def test_a_run_stops_when_all_jobs_diverge(nnet3, rate):
    write_xconfig(re.sub(r"(dim=(12|3))", r"\1 max-change=0", TDNN))
    wild = {f"{OPTIMIZATION}initial-effective-lrate": rate, f"{OPTIMIZATION}num-jobs-initial": 2}
    message = nnet3(wild | {"trainer.max-param-change": 0}, status=2).err
    assert "in iteration 0, all 2 jobs diverged" in message and "--dir" in message
    assert not Path("exp/final.mdl").exists()


class Postbox(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 here\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.mails.append(email.message_from_bytes(b"".join(iter(self.rfile.readline, b".\r\n"))))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 fine\r\n")


@pytest.fixture
def postbox():
    with socketserver.TCPServer(("127.0.0.1", 0), Postbox) as server:
        server.mails = []
        server.flags = {"reporting.email": "me@example.org", "reporting.smtp": f"127.0.0.1:{server.server_address[1]}"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_progress_and_failures_are_mailed(nnet3, postbox):
    write_xconfig(TDNN, odd := "100%\nBcc: you@example.org")
    nnet3(postbox.flags | {"reporting.interval": 0.5, "dir": odd})
    assert [mail["Subject"].split(": ")[-1] for mail in postbox.mails] == [
        "3 of 6 iterations are done",
        "training has ended",
    ]
    assert all(mail["To"] == "me@example.org" and "Bcc" not in mail for mail in postbox.mails)
    assert b"%Iter" in postbox.mails[0].get_payload(decode=True)
    postbox.mails.clear()
    nnet3(postbox.flags | {"reporting.interval": 0})
    assert postbox.mails == []
    nnet3(postbox.flags | {"reporting.interval": 0, "ali-dir": "data"}, status=2)
    [mail] = postbox.mails
    assert mail["Subject"] == "exp: training has failed" and b"data/final.mdl" in mail.get_payload(decode=True)


def test_a_mail_server_that_refuses_stops_nothing(nnet3, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SAYHEAR_SMTP", f"smtp://me:secret@127.0.0.1:{deaf.getsockname()[1]}")
        messages = nnet3({"reporting.email": "me@example.org"}).err
    assert messages.count("no mail could be sent") == 1 and "secret" not in messages and Path("exp/final.mdl").exists()
