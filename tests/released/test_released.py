"""What a release stored still opens, and what it offered is still there. See keep.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfbert
from tests.outputs import metrics, weights
from tests.released.keep import answers, answers_to, public_api
from tfbert.runs.start import load_start

RELEASES = sorted(Path(__file__).parent.glob("v*"))


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda folder: folder.name)
def _in_a_copy(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)


def test_no_public_name_flag_or_choice_has_gone():
    released = set(Path("api.txt").read_text().splitlines())
    assert "FinetuneSettings.pooling=mean" in released
    assert released - public_api() == set()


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
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5, err_msg=name)


def test_pretraining_records_train_to_the_same_scores(command):
    given = ["--model=model", "--records=pretraining-records", "--num_train_steps=2"]
    command("pretrain", *given, "--output_dir=again")
    found, expected = (pd.json_normalize(metrics(run)) for run in ("again", "pretraining-run"))
    pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-4)


@pytest.mark.parametrize("export", ["huggingface", "kerashub"])
def test_an_export_reads_back_as_the_runs_encoder(export):
    found = load_start(tfbert.FinetuneSettings(model=export)).bert.weights
    np.testing.assert_equal(found, {k: v for k, v in weights("run").items() if k[:5] == "bert/"})


def test_other_kinds_students_and_onnx_exports_give_the_answers_that_they_gave(command):
    if not (path := Path("other-answers.json")).exists():
        pytest.skip("release 1 had none of these")
    for folder, (table, expected) in json.loads(path.read_text()).items():
        found = answers_to(folder, table)
        tolerance = 0.02 if folder == "student-onnx" else 1e-4  # int8 differs between processors
        pd.testing.assert_frame_equal(*map(pd.DataFrame, (found, expected)), atol=tolerance)
        if folder.endswith("run"):
            assert "Report: " in command("report", "--run", folder)


def test_a_teacher_s_stored_labels_serve_again(command, monkeypatch):
    if not (stored := sorted(Path("records/teacher-labels").glob("*"))):
        pytest.skip("release 1 had no teachers")
    monkeypatch.delattr("tfbert.training.distillation.labelling.Lesson._labels")
    flags = "--model=model", "--num_train_steps=1", "--teacher_texts=64", "--baselines=false"
    command("distill", "--teacher=multilabel-run", *flags)
    assert sorted(Path("records/teacher-labels").glob("*")) == stored
