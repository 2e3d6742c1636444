"""What labelling tools write, after their own descriptions, and tables of other shapes."""

import json
import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import tfbert
from tests import toys
from tests.toy_runs import TEA, make_run
from tfbert.data.rows.survey import read_texts
from tfbert.data.seen import SeenTexts
from tfbert.data.splitting.gather import gather_rows
from tfbert.data.tasks.dataset import choose_dataset
from tfbert.runtime.cells import CellError, parse_structure
from tfbert.runtime.decoding import entity_spans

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
                label = [(text[a:b], t) for a, b, t in entity_spans(task, label["tags"], words)]
            assert text not in found
            found[text] = label
    return task, found


def as_json(value, name="t.json"):
    Path(name).write_text(json.dumps(value))
    return name


def as_lines(rows):
    return toys.write_lines(Path("t.jsonl"), rows)


# --- Label Studio


def annotation(*values, control="mood", **more):
    result = [{"from_name": control, "to_name": "review", "value": each} for each in values]
    return {"result": [*result, {"type": "relation"}], "was_cancelled": False, **more}


def chose(*names, **more):
    return annotation({"choices": list(names)}, **more)


def studio(*annotations):
    return as_json(
        [
            {"id": n, "data": {"review": text, "shop": "Corner"}, "annotations": each}
            for n, (text, each) in enumerate(
                zip([*TEXTS, "jam", "bread"], annotations, strict=False)
            )
        ]
    )


def test_label_studio_needs_no_flag_and_its_annotators_are_settled(capsys):
    data = studio(
        [chose("good"), chose("good"), chose("bad"), chose("bad", was_cancelled=True)],
        [chose("bad", ground_truth=True), chose("good"), chose("good")],
        [chose("fair", updated_at="2024-02-01"), chose("bad", updated_at="2024-01-01")],
        [chose("good", was_cancelled=True)],
        [],
    )
    task, found = read(data)
    assert (task.text, task.label, found) == (("review",), "mood", CLASSES)
    said = capsys.readouterr().err
    assert "in 2 rows, the annotators differ" in said
    assert "in 1 row, every annotation was cancelled, so the row was left out (id 3)" in said
    assert "left out 1 row without a label" in said
    assert read(data, text="data.review", label="Mood")[1] == CLASSES


def test_label_studios_other_controls():
    span = {"start": 6, "end": 9, "text": "tea", "labels": ["DRINK"]}
    assert read(studio([annotation(span)], [annotation()]))[1] == {
        "great tea": [("tea", "DRINK")],
        "stale jam": [],
    }
    assert read(studio([chose("b", "a")], [chose("b")], [annotation()]))[1] == LISTS
    paths = ([annotation({"taxonomy": [["food", name]]})] for name in ("tea", "jam"))
    assert list(read(studio(*paths))[1].values()) == ["food/tea", "food/jam"]
    two = [
        [{"result": chose(name)["result"] + annotation({"rating": n}, control="stars")["result"]}]
        for n, name in enumerate(CLASSES.values())
    ]
    with pytest.raises(tfbert.TfbertError, match=r"no column 'label'.*'mood', 'stars'.*--label"):
        read(studio(*two))
    assert list(read(studio(*two), label="stars", kind="regression")[1].values()) == [0, 1, 2]


@pytest.mark.parametrize("name", ["t.csv", "t.json"])
def test_label_studios_flat_exports_have_a_row_for_each_annotation(name):
    several = {"choices": ["a", "b"]}
    several = json.dumps(several) if name == "t.csv" else several
    answers = [(0, "b"), (0, several), (0, several), (1, "b"), (2, None)]
    rows = [
        {"annotation_id": n, "annotator": n, "content": TEXTS[task], "id": task, "topic": answer}
        for n, (task, answer) in enumerate(answers)
    ]
    frame = pd.DataFrame([*rows, {"id": 9, "content": "not yet seen"}])
    frame.to_csv(name, index=False) if name == "t.csv" else frame.to_json(name, orient="records")
    task, found = read(name)
    assert (task.text, task.label, found) == (("content",), "topic", LISTS)


def test_an_export_is_answered_and_scored_by_a_run_with_the_default_columns(toy_run, command):
    data = studio(*([chose(name)] for name in CLASSES.values()), [])
    assert tfbert.evaluate(tfbert.EvaluateSettings(run=toy_run, data=data))["overall"] == 1
    command("predict", "--run", toy_run, "--data", data, "--output_file=o.csv")
    written = pd.read_csv("o.csv")
    assert list(written)[:4] == ["id", "data", "annotations", "prediction"]
    assert written["prediction"][:3].tolist() == list(CLASSES.values())


@pytest.mark.parametrize("kind", ["tagging", None])
def test_a_comment_box_is_not_taken_for_label_studios_label(kind):
    span = {"start": 6, "end": 9, "text": "tea", "labels": ["DRINK"]}
    comments = annotation({"text": ["sure"]}, {**span, "text": ["tea?"]}, control="note")
    both = {"result": annotation(span)["result"] + comments["result"]}
    expected = {"great tea": [("tea", "DRINK")], "stale jam": []}
    assert read(studio([both], [annotation()]), kind=kind)[1] == expected


def test_tagging_takes_the_spans_of_a_flat_label_studio_export():
    span = {"start": 6, "end": 9, "text": "tea", "labels": ["DRINK"]}
    header = ["id", "annotation_id", "annotator", "body", "names", "note"]
    rows = [(1, 1, 1, TEXTS[0], json.dumps([span]), "I am not at all sure of this one")]
    data = toys.write_table(Path("t.csv"), header, rows)
    assert read(data, kind="tagging")[1] == {"great tea": [("tea", "DRINK")]}


# --- Prodigy, doccano and chats


def test_prodigy_counts_only_what_was_accepted():
    def task(text, answer="accept", **more):
        return {"text": text, "answer": answer, "_task_hash": hash(text), **more}

    rows = [task(text, accept=[name]) for text, name in CLASSES.items()]
    rows += [task(TEXTS[0], accept=["bad"]), rows[0], task("jam", "ignore", accept=["bad"])]
    assert read(as_lines(rows))[1] == CLASSES
    rows = [
        task(text, answer, label="FOOD")
        for text, answer in zip(TEXTS, ("reject", "accept", "ignore"), strict=True)
    ]
    assert read(as_lines(rows))[1] == {"great tea": "not FOOD", "stale jam": "FOOD"}
    assert read(as_lines(rows), label="answer")[1] == {"great tea": "reject", "stale jam": "accept"}
    spans = [{"start": 6, "end": 9, "label": "X"}]
    rows = [task(TEXTS[0], spans=spans), task(TEXTS[1]), task(TEXTS[2], "reject", spans=spans)]
    assert read(as_lines(rows))[1] == {"great tea": [("tea", "X")], "stale jam": []}


def test_spans_that_prodigy_asked_about_one_at_a_time_are_joined(capsys):
    def task(text, start, end, answer="accept"):
        span = {"start": start, "end": end, "label": "X"}
        task_hash = f"{text} {start}"
        return {"text": text, "spans": [span], "answer": answer, "_task_hash": task_hash}

    rows = [task(TEXTS[0], 0, 5), task(TEXTS[1], 0, 5, "reject")]
    rows += [task(TEXTS[1], 6, 9), task(TEXTS[0], 6, 9)]
    assert read(as_lines([row | {"_view_id": "ner"} for row in rows]))[1] == {
        "great tea": [("great", "X"), ("tea", "X")],
        "stale jam": [("jam", "X")],
    }
    assert "in 2 rows, only single spans were accepted" in capsys.readouterr().err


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


@pytest.mark.parametrize(
    ("key", "role", "content", "user", "model"),
    [
        ("messages", "role", "content", "user", "assistant"),
        ("conversations", "from", "value", "human", "gpt"),
    ],
)
def test_a_chats_last_exchange_is_its_example(key, role, content, user, model):
    def chat(*turns):
        return {key: [{role: who, content: said} for who, said in turns]}

    rows = [
        chat(("system", "Judge."), (user, text), (model, name)) for text, name in CLASSES.items()
    ]
    rows[0] = chat(
        (user, "jam"), (model, "bad"), (user, [{"type": "text", "text": TEXTS[0]}]), (model, "good")
    )
    assert read(as_lines([*rows, chat((user, "bread"))]))[1] == CLASSES


# --- Hugging Face's datasets


def with_features(ids):
    names = {"names": ["bad", "fair", "good"], "_type": "ClassLabel"}
    info = {"features": {"review": {"dtype": "string", "_type": "Value"}, "mood": names}}
    metadata = {"huggingface": json.dumps({"info": info})}
    return pa.table({"review": [*TEXTS, "jam"], "mood": ids}, metadata=metadata)


def test_class_labels_get_their_names_unless_the_task_knows_only_ids():
    parquet.write_table(with_features([2, 0, 1, -1]), "t.parquet")
    assert read("t.parquet")[1] == CLASSES
    parquet.write_table(with_features([2, 0, 1, 1]), "t.parquet")
    assert list(read("t.parquet", kind="regression")[1].values()) == [2, 0, 1, 1]
    runs = make_run("names"), make_run("ids", (replace(TEA, classes=("0", "1", "2")),))
    named, numbered = (
        tfbert.evaluate(tfbert.EvaluateSettings(run=r, data="t.parquet")) for r in runs
    )
    assert named == numbered


def test_a_saved_folder_brings_its_splits(command, refused, toy_model):
    for split, ids in {
        "train": [2, 0, 1, 1],
        "validation": [2, 0, -1, -1],
        "test": [-1] * 4,
    }.items():
        (folder := Path("saved", split)).mkdir(parents=True)
        table = with_features(ids)
        for n in range(2):
            with pa.ipc.new_stream(str(folder / f"{n}.arrow"), table.schema) as writer:
                writer.write(table[2 * n : 2 * n + 2])
        as_json(
            {"_data_files": [{"filename": f"{n}.arrow"} for n in range(2)]}, folder / "state.json"
        )
    as_json({"splits": ["train", "validation", "test"]}, "saved/dataset_dict.json")
    said = command("make_records", "--data=saved", "--model", toy_model)
    assert "(classes bad, fair, good): 4 train, 2 dev, 0 test" in said
    assert "Name one of: saved/train" in refused("evaluate", "--run", make_run(), "--data=saved")
    Path("saved/train/1.arrow").unlink()
    assert "1.arrow is missing" in refused("make_records", "--data=saved/train")


# --- Other shapes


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
    with pytest.raises(tfbert.TfbertError, match=r"train.rows, test.rows.*--text train.rows.text"):
        read(data)
    assert read(data, text="train.rows.text")[1] == CLASSES
    intents = [{"name": name, "examples": [{"text": text}]} for text, name in CLASSES.items()]
    data = as_json({"intents": intents})
    assert read(data, text="intents.examples.text", label="intents.name")[1] == CLASSES
    spans = [{"text": "tea", "label": "X", "start": 6, "end": 9}]
    with pytest.raises(tfbert.TfbertError, match="no column 'text'"):
        read(as_lines([{"body": TEXTS[0], "entities": spans}] * 2))


@pytest.mark.parametrize(
    "marks", [["s1", "", "s2", ""], [7, 7, 8, 8], None], ids=["Kaggle", "numbers", "empty rows"]
)
def test_a_word_a_row(marks):
    rows = [["Ann", "B-PER"], ["Lee", "I-PER"], ["null", "O"], ["5", "B-N"]]
    rows = [[n, marks[n], *row] if marks else row for n, row in enumerate(rows)]
    header = ["", "line", "word", "tag"][-len(rows[0]) :]
    data = toys.write_table(Path("t.csv"), header, rows if marks else [*rows[:2], [], *rows[2:]])
    expected = {"Ann Lee": [("Ann Lee", "PER")], "null 5": [("5", "N")]}
    assert read(data, kind="tagging")[1] == read(data, text="word", label="tag")[1] == expected


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ([[1, 1], [0, 1], [0, 0]], [["0", "1"], ["1"], []]),
        ([np.array(each, float) for each in ([1, 0, 0], [0, 0, 1], [0, 0, 0])], [["0"], ["2"], []]),
        ([[True, False, False], [False, False, True], [False, True, False]], ["0", "2", "1"]),
        ([{"a": 1.0, "b": 0.0}, {"a": 0, "b": 1}, {"b": 1}], ["a", "b", "b"]),
        ([[0, 1], [1], [0]], [["0", "1"], ["1"], ["0"]]),
        (
            [np.array(["a b", "it's"]), np.array(["a b"]), np.array([])],
            [["a b", "it's"], ["a b"], []],
        ),
        ([["x"], ["y"], []], ["x", "y"]),
        (["b", {"choices": ["a", "b"]}, "a"], [["b"], ["a", "b"], ["a"]]),
    ],
)
def test_lists_and_marks_are_the_same_in_memory_and_printed(cells, labels):
    frame = pd.DataFrame({"text": [f"a very {text}" for text in TEXTS], "label": cells})
    frame.to_csv("t.csv")
    assert list(read("t.csv")[1].values()) == labels
    assert list(read(frame)[1].values()) == labels


@pytest.mark.parametrize("cells", [[[1, 0, 1], [0, 1]], [[0.2, 0.8], [0.9, 0.1]]])
def test_marks_of_several_lengths_and_probabilities_are_refused(cells):
    with pytest.raises(tfbert.TfbertError, match=r"row 1.* a 0 or a 1 for each label"):
        read(pd.DataFrame({"text": ["tea", "jam"], "label": cells}))


@given(
    st.lists(st.text("ab' \"\\,[]é\n:", max_size=9), max_size=30), st.sampled_from([str, object])
)
def test_an_array_as_numpy_prints_it(names, dtype):
    assert parse_structure(str(np.array(names, dtype))) == names
    assert parse_structure(repr([np.array(names, dtype), *map(np.str_, names)])) == [names, *names]


def test_an_array_that_numpy_cut_short_is_refused():
    with pytest.raises(CellError, match="cut short"):
        parse_structure(str(np.arange(2000)))
    assert parse_structure("[...]") == "[...]"


@pytest.mark.parametrize("between", ["#", "/", " "])
def test_labels_in_one_cell_are_told_of_with_their_separator(command, toy_model, between):
    rows = list(zip(TEXTS, ["a", "b", f"a{between}b"], strict=True))
    data = toys.write_table(Path("t.csv"), ["text", "label"], rows)
    flag = shlex.join(["--label_separator", between])
    assert f"add {flag}." in command("make_records", "--data", data, "--model", toy_model)


# --- Tags and offsets


@pytest.mark.parametrize("tags", [("B-PER x", "I-PER x", "O -"), ("PER_B", "PER_I", "-")])
def test_conlls_tags_are_found_in_any_column_and_with_suffixes(tags):
    lines = (f"{word} {tag}" for word, tag in zip(("Ann", "Lee", "left"), tags, strict=True))
    Path("t.conll").write_text("\n".join(lines))
    assert read("t.conll")[1] == {"Ann Lee left": [("Ann Lee", "PER")]}
    Path("t.conll").write_text("Ann B-NP B-PER x\nleft B-VP O x\n")
    with pytest.raises(tfbert.TfbertError, match=r"tags in column_2, column_3\. Name one"):
        read("t.conll")


@pytest.mark.parametrize("in_utf16", [False, True])
def test_the_whole_file_shows_how_offsets_count_emoji(in_utf16):
    names = {
        "🎉🎉 Ann Lee left": "Ann Lee",
        "🎉我在北京住": "北京",
        "jam 🎉 Bo 🎉": "Bo",
        "Cy is 🎉": "Cy",
    }

    def offset(text, place):
        return len(text[:place].encode("utf-16-le")) // 2 if in_utf16 else place

    rows = [
        {
            "text": text,
            "label": [[offset(text, text.index(name) + n) for n in (0, len(name))] + ["X"]],
        }
        for text, name in names.items()
    ]
    assert read(as_lines(rows))[1] == {text: [(name, "X")] for text, name in names.items()}


def test_an_entity_may_start_at_any_character_where_words_have_no_spaces():
    names = {"わたしはさくらです": "さくら", "ฉันอยู่เชียงใหม่ครับ": "เชียงใหม่"}
    rows = [
        {
            "text": text,
            "label": [{"span": [text.index(name), text.index(name) + len(name)], "type": "X"}],
        }
        for text, name in names.items()
    ]
    assert read(as_lines(rows))[1] == {text: [(name, "X")] for text, name in names.items()}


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
