"""Three labelled texts, and a way to read a table's examples as make_records does."""

import json
from pathlib import Path

import tfbert
from tests import toys
from tfbert.data.rows.survey import read_texts
from tfbert.data.seen import SeenTexts
from tfbert.data.splitting.gather import gather_rows
from tfbert.data.tasks.dataset import choose_dataset
from tfbert.runtime.tag_decoder import find_entity_spans

TEXTS = ["great tea", "stale jam", "okay soup"]
CLASSES = dict(zip(TEXTS, ["good", "bad", "fair"], strict=True))
LISTS = dict(zip(TEXTS, [["a", "b"], ["b"], []], strict=True))


def read(data, **flags):
    """The task, and each text's label. Entities are as the text spells them, with their types."""
    settings = tfbert.MakeRecordsSettings(data=data, **flags)
    [rows] = gather_rows(choose_dataset(settings).sources, settings, SeenTexts())
    task, found = rows.task, {}
    for part, texts in read_texts(
        rows.tables["train"], task, rows.frame[rows.frame["table"] == "train"]
    ):
        for text, label in zip(texts[0], part["label"], strict=True):
            if isinstance(label, dict):
                words = list(zip(label["starts"], label["ends"], strict=True))
                label = [
                    (text[a:b], t) for a, b, t in find_entity_spans(task, label["tags"], words)
                ]
            assert text not in found
            found[text] = label
    return task, found


def as_json(value, name="t.json"):
    Path(name).write_text(json.dumps(value))
    return name


def as_lines(rows):
    return toys.write_lines(Path("t.jsonl"), rows)
