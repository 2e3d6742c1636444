"""Label Studio's exports."""

import json
from pathlib import Path

import pandas as pd
import pytest

import tfbert
from tests import toys
from tests.data.tables.examples import CLASSES, LISTS, TEXTS, as_json, read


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
