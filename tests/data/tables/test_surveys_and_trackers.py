"""Exports with more than one header, or with one heading over several columns."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests import toys
from tests.kinds.rows import gathered, texts
from tfbert.runtime.errors import TfbertError

QUESTIONS = ["Response ID", "Topic?", "Why?"]
IMPORT_IDS = [json.dumps({"ImportId": name}) for name in ("_recordId", "QID1", "QID2_TEXT")]
RESPONSES = [["R_1", "food", "tea"], ["R_2", "price", "jam"]]


def save_qualtrics(headers, responses=RESPONSES):
    return toys.write_table(Path("t.csv"), ["ResponseId", "Q1", "Q2"], [*headers, *responses])


@pytest.mark.parametrize("headers", [[QUESTIONS, IMPORT_IDS], [QUESTIONS]])
def test_the_further_headers_of_qualtrics_are_no_examples(headers, capsys):
    rows = gathered(save_qualtrics(headers), text="Q2", label="Q1")
    assert (texts(rows), rows.task.classes) == ([("tea",), ("jam",)], ("food", "price"))
    assert f"skipped {len(headers)} more header row" in capsys.readouterr().out
    with pytest.raises(TfbertError, match="has no rows"):
        gathered(save_qualtrics(headers, responses=[]), text="Q2", label="Q1")


def test_qualtrics_columns_can_be_named_by_their_questions():
    rows = gathered(save_qualtrics([QUESTIONS, IMPORT_IDS]), text="Why?", label="Topic?")
    assert rows.task.classes == ("food", "price")


def test_predict_writes_the_further_headers_without_a_prediction(command, toy_run):
    data = save_qualtrics([QUESTIONS, IMPORT_IDS])
    command("predict", "--run", toy_run, "--data", data, "--text=Q2", "--output_file=o.csv")
    written = pd.read_csv("o.csv")
    assert written.iloc[:, :3].to_numpy().tolist() == [QUESTIONS, IMPORT_IDS, *RESPONSES]
    assert written["prediction"].isna().tolist() == [True, True, False, False]


@pytest.mark.parametrize("flags", [{}, {"text": "Why?", "label": "Topic?"}])
def test_a_question_of_surveymonkey_has_the_choices_of_all_its_columns(flags):
    header = ["Respondent ID", "Topic?", "", "", "Why?"]
    cells = [
        ["", "food", "price", "Other", "Open-Ended Response"],
        [1, "food", "", "", "tea"],
        [2, "food", "price", "", "jam"],
        [3, "", "", "the music", "soup"],
    ]
    rows = gathered(toys.write_table(Path("t.csv"), header, cells), **flags)
    assert texts(rows) == [("tea",), ("jam",), ("soup",)]
    assert rows.frame["label"].tolist() == [["food"], ["food", "price"], ["Other"]]


def test_columns_that_share_the_label_s_name_are_one_list():
    header = ["Summary", "Labels", "Key", "Labels"]
    cells = [["tea", "a", 1, "b"], ["jam", "", 2, "b"], ["soup", "", 3, ""]]
    rows = gathered(toys.write_table(Path("t.csv"), header, cells), text="Summary", label="Labels")
    assert (rows.frame["label"].tolist(), rows.unlabelled) == ([["a", "b"], ["b"]], 1)
