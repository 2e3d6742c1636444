"""A multitask run with the studies' methods, from its flags to its report and its predictions."""

import json

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy.stats import pearsonr

import tfbert
from tests import toys
from tests.outputs import curves, metrics


@pytest.fixture(scope="module")
def run(tmp_path_factory, toy_model, multitask_records):
    settings = tfbert.FinetuneSettings(
        model=toy_model,
        records=multitask_records,
        output_dir=tmp_path_factory.mktemp("runs") / "several",
        head="mlp",
        pooling="mean",
        loss_weighting="uncertainty",
        smart="random",
        task_prefix="word",
        learning_rate=3e-3,
        num_train_steps=200,
    )
    return tfbert.finetune(settings)


def test_the_overall_score_takes_each_task_s_own_metric(run):
    dev = metrics(run)["dev"]
    own = [dev["tea"]["macro_f1"], dev["same"]["accuracy"], (dev["score"]["pearson"] + 1) / 2]
    assert dev["overall"] == pytest.approx(np.mean(own))
    assert list(metrics(run)["test"]) == ["tea", "same", "overall"]


def test_the_curves_and_the_report_cover_every_task(run):
    train = curves(run, "train")
    for task in ("tea", "same", "score"):
        assert min(train[f"{task}/smart"].values()) > 0
        first, *_, last = train[f"{task}/loss_weight"].values()
        assert first == pytest.approx(0.5, abs=0.01) != last
        assert f"{task}/loss" in curves(run, "dev")
    page = (run / "report.html").read_text(encoding="utf-8")
    parts = ["<h2>score", "false positives", "false negatives", "Predicted against true"]
    assert [part for part in [*parts, "Furthest from the truth"] if part not in page] == []


def test_predict_sees_what_training_saw_prefix_and_all(command, run, multitask_records):
    # Most of these pairs fill their records, so the prefix pushes a token out.
    flags = ("--run", run, "--data", multitask_records.parent / "dev.csv", "--task=score")
    command("predict", *flags, "--output_file=out.csv")
    out = pd.read_csv("out.csv")
    assert list(out) == ["a", "b", "same", "length", "prediction"]
    stored = metrics(run)["dev"]["score"]["pearson"]
    assert pearsonr(out["length"], out["prediction"]).statistic == pytest.approx(stored, abs=1e-4)
    heads = json.loads((run / "run.json").read_text())["model"]["heads"]
    assert [toys.TOKENS[head["prefix_id"]] for head in heads] == ["tea", "this", "s"]


def test_a_label_column_needs_its_task(refused, run, toy_table):
    assert "--task one of: tea, same, score" in refused(
        "evaluate", "--run", run, "--data", toy_table, "--label=label"
    )


def test_a_sampled_task_with_no_weight_learns_nothing(command, toy_model, multitask_records):
    command(
        *("finetune", "--model", toy_model, "--records", multitask_records, "--output_dir=run"),
        *("--task_sampling=size", "--task_weights", "same=0", "--task_prefix=token"),
        *("--num_train_steps=12", "--train_batch_size=1", "--recipe=google"),
    )
    weights = load_file("run/model.safetensors")
    assert weights["heads/tea/output/bias"].all()
    assert not weights["heads/same/output/bias"].any()
    assert len(weights["bert/embeddings/word_embeddings"]) == len(toys.TOKENS) + 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--task_weights", "tee=1"], "names 'tee', but the tasks are tea, same, score"),
        (["--task_weights", "2"], "NAME=NUMBER"),
        (["--task_weights", "tea=-1"], "a number from 0 up"),
        (["--task_weights", "tea=1", "--loss_weighting=sum"], "needs --loss_weighting fixed"),
        (["--smart_weight=2"], "needs --smart random or adversarial"),
    ],
)
def test_a_flag_that_cannot_work_is_refused(refused, toy_model, multitask_records, flags, message):
    assert message in refused(
        "finetune", "--model", toy_model, "--records", multitask_records, *flags
    )
