"""The label counts of sample files from labelling tools and data sets."""

from collections import Counter

import pandas as pd
import pytest

from tests.data.tables.examples import read

ENTITIES, TOPICS = {"ORG": 6, "LOC": 6}, {"food": 6, "price": 6, "staff": 6}
INTENTS = {"food": 6, "price": 4, "staff": 2}


@pytest.mark.parametrize(
    ("name", "flags", "counts"),
    [
        ("multi_hot.jsonl", {}, {"0": 6, "1": 6, "2": 6}),
        ("prodigy_rejected.jsonl", {}, {"food": 2, "price": 2, "staff": 2}),
        ("numpy_lists.csv", {}, TOPICS),
        ("label_studio_choices.csv", {"label": "topic"}, TOPICS),
        ("cats.jsonl", {"label": "cats"}, TOPICS),
        ("rasa.json", {"label": "intent"}, INTENTS),
        ("chat.jsonl", {}, INTENTS),
        ("kana_spans.jsonl", {}, {"LOC": 4}),
        ("span_pair.jsonl", {"label": "entities"}, ENTITIES),
        *((name, {"kind": "tagging"}, ENTITIES) for name in ("numpy_tags.csv", "word_a_row.csv")),
        *(
            (name, {}, ENTITIES)
            for name in (
                *("last_column.iob2", "suffix_tags.conll", "prodigy_no_spans.jsonl"),
                *("utf16_offsets.jsonl", "utf16_quoted.csv", "class_label.parquet"),
                *("saved_dataset", "label_studio.json"),
            )
        ),
    ],
)
def test_the_files_that_release_2_got_wrong(shared, name, flags, counts):
    labels = pd.Series(list(read(shared / "inputs/labelling" / name, **flags)[1].values()))
    items = labels.explode().dropna().tolist()
    assert Counter(each[1] if isinstance(each, tuple) else each for each in items) == counts
    assert not any(each[0].endswith((" a", "opened", "へ")) for each in items)
