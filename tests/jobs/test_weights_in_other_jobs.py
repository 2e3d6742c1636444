"""--weight_column in distillation and pretraining, and in the hint at a column of dates."""

from pathlib import Path

import numpy as np
import pandas as pd

from tests import toys
from tfbert.data.records.record_set import RecordSet

ROWS = list(dict(toys.reviews(200, seed=3)).items())


def test_a_student_weighs_the_labelled_rows_and_counts_other_texts_as_1(
    command, toy_model, toy_run, monkeypatch
):
    rows = [(text, label, 5 if label == "good" else 1) for text, label in ROWS]
    toys.write_table(Path("t.csv"), ["text", "label", "weight"], rows)
    Path("more.txt").write_text("great jam jam jam\nstale jam jam jam\n")
    transfer_sets = []
    train_weights = RecordSet.train_weights

    def note_transfer_set(records, task, deduplicate):
        weights = train_weights(records, task, deduplicate)
        if records.train(task).soft_labels is not None:
            transfer_sets.append((records, task, weights))
        return weights

    monkeypatch.setattr(RecordSet, "train_weights", note_transfer_set)
    flags = ["--data", "t.csv", "--weight_column", "weight", "--unlabelled_data", "more.txt"]
    command("distill", "--teacher", toy_run, "--model", toy_model, "--num_train_steps", 5, *flags)

    records, task, weights = transfer_sets[-1]
    given = records.rows("train", task)["weight"]
    np.testing.assert_allclose(weights[: len(given)], given / given.mean(), rtol=1e-5)
    assert len(weights) > len(given)
    np.testing.assert_allclose(weights[len(given) :], 1, rtol=1e-5)


def test_pretraining_leaves_out_rows_of_weight_0_and_refuses_plain_text(
    command, refused, toy_model
):
    rows = [(text, label, index % 2) for index, (text, label) in enumerate(ROWS[:100])]
    toys.write_table(Path("t.csv"), ["text", "label", "weight"], rows)
    flags = ["--model", toy_model, "--pretraining", "--weight_column", "weight"]
    assert "left out 50 rows with the weight 0" in command(
        "make_records", "--data", "t.csv", *flags
    )
    Path("t.txt").write_text("great tea.\nstale jam.\n\nplain soup.\nokay bread.\n")
    assert "--weight_column is for a table" in refused("make_records", "--data", "t.txt", *flags)


def test_the_weights_are_not_suggested_as_dates(command, toy_model):
    table = pd.DataFrame(ROWS, columns=["text", "label"])
    table.assign(time=1_600_000_000 + 90_000 * table.index).to_csv("t.csv", index=False)
    arguments = ["make_records", "--data", "t.csv", "--model", toy_model]
    assert "--time_column time" in command(*arguments)
    assert "--time_column" not in command(*arguments, "--weight_column", "time")
