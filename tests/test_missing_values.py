"""Every library's missing value is an empty text, in each interface that takes Python objects."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tfbert
from tests.toy_runs import SAME, TEA, make_run
from tfbert.runtime.serving import ServedModel

MISSING = [
    None,
    float("nan"),
    np.float32("nan"),
    np.longdouble("nan"),
    np.datetime64("NaT", "s"),
    np.timedelta64("NaT", "s"),
    np.ma.masked,
    pd.NA,
    pd.NaT,
    Decimal("NaN"),
    pa.scalar(None, pa.string()),
]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("missing")
    run = make_run(folder / "run", tasks=(TEA, SAME))
    return tfbert.export(tfbert.ExportSettings(run=run, format="onnx", output_dir=folder / "onnx"))


@pytest.mark.parametrize(
    ("task", "make_row"),
    [
        ("tea", lambda cell: cell),
        ("same", lambda cell: ("tea", cell)),
        ("same", lambda cell: {"a": cell, "b": "jam"}),
    ],
    ids=["text", "tuple", "dict"],
)
def test_an_export_and_load_run_read_a_missing_value_as_empty(export, task, make_row):
    rows = [make_row(cell) for cell in MISSING]
    empty_rows = [make_row("")] * len(rows)
    served = ServedModel(export)
    assert served(rows, task) == served(empty_rows, task)
    loaded = tfbert.load_run(export)
    assert loaded.predict(rows, task=task).equals(loaded.predict(empty_rows, task=task))


def test_a_value_that_is_only_false_is_not_missing(export):
    model = ServedModel(export)
    assert model([0, False, 0.0, np.False_], "tea") == model(["0", "False", "0.0", "False"], "tea")


def test_an_estimator_reads_a_missing_text_as_empty(toy_model):
    embedder = tfbert.BertEmbedder(toy_model).fit(["tea"])
    expected = embedder.transform([""] * len(MISSING))
    np.testing.assert_array_equal(embedder.transform(MISSING), expected)


@pytest.mark.parametrize("estimator", [tfbert.BertClassifier, tfbert.BertRegressor])
@pytest.mark.parametrize("label", [None, np.nan, pd.NA, pd.NaT], ids=str)
def test_an_estimator_refuses_a_missing_label(estimator, label):
    with pytest.raises(ValueError, match="Give every text its label"):
        estimator().fit(["tea", "jam", "soup"], [1, 0, label])
