"""The table that `review` writes keeps the user's cells, and training reads it back."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import tfbert
from tests import toys
from tests.few_labels import ROWS, TRUTH, with_labels
from tests.kinds.rows import gathered, texts


def read_labels(data, **flags):
    """Each text's label, as training would take it."""
    rows = gathered(data, **flags)
    return {text: label for (text,), label in zip(texts(rows), rows.frame["label"], strict=True)}


def test_the_user_s_own_reason_and_suggested_label_stay_through_the_rounds(review):
    given = with_labels(40).assign(suggested_label="mine", reason="a typical case, I think")
    given.to_csv("t.csv", index=False)
    first = review("t.csv", "1.csv", "--rows=10")
    first.loc[:9, "label"] = first["text"].map(TRUTH)
    first.to_csv("1.csv", index=False)
    second = review("1.csv", "2.csv", "--rows=10")
    assert list(second) == [*given, "tfbert_suggested_label", "tfbert_reason"]
    assert set(second["suggested_label"]) == {"mine"}
    assert set(second["reason"]) == {"a typical case, I think"}
    assert second["tfbert_reason"].str.startswith("was ").sum() == 10


def test_a_note_among_the_reasons_stays(review):
    reasons = ["uncertain, ask Ann", "random - 1,5 stars", "no idea", *[""] * 37]
    ROWS[:40].assign(suggested_label="", reason=reasons).to_csv("t.csv", index=False)
    found = review("t.csv", "out.csv").set_index("text")["reason"][ROWS["text"][:3]]
    assert found.tolist() == ["was uncertain, ask Ann", "was random, 1,5 stars", "no idea"]


@pytest.mark.parametrize(
    ("prefix", "reasons"),
    [
        ("LLM:", ["uncertain", "", "", ""]),
        ("LLM:", ["uncertain", "random", "", ""]),
        ("LLM:", ["disputed", "", "", ""]),
        ("", ["uncertain", "", "", ""]),
        ("", ["disputed", "", "", ""]),
        ("", ["uncertain", "random", "", ""]),
        ("", [""]),
    ],
)
def test_the_user_s_own_columns_stay_though_they_look_like_review_s(review, prefix, reasons):
    given = ROWS[:40].assign(reason=np.resize(reasons, 40))
    given.insert(2, "suggested_label", prefix + np.roll(given["label"], 1).astype(object))
    given.to_csv("t.csv", index=False)
    written = review("t.csv", "out.csv")
    assert list(written) == [*given, "tfbert_suggested_label", "tfbert_reason"]
    assert sorted(written[list(given)].to_numpy().tolist()) == sorted(given.to_numpy().tolist())


def test_a_round_without_disputes_is_known_to_the_next(review):
    ROWS[:90].to_csv("t.csv", index=False)
    first = review("t.csv", "1.csv")
    assert set(first["reason"]) == {""}
    first.loc[0, "text"] = next(
        text for text in TRUTH[90:].index if TRUTH[text] != first["label"][0]
    )
    first.to_csv("1.csv", index=False)
    second = review("1.csv", "2.csv")
    assert list(second) == list(first)
    assert second["reason"][0] == "disputed"


def test_suggestions_without_marks_are_reused_if_none_changes(review):
    given = ROWS[:90].assign(suggested_label=ROWS["label"], reason="")
    given.to_csv("t.csv", index=False)
    written = review("t.csv", "out.csv")
    assert sorted(written.to_numpy().tolist()) == sorted(given.to_numpy().tolist())


@pytest.mark.parametrize(
    ("reasons", "deleted"),
    [
        (["uncertain", "random", *["checked by Ann"] * 7], []),
        (["uncertain - checked", "random (checked)"], []),
        (["uncertain but fine", "done"], []),
        (["uncertain", "random"], ["suggested_label"]),
    ],
)
def test_a_chosen_row_stays_out_of_the_scores_whatever_a_person_notes(reasons, deleted):
    rows = ROWS[:40].assign(suggested_label="good", reason=reasons + [""] * (40 - len(reasons)))
    rows.drop(columns=deleted).to_csv("t.csv", index=False)
    frame = gathered("t.csv").frame
    assert frame["row"][frame["chosen"]].tolist() == [2]


def test_the_advised_command_trains_on_a_label_column_called_reason(command, encoder, toy_model):
    with_labels(30)[:60].rename(columns={"label": "reason"}).to_csv("t.csv", index=False)
    flags = "--data=t.csv", "--label=reason", "--output_file=out.csv"
    printed = command("review", "--model", encoder, *flags)
    advised = shlex.split(printed.partition("finetune --model=auto")[2])
    assert "(classes bad, fair, good)" in command("make_records", "--model", toy_model, *advised)


def test_review_s_marks_are_not_trained_in_place_of_labels_that_it_renamed():
    rows = [("tea", "good", "", "random"), ("jam", "bad", "", "uncertain")]
    header = ["text", "input_reason", "suggested_label", "reason"]
    with pytest.raises(tfbert.TfbertError, match="Give --label input_reason"):
        gathered(toys.write_table(Path("t.csv"), header, rows), label="reason")


def save_flat_label_studio(rows):
    annotations = [
        {"id": n, "annotation_id": 1, "annotator": who, "body": text, "mood": mood}
        for n, (text, label) in enumerate(rows)
        for who, mood in enumerate(["odd", label, label])
    ]
    pd.DataFrame(annotations).to_csv("t.csv", index=False)
    return "t.csv", "mood_for_tfbert"


def save_label_studio(rows):
    def annotate(label):
        result = {"from_name": "mood", "to_name": "body", "value": {"choices": [label]}}
        return [{"result": [result]}]

    tasks = [{"data": {"body": text}, "annotations": annotate(label)} for text, label in rows]
    return toys.write_lines(Path("t.jsonl"), tasks), "mood"


def save_prodigy(rows):
    tasks = [{"text": text, "label": label, "answer": "accept"} for text, label in rows]
    tasks.append({"text": "jam", "label": "odd", "answer": "reject"})
    return toys.write_lines(Path("t.jsonl"), tasks), "label_for_tfbert"


def save_class_ids(rows):
    names = list(toys.CUES)
    features = {"label": {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    columns = {"text": [text for text, _ in rows], "label": [names.index(y) for _, y in rows]}
    parquet.write_table(pa.table(columns, metadata=metadata), "t.parquet")
    return "t.parquet", "label_for_tfbert"


def save_repeated_columns(rows):
    cells = [(text, "", label) for text, label in rows]
    return toys.write_table(Path("t.csv"), ["text", "label", "label"], cells), "label_for_tfbert"


@pytest.mark.parametrize(
    "save",
    [
        save_flat_label_studio,
        save_label_studio,
        save_prodigy,
        save_class_ids,
        save_repeated_columns,
    ],
)
def test_an_export_keeps_its_cells_and_a_correction_reaches_training(
    review, command, encoder, save
):
    truth = TRUTH[:15].to_dict()
    data, column = save(list(truth.items()))
    printed = command("review", "--model", encoder, "--data", data, "--output_file=1.csv")
    assert "Wrote 1.csv" in printed
    read = {".csv": pd.read_csv, ".parquet": pd.read_parquet}.get(Path(data).suffix)
    given = read(data) if read else pd.read_json(data, lines=True).map(str)
    first = pd.read_csv("1.csv")
    kept = first[list(given)].to_numpy().tolist()
    assert sorted(map(str, kept)) == sorted(map(str, given.to_numpy().tolist()))

    text = next(iter(truth))
    is_corrected = first[column].notna() & (first.get("body", first.get("text")) == text)
    first.loc[is_corrected, column] = truth[text] = "new"
    first.to_csv("1.csv", index=False)
    assert read_labels("1.csv") == truth
    first.drop(columns=["suggested_label", "reason"]).to_csv("bare.csv", index=False)
    assert read_labels("bare.csv") == truth
    review("1.csv", "2.parquet")
    assert read_labels("2.parquet") == truth


@pytest.mark.parametrize("deleted", [[], ["suggested_label"], ["suggested_label", "reason"]])
@pytest.mark.parametrize("reason", ["disputed - checked", "done"])
def test_a_copy_of_the_labels_is_read_by_its_name_alone(review, reason, deleted):
    columns = {"text": ["tea", "jam"], "label": ["a", "b"], "answer": ["accept", "ignore"]}
    columns |= {"label_for_tfbert": ["fixed", "b"], "suggested_label": ["a", "b"]}
    rows = pd.DataFrame(columns).assign(reason=reason)
    rows.drop(columns=deleted).to_csv("t.csv", index=False)
    assert read_labels("t.csv") == {"tea": "fixed", "jam": "b"}
    assert list(review("t.csv", "out.csv")) == list(rows)
    assert read_labels("out.csv") == {"tea": "fixed", "jam": "b"}


def test_the_copy_of_the_labels_is_named_though_nothing_is_disputed(command, encoder):
    data, column = save_class_ids(list(TRUTH[:15].items()))
    printed = command("review", "--model", encoder, "--data", data, "--output_file=1.csv")
    assert f"disputed. To change a label, correct {column!r}" in " ".join(printed.split())


@pytest.mark.parametrize("output", ["out.parquet", "out.jsonl"])
def test_a_reviewed_survey_keeps_its_default_label(command, encoder, output):
    header = ["RespondentID", "Why?", "Topic?", "", ""]
    cells = [["", "Open-Ended Response", "food", "price", "music"]]
    cells += [[1, "tea", "food", "", ""], [2, "jam", "", "price", ""], [3, "soup", "", "", "music"]]
    data = toys.write_table(Path("t.csv"), header, cells)
    command("review", "--model", encoder, "--data", data, "--output_file", output)
    assert (
        read_labels(output) == read_labels(data) == {"tea": "food", "jam": "price", "soup": "music"}
    )


def test_an_export_whose_labels_review_has_overwritten_is_not_settled_again():
    rows = [("tea", "not FOOD", "reject"), ("jam", "FOOD", "accept"), ("'=soup", "FOOD", "ignore")]
    rows = [(*row, "FOOD", "uncertain") for row in rows]
    header = ["text", "label", "answer", "suggested_label", "reason"]
    found = read_labels(toys.write_table(Path("t.csv"), header, rows))
    assert found == {"tea": "not FOOD", "jam": "FOOD", "=soup": "FOOD"}
