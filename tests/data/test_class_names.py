"""The names and descriptions in --classes."""

import pytest

from tests.few_labels import CLASSES, ROWS
from tfbert.data.class_names import parse_class_descriptions


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--classes", "0", "LABEL_1"], "Describe each, as in --classes '0=a lost card'"),
        (["--classes", "bad", "Bad"], "two or more different names"),
        (["--classes", "bad"], "two or more different names"),
        ([*CLASSES, "--label=stars"], "'stars'"),
    ],
)
def test_classes_that_cannot_teach_are_refused(refused, toy_model, flags, cause):
    ROWS[["text"]].to_csv("texts.csv", index=False)
    assert cause in refused("make_records", "--data=texts.csv", "--model", toy_model, *flags)


@pytest.mark.parametrize(
    ("words", "classes"),
    [
        (["a,", "b,", "c"], {"a": "", "b": "", "c": ""}),
        (["a", ",", "b"], {"a": "", "b": ""}),
        (["a,b, c"], {"a": "", "b": "", "c": ""}),
        (["a=tea, jam,", "Food, drink"], {"a": "tea, jam", "Food, drink": ""}),
    ],
)
def test_commas_between_classes_are_no_part_of_their_names(words, classes):
    assert parse_class_descriptions(words) == classes
