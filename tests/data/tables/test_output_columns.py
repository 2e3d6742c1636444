"""--output_columns chooses the columns that are written, and their order."""

from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from tfbert.data.tables import read_table
from tfbert.data.tables.new_columns import NewColumns, write_with_new_columns
from tfbert.runtime.errors import TfbertError

FRAME = pd.DataFrame({"id": ["a", "b"], "text": ["tea", "mud"], "prediction": ["x", "y"]})
TYPES = {"prediction": pa.string(), "probability": pa.float64()}
WRITERS = {
    "csv": partial(FRAME.to_csv, index=False),
    "parquet": FRAME.to_parquet,
    "xlsx": partial(FRAME.to_excel, index=False),
}
READERS = {
    "csv": pd.read_csv,
    "jsonl": partial(pd.read_json, lines=True),
    "parquet": pd.read_parquet,
    "xlsx": pd.read_excel,
}


def write_chosen(data, output, names):
    table = read_table(data, ["text"])
    places = [place for place, _ in table.rows()]
    new = NewColumns(TYPES, zip(places, [("good", 0.75), ("bad", 0.25)], strict=True))
    write_with_new_columns(Path(output), table, new, count=2, output_columns=names)


@pytest.mark.parametrize("source", WRITERS)
@pytest.mark.parametrize("target", READERS)
@pytest.mark.parametrize(
    "expected",
    [
        {"probability": [0.75, 0.25], "id": ["a", "b"], "prediction": ["good", "bad"]},
        {"probability": [0.75, 0.25]},
        {"input_prediction": ["x", "y"]},
    ],
    ids=["mixed", "only new", "only given"],
)
def test_only_the_named_columns_are_written_in_their_order(source, target, expected, capsys):
    WRITERS[source](f"t.{source}")
    write_chosen(f"t.{source}", f"o.{target}", list(expected))
    written = READERS[target](f"o.{target}")
    assert list(written.to_dict("list").items()) == list(expected.items())
    assert ("is written as" in capsys.readouterr().err) == ("input_prediction" in expected)


def test_parquet_keeps_the_types_of_the_chosen_columns_and_forgets_the_others():
    frame = FRAME.assign(n=pd.array([1, None], "Int8")).set_index("id")
    frame.to_parquet("t.parquet")
    write_chosen("t.parquet", "o.parquet", ["n", "prediction"])
    assert pd.read_parquet("o.parquet")["n"].dtype == "Int8"
    described = parquet.read_schema("o.parquet").pandas_metadata
    assert [column["name"] for column in described["columns"]] == ["n"]
    assert described["index_columns"] == []


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["id", "score"], "'score'.*'id', 'text', 'input_prediction'.*'prediction', 'probability'"),
        (["id", "ID"], "'ID' twice"),
    ],
)
def test_a_wrong_name_is_refused_before_any_row_is_predicted(names, message):
    def predict():
        pytest.fail("A row was asked for.")
        yield

    FRAME.to_parquet("t.parquet")
    table = read_table("t.parquet", ["text"])
    with pytest.raises(TfbertError, match=message):
        write_with_new_columns(Path("o.parquet"), table, NewColumns(TYPES, predict()), 2, names)
    assert not Path("o.parquet").exists()
