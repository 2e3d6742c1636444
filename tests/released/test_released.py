"""What a release stored still opens, answers and resumes. See keep.py."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests import toys
from tests.outputs import metrics, weights
from tests.released.keep import answers, answers_to

RELEASES = sorted(Path(__file__).parent.glob("v*"))


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda folder: folder.name)
def _in_a_copy(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("run", ["run", "pretraining-run"])
def test_a_run_gives_the_answers_that_it_gave(run):
    found, expected = answers(run), json.loads(Path("answers.json").read_text())[run]
    assert found.keys() == expected.keys()
    for name in expected:
        pd.testing.assert_frame_equal(*map(pd.DataFrame, (found[name], expected[name])), atol=1e-5)


def test_an_unfinished_run_carries_on_to_the_same_end(command):
    assert "Resuming from step 3" in command(*Path("unfinished-command.txt").read_text().split())
    found, expected = weights("unfinished-run"), weights("run")
    assert found.keys() == expected.keys()
    # The heads are calibrated by a search, whose end moves a little with the libraries' versions.
    for name in expected:
        rtol = 2e-4 if name.startswith("heads/") else 1e-7
        np.testing.assert_allclose(found[name], expected[name], rtol, atol=1e-5, err_msg=name)


def test_pretraining_records_train_to_the_same_scores(command):
    given = ["--model=model", "--records=pretraining-records", "--num_train_steps=2"]
    command("pretrain", *given, "--output_dir=again")
    found, expected = (pd.json_normalize(metrics(run)) for run in ("again", "pretraining-run"))
    pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-4)


@pytest.mark.parametrize("export", ["huggingface", "kerashub"])
def test_an_export_reads_back_as_the_runs_encoder(export):
    found = toys.loaded(export).weights
    ours, theirs = (
        {k: v for k, v in w.items() if k[:5] == "bert/"} for w in (found, weights("run"))
    )
    np.testing.assert_equal(ours, theirs)


def test_other_kinds_students_and_onnx_exports_give_the_answers_that_they_gave(command):
    if not (path := Path("other-answers.json")).exists():
        pytest.skip("release 1 had none of these")
    for folder, (table, expected) in json.loads(path.read_text()).items():
        found = answers_to(folder, table)
        is_int8 = folder in ("student-onnx", "pruned-onnx")
        tolerance = 0.02 if is_int8 else 1e-4  # int8 differs between processors
        pd.testing.assert_frame_equal(*map(pd.DataFrame, (found, expected)), atol=tolerance)
        if folder.endswith("run"):
            assert "Report: " in command("report", "--run", folder)


def test_an_export_s_own_predict_py_gives_the_answers_that_it_gave():
    if not (path := Path("other-answers.json")).exists():
        pytest.skip("release 1 had no ONNX exports")
    stored = json.loads(path.read_text())
    for folder in ("multilabel-onnx", "span-onnx"):
        table, expected = stored[folder]
        rows = pd.read_json(table, lines=True).head(len(expected)).iloc[:, :-1]
        lines = "".join("\t".join(row) + "\n" for row in rows.to_numpy())
        printed = subprocess.check_output(
            [sys.executable, f"{folder}/predict.py"], input=lines, text=True
        )
        found = pd.json_normalize(list(map(json.loads, printed.splitlines())))
        found.columns = found.columns.str.replace("probabilities.", "probability_")
        pd.testing.assert_frame_equal(found, pd.DataFrame(expected), atol=1e-4)


def test_a_teacher_s_stored_labels_serve_again(command, monkeypatch):
    if not (stored := sorted(Path("records/teacher-labels").glob("*"))):
        pytest.skip("release 1 had no teachers")
    monkeypatch.delattr("tfbert.distillation.label_stream.LabelStream._ask_teachers")
    flags = "--model=model", "--num_train_steps=1", "--teacher_texts=64", "--baselines=false"
    command("distill", "--teacher=multilabel-run", *flags)
    assert sorted(Path("records/teacher-labels").glob("*")) == stored
