"""A user's table is written again as it came, with new columns after its own."""

import codecs
import datetime
import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests import toys
from tfbert.data.tables import read_table
from tfbert.data.tables.new_columns import NewColumns, write_with_new_columns


def add_column(data, output, names=("text",), top=()):
    """Writes a table as `predict` and `review` do, with each row's place in a column `new`."""
    table = read_table(data, names)
    order = [*top, *(place for place, _ in table.rows() if place not in top)]
    new = NewColumns({"new": pa.int64()}, [(place, [place]) for place in order], top)
    write_with_new_columns(Path(output), table, new, count=len(order))


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        (
            [{"text": "tea", "label": "A", "answer": each} for each in ("reject", "ignore")],
            ["text"],
        ),
        (
            [
                {"id": 1, "annotation_id": n, "annotator": n, "text": "tea", "label": n}
                for n in "ab"
            ],
            ["text"],
        ),
        ([{"messages": [{"role": "user", "content": "tea"}]}], ["text"]),
        ([{"text": "tea", "label": {"a": 1, "b": 0}}], ["text"]),
        ([{"doc": {"body": "tea"}}], ["doc.body"]),
    ],
    ids=["Prodigy", "Label Studio", "chat", "marks", "nested"],
)
def test_no_adapter_changes_or_adds_a_cell(rows, names):
    add_column(toys.write_lines(Path("t.jsonl"), rows), "o.jsonl", names)
    written = list(map(json.loads, Path("o.jsonl").read_text().splitlines()))
    assert written == [row | {"new": n} for n, row in enumerate(rows, 1)]


def test_rows_some_levels_down_keep_the_values_around_them():
    data = toys.write_lines(Path("t.jsonl"), [{"id": 7, "parts": [{"id": 1, "text": "tea"}]}])
    add_column(data, "o.jsonl")
    expected = {"id": 1, "text": "tea", "parent.id": 7, "new": 1}
    assert json.loads(Path("o.jsonl").read_text()) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_csv_has_a_byte_order_mark_if_the_input_had(encoding):
    Path("t.csv").write_text("text,n\nthé,1\n", encoding)
    add_column("t.csv", "o.csv")
    mark = b"" if encoding == "utf-8" else codecs.BOM_UTF8
    assert Path("o.csv").read_bytes() == mark + "text,n,new\r\nthé,1,2\r\n".encode()


def test_moved_parquet_rows_keep_their_index_and_their_types():
    count = 5000
    frame = pd.DataFrame({"text": [f"tea {n}" for n in range(count)]})
    frame["n"] = pd.array(range(count), "Int16")
    frame.set_axis(pd.RangeIndex(100, 100 + count, name="id")).to_parquet("t.parquet")
    add_column("t.parquet", "o.parquet", top=[4097, 1, 2048])
    written = pd.read_parquet("o.parquet")
    assert written["new"][:5].tolist() == [4097, 1, 2048, 2, 3]
    assert sorted(written["n"]) == list(range(count))
    assert written["n"].tolist() == (written["new"] - 1).tolist() == (written["id"] - 100).tolist()
    assert written["n"].dtype == "Int16"


def test_the_timestamps_that_spark_writes_stay_int96():
    end = datetime.datetime(9999, 12, 31)
    table = pa.table({"text": ["tea"], "until": [end]})
    parquet.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True)
    add_column("t.parquet", "o.parquet")
    written = parquet.ParquetFile("o.parquet", coerce_int96_timestamp_unit="us")
    assert written.schema.column(1).physical_type == "INT96"
    assert written.read()["until"].to_pylist() == [end]


@pytest.mark.parametrize("start", [0, 100])
def test_an_unnamed_index_follows_its_rows(start):
    frame = pd.DataFrame({"text": ["tea", "jam", "soup"]}, pd.RangeIndex(start, start + 3))
    frame.to_parquet("t.parquet")
    add_column("t.parquet", "o.parquet", top=[3])
    written = pd.read_parquet("o.parquet")
    assert list(written) == ["text", "new"]
    assert written.index.tolist() == [start + 2, start, start + 1]
    assert written["text"].to_dict() == frame["text"].to_dict()
    add_column("t.parquet", "unmoved.parquet")
    assert parquet.read_schema("unmoved.parquet").names == ["text", "new"]


def test_int96_timestamps_keep_their_nanoseconds_or_are_counted(capsys):
    times = pa.array([1711886400123456789], pa.timestamp("ns"))
    nested = pa.array([[{"at": 1}]], pa.list_(pa.struct({"at": pa.timestamp("ns")})))
    table = pa.table({"text": ["tea"], "at": times, "visits": nested})
    parquet.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True)
    add_column("t.parquet", "o.parquet")
    assert parquet.read_table("o.parquet").drop_columns("new").equals(table)
    assert not capsys.readouterr().out

    table = table.append_column("until", [[datetime.datetime(9999, 12, 31)]])
    parquet.write_table(table, "far.parquet", use_deprecated_int96_timestamps=True)
    add_column("far.parquet", "cut.parquet")
    assert "2 timestamps got cut to microseconds" in capsys.readouterr().out


def test_a_time_past_the_year_9999_is_kept():
    times = pa.array([253402300800000, 0], pa.timestamp("ms"))
    days = pa.array([[2932897], []], pa.list_(pa.date32()))
    parquet.write_table(pa.table({"text": ["tea", "jam"], "at": times, "days": days}), "t.parquet")
    add_column("t.parquet", "o.parquet")
    written = parquet.read_table("o.parquet")
    assert written.drop_columns("new").equals(parquet.read_table("t.parquet"))
    add_column("t.parquet", "o.jsonl")
    first = json.loads(Path("o.jsonl").read_text().splitlines()[0])
    assert (first["at"], first["days"]) == ("10000-01-01T00:00:00.000", ["10000-01-01"])


def test_a_dataframe_keeps_its_types():
    frame = pd.DataFrame({"text": ["tea"], "n": pd.array([None], "Int32")})
    add_column(frame, "o.parquet")
    assert parquet.read_schema("o.parquet").types == [pa.string(), pa.int32(), pa.int64()]
