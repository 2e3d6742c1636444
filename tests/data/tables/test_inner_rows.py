"""Values and rows that stand within a table's cells."""

import pandas as pd
import pytest

import tfbert
from tests.data.tables.examples import CLASSES, TEXTS, as_json, as_lines, read


@pytest.mark.parametrize("name", ["t.json", "t.parquet", "t.csv", None])
def test_dots_reach_within_a_cell(name):
    rows = [{"doc": {"body.en": t}, "votes": [{"name": c}], "n": 1} for t, c in CLASSES.items()]
    frame = pd.DataFrame(rows)
    if name:
        options = {"orient": "records"} if name == "t.json" else {}
        getattr(frame, f"to_{name[2:]}")(name, **options)
    for label in ("votes.0.name", "votes.name"):
        assert read(name or frame, text="Doc.body.en", label=label)[1] == CLASSES
    with pytest.raises(tfbert.TfbertError, match=r"no column 'doc\.title'"):
        read(name or frame, text="doc.title", label="n")


def test_rows_some_levels_down():
    rows = [{"text": text, "label": name} for text, name in CLASSES.items()]
    assert read(as_json({"kinds": [{"id": 1}], "a": {"b": {"rows": rows}}}))[1] == CLASSES
    assert (
        read(as_lines([{"doc": 1, "parts": rows[:2]}, {"doc": 2, "parts": rows[2:]}]))[1] == CLASSES
    )
    data = as_json({"train": {"rows": rows}, "test": {"rows": rows[:1]}})
    message = r"'train.rows', 'test.rows'.*--text train.rows.text"
    with pytest.raises(tfbert.TfbertError, match=message):
        read(data)
    assert read(data, text="train.rows.text")[1] == CLASSES
    intents = [{"name": name, "examples": [{"text": text}]} for text, name in CLASSES.items()]
    data = as_json({"intents": intents})
    assert read(data, text="intents.examples.text", label="intents.name")[1] == CLASSES
    spans = [{"text": "tea", "label": "X", "start": 6, "end": 9}]
    with pytest.raises(tfbert.TfbertError, match="no column 'text'"):
        read(as_lines([{"body": TEXTS[0], "entities": spans}] * 2))
