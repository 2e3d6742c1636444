"""Warnings about labels: one for each fault, and none for labels that only look odd."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfbert
from tests import toys
from tfbert.data.seen import SeenTexts
from tfbert.data.splitting.gather import gather_rows
from tfbert.data.tasks.dataset import choose_dataset


def gathered(labels, texts=None, **flags):
    texts = texts or [f"text {n}" for n in range(len(labels))]
    table = toys.write_table(Path("t.csv"), ["text", "label"], zip(texts, labels, strict=True))
    settings = tfbert.MakeRecordsSettings(data=table, **flags)
    [rows] = gather_rows(choose_dataset(settings).sources, settings, SeenTexts())
    return rows


AB, BITS = ["good", "poor"] * 20, [0, 1] * 20


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([f"id-{n}" for n in range(12)], "12 classes in 12 rows, .* looks like text or ids"),
        ([n / 2 for n in range(30)] * 2, "30 different numbers .* --kind regression"),
        ([*AB, "good|poor", "poor, good"], "several labels in a cell"),
        (["a", "['a', 'b']", "[]"] * 3, "several labels in a cell.*--kind multilabel"),
        (
            [*BITS, -1, -1],
            r"'-1' is taken as a class, of 2 rows .*line 42, 43.* --missing_label -1",
        ),
        ([*AB, "?", "?"], "--missing_label '[?]'"),
        ([*BITS, "NA", "NA", "one"], r"except 'one' .*line 44.* a class of 'NA'"),
        ([*AB, "and cheap"], r"only one row: 'and cheap' .t.csv, line 42"),
        ([*AB, "godo", "pooor"], "'godo' beside 'good', 'pooor' beside 'poor' .*line 42, 43"),
        (["top up", "top_up", "card"] * 3, "'top_up' beside 'top up'"),
        ([*AB, "Good", "poor "], "'good' = 'Good', 'poor' = 'poor '"),
        ([*BITS, "1.0", "1.00"], "'1' = '1.0' = '1.00'"),
        (["thé", unicodedata.normalize("NFD", "thé"), "jam"] * 2, r"'th\\xe9' = 'the\\u0301'"),
    ],
)
def test_each_fault_in_the_labels_gets_one_warning(labels, expected):
    [warning] = gathered(labels).warnings
    assert pd.Series(warning).str.contains(expected).all(), warning


@pytest.mark.parametrize(
    "labels",
    [
        *([-1, 0, 1] * 5, [-1, 1, 1, 1, 1, 1, 1, 1] * 2, [-2, -1, 0] * 5, ["0.0", "1.0"] * 5),
        *(["A+", "A-", "A", "C", "C++"] * 2, ["none", "some"] * 3, ["3", "3,5", "5"] * 2),
        *(["happy"] * 40 + ["unhappy"] * 2, ["cold", "gold"] * 3, [*range(50)] * 3),
        *(["Arts, crafts", "Home, garden", "Toys"] * 2, ["level 1"] * 40 + ["level 2"] * 2),
        ["billing", "billing", "delivery", "returns"],
    ],
)
def test_labels_that_only_look_odd_get_none(labels):
    assert gathered(labels).warnings == ()


def test_missing_labels_are_left_out_in_any_spelling(capsys):
    rows = gathered([*BITS, "-1.0", " - ", "Unknown"], missing_label=(-1, "-", "unknown"))
    assert (rows.task.classes, rows.unlabelled, rows.warnings) == (("0", "1"), 3, ())
    assert "line 42, 43, 44" in capsys.readouterr().err


def test_copies_with_different_labels_are_counted():
    texts = ["Tea", "tea ", "tea", "jam", "jam", *"abcde"]
    [warning] = gathered([*"xyx", *"yy", *"xyxyx"], texts).warnings
    assert "Copies of 1 text have different labels, such as 'x', 'y'" in warning
    assert "line 2, 3, 4" in warning
    assert "10% of the rows" in warning


def test_regression_refuses_what_float32_loses_and_notes_a_mark():
    for labels in (1.7e9 + np.arange(40), [1e39, 2e39]):
        with pytest.raises(tfbert.TfbertError, match="float32"):
            gathered(labels, kind="regression")
    assert gathered(1.7e9 + 1e5 * np.arange(40), kind="regression").warnings == ()
    assert gathered(range(-3, 9), kind="regression").warnings == ()
    assert "--missing_label -99" in gathered([*range(9), -99], kind="regression").warnings[0]
