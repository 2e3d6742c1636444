"""Zero-shot and few-shot runs of `--model auto`, and which of their rows are scored."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfbert
from tests import toys
from tests.few_labels import CLASSES, ROWS, save_encoder, with_labels
from tfbert.auto import candidates, choosing
from tfbert.auto.candidates import Candidate
from tfbert.models.load import ModelHandle


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("models"))


@pytest.fixture
def finetune(command, encoder, monkeypatch):
    monkeypatch.setattr(candidates, "ENGLISH", (Candidate(str(encoder), 1, 16),))
    monkeypatch.setattr(choosing, "measure_flops_per_second", lambda xla: 1e11)
    monkeypatch.setattr(ModelHandle, "vocabulary", toys.VOCABULARY)
    return lambda *flags: command("finetune", "--model=auto", "--output_dir=run", *flags)


def test_names_alone_give_a_run_that_claims_no_score_and_serves(finetune, command):
    ROWS[["text"]].rename(columns={"text": "body"}).to_csv("texts.csv", index=False)
    printed = finetune("--data=texts.csv", "--text=body", *CLASSES)
    page = Path("run/report.html").read_text()
    assert "has no score" in printed
    assert "accuracy" not in page.partition("Settings")[0]
    assert not any(json.loads(Path("run/metrics.json").read_text()).values())

    command("export", "--run=run", "--format=onnx", "--output_dir=served")
    answers = tfbert.load_run("served").predict(list(ROWS["text"]))["prediction"]
    assert np.mean(answers.to_numpy() == ROWS["label"]) > 0.9
    assert all(f"{size} (" in page for size in answers.value_counts())


def test_a_run_without_labels_teaches_a_student_on_its_texts(finetune, command, toy_model):
    ROWS[["text"]].to_csv("texts.csv", index=False)
    finetune("--data=texts.csv", *CLASSES)
    flags = "--num_train_steps=200", "--learning_rate=3e-3", "--pooling=mean"
    command("distill", "--teacher=run", "--model", toy_model, *flags, "--output_dir=student")
    answers = tfbert.load_run("student").predict(ROWS)["prediction"]
    assert np.mean(answers.to_numpy() == ROWS["label"]) > 0.8


def test_folds_find_nothing_in_random_labels(finetune):
    labels = np.random.default_rng(0).choice(list(toys.CUES), 90)
    ROWS.assign(label=pd.Series(labels, ROWS.index[:90])).to_csv("t.csv", index=False)
    assert f"learns from {len(ROWS) - 90} unlabelled" in finetune("--data=t.csv")
    rows = pd.read_parquet("run/outputs/label/cross-validation.parquet")
    assert np.mean(np.stack(rows["output"]).argmax(axis=1) == rows["label"]) < 0.5


def test_chosen_rows_are_learned_from_and_never_scored(finetune):
    reasons = np.resize(["typical", "was uncertain", "was random"], len(ROWS))
    rows = with_labels(90).assign(suggested_label="good", reason=reasons)
    rows.to_csv("t.csv", index=False)
    printed = finetune("--data=t.csv")
    assert "90 train" in printed
    assert "On 30 cross-validation rows" in printed


def test_with_only_chosen_rows_there_is_no_score(finetune):
    with_labels(60).assign(suggested_label="", reason="uncertain").to_csv("t.csv", index=False)
    assert "nothing is known about this model's quality" in finetune("--data=t.csv")
