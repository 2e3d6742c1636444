"""doccano's exports."""

from pathlib import Path

import pandas as pd
import pytest

from tests import toys
from tests.data.tables.examples import LISTS, TEXTS, as_lines, read


def test_texts_that_nobody_may_have_opened_in_doccano_are_counted(capsys):
    labels = [[[6, 9, "X"]], [], []]
    data = as_lines(
        {"id": n, "text": text, "label": labels[n], "Comments": []} for n, text in enumerate(TEXTS)
    )
    assert len(read(data)[1]) == 3
    said = capsys.readouterr().err
    assert "in 2 rows, the list of labels is empty" in said
    assert "--missing_label '[]'" in said
    assert read(data, missing_label="[]")[1] == {"great tea": [("tea", "X")]}
    assert "left out 2 rows without a label" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("header", "cells", "labels"),
    [
        ("text label id Comments", ["C#", "F#", "a#b"], ["C#", "F#", "a#b"]),
        ("id text label Comments", ["C#", "F#", "issue#1"], ["C#", "F#", "issue#1"]),
        ("id text label Comments", ["C#", "C##Go", "Go"], [["C#"], ["C#", "Go"], ["Go"]]),
    ],
)
def test_a_hash_in_a_name_does_not_part_labels(header, cells, labels):
    frame = pd.DataFrame({"id": range(3), "text": TEXTS, "label": cells, "Comments": ""})
    frame[header.split()].to_csv("t.csv", index=False)
    assert list(read("t.csv")[1].values()) == labels


def test_doccano():
    rows = [(n, text, "#".join(names), "") for n, (text, names) in enumerate(LISTS.items())]
    data = toys.write_table(Path("all.csv"), ["id", "text", "label", "Comments"], rows)
    assert read(data)[1] == {text: names for text, names in LISTS.items() if names}
    span = {"id": 1, "label": "X", "start_offset": 6, "end_offset": 9}
    rows = [{"id": 1, "text": TEXTS[0], "entities": [span], "relations": [], "Comments": []}]
    assert read(as_lines(rows))[1] == {"great tea": [("tea", "X")]}
    Path("t.txt").write_text(
        "__label__good great tea __comment__I am sure\n__label__bad stale jam \n"
    )
    assert read("t.txt")[1] == {"great tea": "good", "stale jam": "bad"}
