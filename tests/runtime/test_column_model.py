"""An export's model of columns gives what `predict` writes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests import toys
from tests.exports.onnx_helpers import EVERY_KIND, exported
from tests.runtime.column_helpers import assert_same_table, make_rows, predict_table
from tests.toy_runs import NAMES, SHORT, TEA, make_run
from tfbert.runtime import export_snapshot
from tfbert.runtime.column_model import load_columns
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.serving import ServedModel

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of the texts that are cut


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every_kind")
    return exported(make_run(folder / "run", tasks=EVERY_KIND), folder / "out")


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"top_k": 2, "min_confidence": 0.6, "explain": True},
        {"output_columns": ["tea_confidence", "id", "names_prediction"]},
        {"task": "same", "min_confidence": 1},
        {"task": "answer", "top_k": 9},
        *({"task": task.name} for task in EVERY_KIND),
    ],
    ids=str,
)
def test_names_types_and_values_are_those_of_predict(every_kind, flags):
    rows = make_rows()
    expected = predict_table(every_kind, rows, **flags)
    model = load_columns(every_kind, **flags)
    assert_same_table(model(rows), expected)
    assert_same_table(model(rows.slice(0, 0)), expected.slice(0, 0))


def test_tasks_whose_texts_are_absent_are_skipped(every_kind):
    rows = make_rows().select(["b", "a"]).rename_columns(["b", "A"])
    assert_same_table(load_columns(every_kind)(rows), predict_table(every_kind, rows))


def test_a_list_of_words_gets_tags(every_kind):
    rows = pa.table({"text": [["great", "tea"], None, ["jam"]]})
    found = load_columns(every_kind, task="names")(rows)
    assert found["prediction"].type == pa.list_(pa.string())
    assert_same_table(found, predict_table(every_kind, rows, task="names"))


def test_a_text_may_be_the_field_of_a_struct():
    export = exported(make_run(tasks=(replace(NAMES, text=("note.words",)),)))
    rows = pa.table({"note": [{"words": ["great", "tea"]}, {"words": None}, {"words": ["jam"]}]})
    expected = predict_table(export, rows, output_columns=["prediction"])
    assert_same_table(load_columns(export, output_columns="prediction")(rows), expected)


def test_the_export_s_threshold_and_detector_apply_to_many_rows(toy_run):
    export = exported(toy_run, target_precision=0.9)
    texts = [text for text, _ in toys.reviews(2100)]
    rows = pa.table({"text": [*texts, "茶 😀", None]})
    expected = predict_table(export, rows, unfamiliar=True)
    assert {"abstained", "unfamiliar"} <= set(expected.schema.names)
    load_columns(export)(rows.slice(0, 1))  # it is loaded before the detector is asked for
    assert_same_table(load_columns(export, unfamiliar=True)(rows), expected)


def test_an_encoder_gives_its_embeddings():
    export = exported(make_run(), encoder_only=True)
    found = load_columns(export)(pa.table({"text": SHORT}))["embedding"]
    expected = [row["embedding"] for row in ServedModel(export)(SHORT)]
    assert found.type == pa.list_(pa.float32())
    np.testing.assert_allclose(found.to_pylist(), expected, atol=1e-6)


def test_each_form_of_table_comes_back_in_that_form(every_kind):
    model = load_columns(every_kind, min_confidence=0.6)
    rows = make_rows()
    expected = model(rows)
    assert model(rows.to_pydict()) == expected.to_pydict()
    assert list(model.map_batches(rows.to_batches())) == expected.to_batches()

    frame = rows.to_pandas().set_axis([7] * len(rows))
    found = model(frame)
    assert list(frame) == rows.schema.names
    assert found.index.equals(frame.index)
    assert found["same_prediction"].dtype == "Int64"
    assert found["same_prediction"].isna().any()
    assert_same_table(pa.Table.from_pandas(found, expected.schema), expected)
    assert model(frame[:0]).dtypes.equals(found.dtypes)


def test_a_table_without_rows_does_not_load_the_model(monkeypatch):
    monkeypatch.setattr(export_snapshot, "_LOADED_MODELS", {})
    monkeypatch.setattr(export_snapshot, "ServedModel", None)
    found = load_columns(exported(make_run()))({"text": []})
    assert list(found) == ["text", "prediction", *(f"probability_{name}" for name in TEA.classes)]


@pytest.mark.parametrize(
    ("flags", "table", "message"),
    [
        ({"task": "soup"}, {"text": []}, "no task 'soup'"),
        ({"top_k": 0}, {"text": []}, "at least 1"),
        ({"threads": 0}, {"text": []}, "threads is 0"),
        ({"task": "price", "top_k": 2}, {"text": []}, "gives no probabilities"),
        ({"task": "names", "explain": True}, {"text": []}, "has no --explain"),
        ({"task": "same"}, {"a": []}, "reads 'a', 'b', and the table has 'a'"),
        ({"output_columns": ["score"]}, {"text": []}, "no column 'score'"),
        ({"task": "tea"}, {"text": [], "prediction": []}, "'prediction' twice"),
        ({}, {"text": "tea"}, "each column as a list"),
        ({}, {"a": ["tea"], "b": []}, "same length"),
        ({}, pd.Series(["tea"]), "not a Series"),
    ],
)
def test_a_mistake_is_refused(every_kind, flags, table, message):
    with pytest.raises(TfbertError, match=message):
        load_columns(every_kind, **flags)(table)
