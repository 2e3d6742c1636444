"""A folder of parts, or a pattern, is read as one table."""

import gzip
import hashlib
import json
import tracemalloc
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import dataset, parquet

from tfbert.data.checksums import describe_table
from tfbert.data.tables import read_table
from tfbert.data.tables.new_columns import NewColumns, write_with_new_columns
from tfbert.io.output_file import check_output_file
from tfbert.runtime.errors import TfbertError
from tfbert.settings.table import TableOptions

TEA = "text,label\ntea,good\n"
MUD = "text,label\nmud,bad\n"
BOTH = [{"text": "tea", "label": "good"}, {"text": "mud", "label": "bad"}]


def write_files(files, folder="t"):
    """Writes text, bytes, or a dict of columns as Parquet."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            parquet.write_table(pa.table(content), path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)


def read_rows(data="t", **options):
    table = read_table(data, ["text", "label"], TableOptions(**options))
    return [dict(zip(table.header, row, strict=True)) for _, row in table.rows()]


def gzipped(text):
    return gzip.compress(text.encode())


@pytest.mark.parametrize(
    "files",
    [
        {
            "part-0.snappy.parquet": {"other": pa.array([], pa.int8())},
            "part-1.snappy.parquet": {"text": ["tea"], "label": ["good"]},
            "part-2.snappy.parquet": b"",
            "part-10.snappy.parquet": {"label": ["bad"], "text": ["mud"]},
        },
        {
            "part-0.csv.gz": gzipped(""),
            "part-1.csv.gz": gzipped("text,label\n"),
            "part-2.csv.gz": gzipped(TEA),
            "part-10.csv.gz": gzipped("label,text\nbad,mud"),
        },
        {
            "part-0.json": json.dumps(BOTH[0]),
            "part-1.json": "\n",
            "part-2.json": json.dumps(BOTH[1]),
        },
        {"000000000000": TEA, "000000000001": gzipped(MUD)},
        {"000000000000": gzipped(json.dumps(BOTH[0])), "000000000001": json.dumps(BOTH[1])},
        {"0000_part_00": {"text": ["tea", "mud"], "label": ["good", "bad"]}},
    ],
    ids=["Parquet", "CSV", "JSON Lines", "unnamed CSV", "unnamed JSON Lines", "unnamed Parquet"],
)
def test_an_export_is_read_in_order_without_its_markers_and_empty_parts(files, capsys):
    write_files(files)
    markers = ["_SUCCESS", "._SUCCESS.crc", ".part-1.crc", "_metadata", "_started_1", "a_$folder$"]
    write_files(dict.fromkeys(markers, b"\0\1"))
    write_files({"_committed_1": json.dumps({"added": list(files), "removed": ["gone"]})})
    assert read_rows() == BOTH
    assert read_rows("t/*") == BOTH
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
@pytest.mark.parametrize("data", ["t", "t/label=*", "t/*/*/*", "t/**/part-*"])
def test_partitions_come_back_as_arrow_wrote_them(file_format, data, capsys):
    labels = ["007", "7", "a/b=c 100%", "thé+", None]
    rows = [{"text": f"tea {n}", "label": labels[n % 5], "shop": f"0{n % 2}"} for n in range(20)]
    dataset.write_dataset(
        pa.Table.from_pylist(rows),
        "t",
        format=file_format,
        partitioning=["label", "shop"],
        partitioning_flavor="hive",
    )
    assert sorted(read_rows(data), key=lambda row: int(row["text"][4:])) == rows
    assert capsys.readouterr().err == ""


def test_a_column_in_the_file_wins_over_its_folder():
    write_files({"label=1/0.parquet": {"text": ["tea"], "label": [1]}})
    assert read_rows() == [{"text": "tea", "label": 1}]


def test_parts_without_a_header_take_columns():
    write_files({"label=good/part-0.csv": "1,tea\n", "label=poor/part-0.csv": "2,mud\n"})
    assert read_rows(columns=("id", "text")) == [
        {"id": "1", "text": "tea", "label": "good"},
        {"id": "2", "text": "mud", "label": "poor"},
    ]


def test_a_key_that_a_json_part_lacks_is_empty(capsys):
    write_files({"0.jsonl": '{"text": "tea"}', "1.jsonl": json.dumps(BOTH[1])})
    assert read_rows() == [{"text": "tea", "label": None}, BOTH[1]]
    assert "t/0.jsonl lacks 'label'" in capsys.readouterr().err


def test_another_file_is_named_and_left_out(capsys):
    write_files({"0.csv": TEA, "1.csv": MUD, "notes.txt": TEA})
    assert read_rows() == BOTH
    assert "'notes.txt'" in capsys.readouterr().err


@pytest.mark.parametrize("names", [("good/100001", "poor/100002"), ("a=1/x.txt", "a=2/x.txt")])
def test_a_folder_of_classes_is_no_folder_of_parts(names):
    write_files(dict.fromkeys(names, "tea"))
    assert [row["label"] for row in read_rows()] == [name.split("/")[0] for name in names]


ONE_ROW = {"text": ["tea"], "label": [1]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"0.csv": TEA, "1.csv": "text,label,id\na,b,1\n"}, "t/1.csv has other .* it has 'id'"),
        ({"0.csv": TEA, "1.csv": "text,stars\na,1\n"}, "t/1.csv .* lacks 'label', and has 'stars'"),
        ({"0.pq": ONE_ROW, "1.pq": {"text": ["a"]}}, "t/1.pq has other .* lacks 'label'"),
        ({"0.pq": ONE_ROW, "1.pq": ONE_ROW | {"label": ["a"]}}, "t/1.pq .* 'label' as string"),
        ({"0.pq": ONE_ROW, "1.pq": ONE_ROW | {"label": [0.5]}}, "t/1.pq .* 'label' as double"),
        ({"0.jsonl": json.dumps(BOTH[0]), "1.jsonl": '{"a": 1}'}, "t/1.jsonl has other columns"),
        ({"0.csv": TEA, "1.pq": ONE_ROW}, "t/1.pq is Parquet, and t/0.csv is CSV"),
        ({"0.csv": TEA, "a=1/0.csv": TEA}, "t/a=1/0.csv is partitioned by 'a'"),
        ({"0.csv": TEA, "1.csv": MUD + "a,b,c\n"}, "t/1.csv, line 3"),
        ({"0.pq": ONE_ROW, "1.pq": "PAR1 cut"}, "t/1.pq is not a whole"),
        ({"part-0.snappy.orc": "ORC"}, "t/part-0.snappy.orc cannot be a part"),
        ({"0.csv": "", "1.csv": "text,label\n"}, "t has no rows in its 2 parts"),
        ({"_SUCCESS": ""}, "no parts of a table"),
        ({"train.csv": TEA, "test.csv": MUD}, "several splits"),
        ({"2026/0.csv": TEA}, r"a pattern such as 't/\*/\*.csv'"),
        ({"0.csv": TEA, "_temporary/0/1.csv": TEA}, "still running or has failed"),
        ({"0.csv": TEA, "_committed_2": '{"removed": ["0.csv"]}'}, "t/0.csv was replaced"),
    ],
)
def test_what_is_not_one_table_is_refused(files, message):
    write_files(files)
    with pytest.raises(TfbertError, match=message):
        read_rows()


@pytest.mark.parametrize("data", ["t", "t/data", "t/**/*.parquet"])
@pytest.mark.parametrize(
    ("log", "name"), [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_table_with_old_versions_is_refused(data, log, name):
    write_files({"data/0.parquet": ONE_ROW, log: "{}"})
    with pytest.raises(TfbertError, match=f"is a table of {name}"):
        read_rows(data)


def test_places_are_unique_and_messages_name_the_part_and_its_line():
    write_files({"0.csv": 'text,label\n"a\nb",x\n\nc,x\n', "1.csv": "text,label\n", "2.csv": MUD})
    table = read_table("t", ["text"])
    places = [place for place, _ in table.rows()]
    assert places == [1, 3, 4]
    assert table.place(places[1]) == "t/0.csv, line 5"
    assert table.places(places) == "line 2, 5 of '0.csv'; line 2 of '2.csv'"
    assert table.places(places * 3).endswith(" and 4 more")

    write_files({"a=1/0.pq": ONE_ROW, "a=2/0.pq": {"text": ["a", "b"], "label": [1, 2]}}, "p")
    assert read_table("p", ["text"]).place(3) == "p/a=2/0.pq, row 2"


def test_the_end_of_a_part_ends_a_sentence():
    words = "text,label\nAnn,B-PER\nran,O\n\nBo,B-PER\nsat,O\n"
    write_files({"0.csv": words, "1.csv": words})
    assert [row["text"] for row in read_rows()] == [["Ann", "ran"], ["Bo", "sat"]] * 2


def add_places(data, output):
    table = read_table(data, ["text"])
    new = NewColumns({"new": pa.int64()}, ((place, [place]) for place, _ in table.rows()))
    write_with_new_columns(Path(output), table, new, count=0)


def test_parquet_parts_keep_their_schema():
    prices = pa.array([1], pa.decimal128(5, 2))
    small = {"text": ["tea"], "price": prices, "note": [None], "n": pa.array([1], pa.int8())}
    large = {"n": pa.array([300], pa.int16()), "note": [["a"]], "price": prices, "text": ["mud"]}
    write_files({"shop=007/0.parquet": small, "shop=08/0.parquet": large})
    add_places("t", "o.parquet")
    written = parquet.read_table("o.parquet")
    types = [pa.string(), prices.type, pa.list_(pa.string()), pa.int16(), pa.string(), pa.int64()]
    assert written.schema.types == types
    assert written.to_pylist() == [
        {"text": "tea", "price": 1, "note": None, "n": 1, "shop": "007", "new": 1},
        {"text": "mud", "price": 1, "note": ["a"], "n": 300, "shop": "08", "new": 2},
    ]


def test_pandas_reads_the_output_of_its_own_partitions():
    frame = pd.DataFrame({"text": list("abcd"), "n": [1, None, 3, 4], "shop": [1, 1, 2, 2]})
    frame.astype({"n": "Int8", "shop": "Int64"}).to_parquet("t", partition_cols=["shop"])
    add_places("t", "o.parquet")
    written = pd.read_parquet("o.parquet")
    assert written["n"].dtype == "Int8"
    assert written["shop"].tolist() == ["1", "1", "2", "2"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_no_part_stays_in_memory(suffix):
    frame = pd.DataFrame({"text": ["tea " * 250] * 200})

    def measure_peak(count):
        folder = Path(f"t{count}")
        folder.mkdir()
        text = frame.to_csv() if suffix == "csv" else frame.to_json(orient="records", lines=True)
        write_files({f"{number}.{suffix}": text for number in range(count)}, folder)
        tracemalloc.start()
        row_count = sum(1 for _ in read_table(folder, ["text"]).rows())
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert row_count == 200 * count
        return peak

    assert measure_peak(40) - measure_peak(4) < 400_000  # two parts' worth


@pytest.mark.parametrize(
    ("data", "output", "is_refused"),
    [
        ("t", "t/out.csv", True),
        ("t", "t/a=1/0.csv", True),
        ("t", "t.csv", False),
        ("t/*/*.csv", "t/a=2/out.csv", True),
        ("t/**/*.csv", "t/out.csv", True),
        ("t/a=*", "t/a=1/out.parquet", True),
        ("t/*/*.csv", "t/a=1/out.parquet", False),
        ("t/*/*.csv", "t/out.csv", False),
    ],
)
def test_an_output_may_not_become_a_part(data, output, is_refused):
    write_files({"a=1/0.csv": TEA})
    if is_refused:
        with pytest.raises(TfbertError, match="would lie among the files"):
            check_output_file(Path(output), overwrite=True, inputs=[data])
    else:
        check_output_file(Path(output), overwrite=True, inputs=[data])


@pytest.mark.parametrize("data", ["t", "t/*/*.csv"])
def test_each_part_has_a_checksum(data):
    parts = {"a=1/0.csv": TEA, "a=2/0.csv": MUD}
    write_files(parts | {"_SUCCESS": ""})
    expected = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in parts.items()}
    assert {file.name: file.sha256 for file in describe_table(data, "train")} == expected
