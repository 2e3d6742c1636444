"""The user's own names stay as they are when a message's flags become Python's keywords."""

import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from tfbert.data.tables import read_table
from tfbert.runtime.errors import TfbertError

NAME = "old --label notes"
ROWS = [{"text": "tea", "label": "good"}]


def write_sheets():
    with pd.ExcelWriter("t.xlsx") as writer:
        for name in (NAME, "new"):
            pd.DataFrame(ROWS).to_excel(writer, sheet_name=name)
    return "t.xlsx"


def write_archive():
    with zipfile.ZipFile("t.zip", "w") as archive:
        for name in (f"{NAME}.csv", "new.csv"):
            archive.writestr(name, "text,label\ntea,good\n")
    return "t.zip"


def write_folder():
    Path("t", "good", NAME).mkdir(parents=True)
    return "t"


def write_inner_tables():
    Path("t.json").write_text(json.dumps({NAME: ROWS, "new": ROWS}))
    return "t.json"


def write_nested_keys():
    Path("t.jsonl").write_text(json.dumps({"body": {NAME: "tea"}}))
    return "t.jsonl"


def write_unsplit_line():
    Path("t.csv").write_text(f"{NAME}\ntea\n")
    return "t.csv"


@pytest.mark.parametrize(
    "write",
    [
        write_sheets,
        write_archive,
        write_folder,
        write_inner_tables,
        write_nested_keys,
        write_unsplit_line,
    ],
)
def test_a_name_that_holds_a_flag_is_not_translated(write):
    with pytest.raises(TfbertError) as raised:
        read_table(write(), ["text", "label"])
    assert NAME in str(raised.value)
    assert "old `label" not in str(raised.value)
