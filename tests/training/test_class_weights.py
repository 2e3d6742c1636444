"""Class imbalance: the advice for a constant model, and all that class weights must count in."""

import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, recall_score

import tfbert
from tests import toys
from tests.outputs import curves
from tfbert.kinds.class_balance import compute_balancing_weights
from tfbert.kinds.confidence_intervals import bootstrap
from tfbert.runtime.task import Task


def tickets(count, seed):
    """Only a text with `awful` is ever urgent, and most of those are not."""
    rng = np.random.default_rng(seed)
    texts = pd.Series([text for text, _ in toys.reviews(count, seed)]).drop_duplicates()
    is_urgent = texts.str.contains("awful") & (rng.random(len(texts)) < 0.15)
    return pd.DataFrame({"text": texts, "label": np.where(is_urgent, "urgent", "normal")})


def test_a_constant_model_is_advised_class_weights_which_then_find_the_rare_class(
    command, toy_model
):
    tickets(2400, seed=0).to_csv("t.csv")
    flags = "--model", toy_model, "--pooling=mean", "--num_train_steps=0", "--ngrams=false"
    printed = command("finetune", "--data=t.csv", *flags)
    assert "It predicts 'normal' for every row" in " ".join(printed.split())
    [advice] = [line for line in printed.splitlines() if line.startswith("    finetune")]
    assert "--class_weights=balanced" in advice

    printed = command(*shlex.split(advice), "--output_dir=run")
    model = tfbert.load_run("run")
    new = tickets(600, seed=1)
    assert recall_score(new["label"], model.predict(new)["prediction"], pos_label="urgent") > 0.6
    assert "The verdict goes by macro-F1" in " ".join(printed.split())

    # What chooses the checkpoint is the balanced accuracy.
    dev = pd.read_parquet("run/outputs/label/dev.parquet")
    expected = balanced_accuracy_score(dev["label"], np.stack(dev["output"]).argmax(axis=1))
    assert curves("run", "dev")["overall"][0] == pytest.approx(expected)


def test_row_weights_give_each_class_the_same_total():
    labels = np.array([0] * 6 + [2] * 2)
    np.testing.assert_allclose(
        compute_balancing_weights(labels, 1), [8 / 12] * 6 + [8 / 4] * 2, rtol=1e-6
    )


def test_a_rare_class_keeps_its_f1_in_resamples_that_miss_it():
    task = Task("t", classes=("normal", "urgent"))
    labels = np.array([0] * 88 + [1] * 2)
    constant = bootstrap(task, labels, np.zeros(90, int), groups=np.arange(90))["macro_f1"]
    assert constant.resamples.max() < 0.5
    perfect = bootstrap(task, labels, labels, groups=np.arange(90))["macro_f1"]
    assert perfect.interval == (1, 1)
