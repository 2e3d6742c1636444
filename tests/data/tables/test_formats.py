"""Choosing a file's format, and what holds in every format."""

import gzip
import json
import os
from pathlib import Path

import pandas as pd
import pytest

from tests.data.tables.plain_rows import HEADER, ROWS, read
from tests.toys import write_table
from tfbert.data.tables import read_table
from tfbert.runtime.errors import TfbertError


def test_every_format_gives_the_same_rows(tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER).astype({"label": int})
    frame.to_parquet("t.parquet")
    frame.to_excel("t.xlsx", index=False, startrow=2)
    Path("t.jsonl").write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    Path("t.csv.gz").write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
    for name in ("t.parquet", "t.xlsx", "t.jsonl", "t.csv.gz"):
        assert read(name) == ROWS, name


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("t.csv", os.mkfifo, "is a pipe"),
        ("t.xlsb", Path.touch, "Save the table as .csv or .xlsx"),
        ("t.xls", lambda path: path.write_text("text,label\ntea,a\n"), r"end its name in \.csv"),
        ("t.arff", Path.touch, "is Weka's ARFF"),
        ("nlu.yml", Path.touch, "is YAML, as Rasa's"),
    ],
)
def test_what_is_no_readable_table_is_named(name, make, message):
    make(Path(name))
    with pytest.raises(TfbertError, match=message):
        read(name)


@pytest.mark.parametrize("unit", ["ab", "a\n"])
def test_a_text_past_the_limit_is_refused_in_every_format(tmp_path, unit):
    frame = pd.DataFrame({"text": ["tea", unit * 5_000_001], "label": 1})
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    frame.to_json("t.jsonl", orient="records", lines=True)
    for name, place in (("t.csv", "line 3"), ("t.parquet", "row 2"), ("t.jsonl", "line 2")):
        with pytest.raises(TfbertError, match=f"{place}.* limit of 10,000,000 characters"):
            read(name)


def test_long_texts_come_a_few_at_a_time(tmp_path):
    table = read_table(write_table(tmp_path / "t.csv", HEADER, [("a" * 900_000, 1)] * 7), HEADER)
    assert [len(chunk.places) for chunk in table.chunks(HEADER)] == [3, 3, 1]
