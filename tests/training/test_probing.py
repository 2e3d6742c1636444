"""A new head starts from a linear probe on the frozen encoder, and a trained one carries over."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import tfbert
from tests import toys
from tests.outputs import metrics, weights

KERNEL = "heads/label/output/kernel"


def table(rows, name="t.csv"):
    return toys.write_table(Path(name), ["text", "label"], rows)


def test_a_head_starts_as_the_fit_to_the_frozen_vectors(command, toy_model, toy_table):
    flags = ["--data", toy_table, "--model", toy_model, "--max_seq_length=16", "--pooling=mean"]
    flags.append("--ngrams=false")
    command("finetune", *flags, "--num_train_steps=0", "--calibrate=false", "--output_dir=run")
    train = pd.read_parquet("records/reviews/label/train.parquet").drop_duplicates("text")
    model = tfbert.load_run("run")
    x = model.embed(train["text"])
    x = (x - x.mean(axis=0)) / np.linalg.norm(x - x.mean(axis=0), axis=1).mean()
    expected = LogisticRegression(C=10, tol=1e-8).fit(x, train["label"]).predict_proba(x)
    np.testing.assert_allclose(model.predict(train).iloc[:, 1:], expected, atol=0.01)

    # The temperature is in the head, and the same records serve again.
    command("finetune", *flags, "--num_train_steps=0", "--output_dir=calibrated")
    ratios = weights("calibrated")[KERNEL] / weights("run")[KERNEL]
    np.testing.assert_allclose(ratios, ratios[0, 0], rtol=1e-5)
    assert metrics("calibrated")["dev"]["label"]["loss"] < metrics("run")["dev"]["label"]["loss"]
    assert os.listdir("records") == ["reviews"]


def test_a_few_rows_are_all_trained_on_and_cross_validated(command, toy_model):
    flags = ["--data", table(toys.reviews(45)), "--model", toy_model, "--max_seq_length=16"]
    assert "--dev_share 0 --test_share 0" in command("make_records", *flags, "--output_dir=r")
    printed = command("finetune", *flags, "--num_train_steps=2", "--output_dir=run")
    assert "45 train, 0 dev, 0 test" in printed
    assert "On 45 cross-validation rows" in printed
    assert "N-grams alone" in printed
    rows = pd.read_parquet("run/outputs/label/cross-validation.parquet")
    assert set(rows["fold"].value_counts()) == {9}
    accuracy = (np.stack(rows["output"]).argmax(axis=1) == rows["label"]).mean()
    assert metrics("run")["cross-validation"]["overall"] == pytest.approx(accuracy)
    # A random head has no fit to judge, so it keeps its dev and test rows.
    assert "4 dev, 4 test" in command("finetune", *flags, "--num_train_steps=0", "--recipe=google")


def test_a_new_class_leaves_the_others_as_they_were(command, toy_run, toy_model):
    rows = toys.reviews(200, seed=3) + [
        (f"x y {c} {d}", "cryptic") for c in "abcdef" for d in "ghijklm"
    ]
    flags = [
        "--data",
        table(rows),
        "--max_seq_length=16",
        "--num_train_steps=0",
        "--calibrate=false",
    ]
    printed = command("finetune", "--model", toy_run, *flags, "--output_dir=run")
    assert "the head of the task (3 of its 4 outputs)" in printed
    np.testing.assert_equal(weights("run")[KERNEL][:, [0, 2, 3]], weights(toy_run)[KERNEL])
    assert metrics("run")["test"]["overall"] > 0.9


def test_a_head_that_is_fitted_to_unreadable_texts_answers_with_the_priors(command, toy_model):
    rows = [(chr(0x4E00 + n), "common" if n % 4 else "rare") for n in range(200)]
    flags = ["--data", table(rows), "--max_seq_length=16", "--calibrate=false", "--output_dir=run"]
    command("finetune", "--model", toy_model, *flags, "--num_train_steps=0")
    answer = tfbert.load_run("run").predict(["茶"])
    assert answer["probability_rare"][0] == pytest.approx(0.25, abs=0.01)
