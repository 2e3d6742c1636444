"""Multi-label tables in which some cells were never filled in."""

import numpy as np
import pandas as pd
import pytest
from keras import ops
from sklearn.metrics import f1_score, log_loss

import tfbert
from tests import toys
from tests.kinds.rows import gathered
from tests.outputs import metrics
from tfbert.kinds.multilabel import KIND, UNKNOWN
from tfbert.runtime.task import Task

U = UNKNOWN
TASK = Task("t", kind="multilabel", classes=("a", "b"))


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([1, 0, 1, 0], [0, 1, "", ""], [[1, 0], [0, 1], [1, U], [0, U]]),
        # Each row was judged for one label.
        ([1, 0, "", ""], ["", "", 1, 0], [[1, U], [0, U], [U, 1], [U, 0]]),
        # Only one column writes its zeros out.
        ([1, 0, "", 1], ["", "x", "x", "x"], [[1, 0], [0, 1], [U, 1], [1, 1]]),
        # In a sheet of x or nothing, a zero marks a text with none of the labels.
        (["x", "", 0, "x"], ["", "x", "", "x"], [[1, 0], [0, 1], [0, 0], [1, 1]]),
        ([1, "", 0, 1], ["", 1, 0, 1], [[1, 0], [0, 1], [0, 0], [1, 1]]),
    ],
)
def test_a_blank_is_unknown_only_in_a_column_that_writes_its_zeros_out(a, b, expected):
    table = pd.DataFrame({"text": list("wxyz"), "a": a, "b": b}, dtype=object)
    rows = gathered(table, label=("a", "b"))
    assert np.stack(rows.frame["label_id"]).tolist() == expected


def test_a_wholly_blank_column_beside_columns_with_zeros_is_unknown():
    table = pd.DataFrame({"text": ["x", "y"], "a": [1, 0], "b": [0, 1], "c": ["", ""]})
    rows = gathered(table, label=("a", "b", "c"))
    assert np.stack(rows.frame["label_id"]).tolist() == [[1, 0, U], [0, 1, U]]


def test_an_unknown_label_has_no_loss():
    labels = np.array([[1, U], [0, 1]], np.int8)
    logits = np.array([[2.0, 5.0], [-1.0, 0.5]], np.float32)
    chances = 1 / (1 + np.exp(-logits))
    first = log_loss([1], chances[0, :1], labels=[0, 1], normalize=False)
    second = log_loss([0, 1], chances[1], normalize=False)
    np.testing.assert_allclose(
        KIND.compute_losses(TASK, labels, logits), [first, second], rtol=1e-5
    )
    trained = KIND.compute_training_loss(None, ops.array(logits), ops.array(labels), ops)
    np.testing.assert_allclose(trained, [first, second], rtol=1e-5)


def test_a_label_that_most_rows_lack_is_learned_and_scored_on_the_others(command, toy_model):
    texts = pd.Series([text for text, _ in toys.reviews(600)]).drop_duplicates()
    truth = pd.DataFrame({name: texts.str.contains(name) * 1 for name in ("tea", "jam")})
    table = truth.assign(text=texts, jam=truth["jam"].where(np.arange(len(texts)) % 4 == 0))
    table.to_csv("t.csv")
    flags = "--label", "tea", "jam", "--num_train_steps=2", "--output_dir=run"
    printed = command("finetune", "--model", toy_model, "--data=t.csv", *flags)
    assert f"in {table['jam'].isna().sum()} rows, a label is blank" in printed

    predictions = tfbert.load_run("run").predict(table)
    # Taken as zeros, the blanks would teach that a text with `jam` seldom has the label.
    assert predictions["probability_jam"][truth["jam"].to_numpy() == 1].mean() > 0.8
    test_rows = pd.read_parquet("run/outputs/label/test.parquet")["row"].to_numpy() - 2
    scores = []
    for name in truth:
        known = [row for row in test_rows if pd.notna(table[name].iloc[row])]
        given = [name in predictions["prediction"].iloc[row] for row in known]
        scores.append(f1_score(truth[name].iloc[known], given))
    assert metrics("run")["test"]["label"]["macro_f1"] == pytest.approx(np.mean(scores))
