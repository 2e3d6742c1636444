"""Labels that are numbers: their range, their outliers, and differences too small to claim."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfbert
from tests import toys
from tfbert.kinds.confidence_intervals import Estimate
from tfbert.kinds.regression import find_outliers
from tfbert.reports.verdict import judge_gap

ROWS = pd.DataFrame(toys.reviews(300), columns=["text", "label"]).drop_duplicates("text")
SHARES = ROWS.assign(label=ROWS["label"].map({"bad": 0.1, "fair": 0.5, "good": 0.9}))


def test_predictions_stay_within_the_train_labels_in_the_run_and_its_exports(command, toy_model):
    SHARES.to_csv("t.csv")
    flags = "--kind=regression", "--num_train_steps=0", "--output_dir=run"
    command("finetune", "--model", toy_model, "--data=t.csv", *flags)
    texts = ["awful stale", "great fresh"]
    assert tfbert.load_run("run").predict(texts)["prediction"].tolist() == [0.1, 0.9]

    for name in ("onnx", "savedmodel"):
        command("export", "--run=run", "--format", name, "--output_dir", name)
    assert tfbert.load_run("onnx").predict(texts)["prediction"].tolist() == [0.1, 0.9]
    saved = tf.saved_model.load("savedmodel")
    served = saved.signatures["serving_default"](text=tf.constant(texts))
    np.testing.assert_allclose(served["prediction"], [0.1, 0.9], rtol=1e-6)


def test_outliers_are_named_by_their_lines_and_are_the_only_advice(command, toy_model):
    table = SHARES.reset_index(drop=True)
    table.loc[[3, 40, 200], "label"] = 99999
    table.to_csv("t.csv")
    flags = "--kind=regression", "--num_train_steps=0"
    printed = " ".join(command("finetune", "--model", toy_model, "--data=t.csv", *flags).split())
    assert "except for 99999 in 3 rows (t.csv, line 5, 42, 202)" in printed
    assert "dominated by 3 outliers" in printed
    assert "stronger encoder" not in printed


@pytest.mark.parametrize("seed", range(5))
def test_a_long_tail_or_mostly_zeros_are_no_outliers(seed):
    rng = np.random.default_rng(seed)
    prices = rng.lognormal(3, 1.5, 2000)
    refunds = prices * (rng.random(2000) < 0.03)
    assert not find_outliers(prices).any()
    assert not find_outliers(refunds).any()


@pytest.mark.parametrize(
    ("gap", "words"),
    [(1e-4, "is no better than"), (-1e-4, "is no better than"), (2e-3, "beats")],
)
def test_a_difference_that_prints_as_zero_decides_nothing(gap, words):
    resamples = gap * np.linspace(0.5, 1.5, 1000)
    assert judge_gap(Estimate(gap, resamples), texts=400) == words
