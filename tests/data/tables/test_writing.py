import datetime
import gzip
import json
from io import BytesIO
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pyarrow import parquet

from tfbert.data.tables import read_table, write_table
from tfbert.data.tables.writing import write_column_chunks
from tfbert.runtime.errors import TfbertError

HEADER = ["id", "text", "number"]
ROWS = [["007", "=1+1", 0.25], ["-Xy3", 'thé, "two"\nlines', -3.0]]
TEXT = {"dtype": {"id": str}}
READERS = {
    "o.parquet": pd.read_parquet,
    "o.jsonl": lambda path: pd.read_json(path, lines=True, **TEXT),
    "o.jsonl.gz": lambda path: pd.read_json(path, lines=True, **TEXT),
    "o.json": lambda path: pd.read_json(path, **TEXT),
    "o.xlsx.gz": lambda path: pd.read_excel(
        BytesIO(gzip.decompress(Path(path).read_bytes())), **TEXT
    ),
    "O.XLSX": lambda path: pd.read_excel(path, **TEXT),
}


@pytest.mark.parametrize("name", READERS)
def test_these_formats_keep_every_cell(name, capsys):
    write_table(Path(name), HEADER, iter(ROWS))
    found = READERS[name](name)
    assert [list(found), *found.to_numpy().tolist()] == [HEADER, *ROWS]
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "separator"), [("o.csv", ","), ("o.tsv", "\t"), ("o.csv.gz", ",")]
)
def test_delimited_text_counts_the_cells_that_it_guards(name, separator, capsys):
    write_table(Path(name), HEADER, ROWS)
    assert pd.read_csv(name, sep=separator, **TEXT)["id"].tolist() == ["007", "'-Xy3"]
    assert "2 cells got a leading '" in capsys.readouterr().out


def test_a_parquet_column_takes_the_type_of_all_its_rows():
    early = [None, 1, 1, 2**62 + 1, np.arange(2)]
    late = ["a", 0.5, "b", 0.5, [3]]
    write_table(Path("o.parquet"), ["a", "a", "b", "c", "d"], [early] * 3000 + [late])
    found = parquet.read_table("o.parquet").to_pylist()
    assert found[0] == {"a": None, "a.1": 1.0, "b": "1", "c": str(2**62 + 1), "d": [0, 1]}
    assert found[-1] == {"a": "a", "a.1": 0.5, "b": "b", "c": "0.5", "d": [3]}


def test_json_is_valid_whatever_the_cells():
    row = [np.nan, np.float32(0.5), np.arange(2), datetime.date(2020, 1, 2), b"tea", {"a": np.nan}]
    write_table(Path("o.jsonl"), "abcdef", [row])
    found = json.loads(Path("o.jsonl").read_text(), parse_constant=pytest.fail)
    assert list(found.values()) == [None, 0.5, [0, 1], "2020-01-02", "tea", {"a": None}]


def test_a_workbook_gives_its_texts_back_exactly():
    texts = ["two\r\nlines", "  ", " tea ", "_x0041_", "=1+1"]
    write_table(Path("o.xlsx"), ["text"], [[text] for text in texts])
    assert read_table("o.xlsx", ["text"]).column("text") == texts


def test_a_workbook_holds_no_formula_and_tells_what_it_cannot_hold(capsys):
    write_table(Path("o.xlsx"), ["=a", "b", "c", "d"], [["#N/A", "a\0b", "a" * 40_000, 10**18 + 1]])
    cells = [cell for row in openpyxl.load_workbook("o.xlsx").active for cell in row]
    assert {cell.data_type for cell in cells} == {"s"}
    assert cells[-1].value == str(10**18 + 1)
    printed = capsys.readouterr().out
    assert "1 cell had control characters" in printed
    assert "1 cell got cut" in printed
    with pytest.raises(TfbertError, match="too many for an Excel sheet"):
        write_column_chunks(Path("large.xlsx"), ["a"], [], count=2**20)
