"""Several label columns of one table: which tasks they become, and how their rows are split."""

import numpy as np
import pandas as pd
import pytest

import tfbert
from tests import toys
from tfbert.data.records.opening import open_record_set
from tfbert.data.records.row_files import name_row_file
from tfbert.runtime.errors import TfbertError


@pytest.fixture
def table():
    frame = pd.DataFrame(toys.reviews(200), columns=["text", "taste"]).drop_duplicates("text")
    rng = np.random.default_rng(0)
    return frame.assign(
        is_new=rng.integers(2, size=len(frame)),
        is_paid=rng.integers(2, size=len(frame)),
        price=rng.random(len(frame)).round(3),
    )


def make_records(table, model, *labels, **flags):
    folder = tfbert.make_records(
        data=table, text="text", label=labels, model=model, output_dir="records", **flags
    )
    return open_record_set(folder, toys.VOCABULARY)


@pytest.mark.parametrize(
    ("labels", "flags", "kinds"),
    [
        (("taste", "is_new"), {}, {"taste": "classification", "is_new": "classification"}),
        (("taste", "price"), {}, {"taste": "classification", "price": "regression"}),
        (("is_new", "is_paid"), {}, {"label": "multilabel"}),
        (
            ("is_new", "is_paid"),
            {"kind": "classification"},
            {"is_new": "classification", "is_paid": "classification"},
        ),
    ],
)
def test_each_column_is_a_task_unless_all_hold_marks(table, toy_model, labels, flags, kinds):
    records = make_records(table, toy_model, *labels, **flags)
    assert {task.name: task.kind for task in records.tasks} == kinds


@pytest.mark.parametrize("split_by", ["text", "row"])
def test_a_row_with_any_of_its_labels_is_in_one_split_for_all_tasks(table, toy_model, split_by):
    table["taste"] = table["taste"].mask(np.arange(len(table)) % 3 == 0)
    table["price"] = table["price"].mask(np.arange(len(table)) % 3 == 1)
    records = make_records(table, toy_model, "taste", "price", split_by=split_by)

    rows = pd.concat(
        pd.read_parquet(records.path / task / name_row_file(split)).assign(task=task, split=split)
        for task in ("taste", "price")
        for split in ("train", "dev", "test")
    )
    assert rows["task"].value_counts().to_dict() == table[["taste", "price"]].count().to_dict()
    assert rows["row"].nunique() == len(table)
    assert rows.groupby("row")["split"].nunique().max() == 1


def test_classes_are_for_one_column(table, toy_model):
    with pytest.raises(TfbertError, match="--classes is for one label column"):
        make_records(table, toy_model, "taste", "is_new", classes=["bad", "fair", "good"])
