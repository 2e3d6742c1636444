"""--classes, alone and beside a table's labels."""

import pandas as pd
import pytest

from tests import few_labels, toys
from tests.kinds.rows import gathered
from tfbert.data.class_names import parse_class_descriptions
from tfbert.runtime.errors import TfbertError

ROWS = pd.DataFrame(toys.reviews(200), columns=["text", "label"]).drop_duplicates("text")
CLASSES = ("bad", "fair", "good")


def test_names_for_a_column_of_ids_are_refused_and_descriptions_are_not():
    table = ROWS.assign(label=ROWS["label"].map(CLASSES.index))
    with pytest.raises(TfbertError, match=r"'label' are '0', '1', '2'.*--classes 0=bad 1=fair"):
        gathered(table, classes=CLASSES)
    assert gathered(table, classes=("0=bad", "1=fair", "2=good")).task.classes == ("0", "1", "2")


@pytest.mark.parametrize("rare", ["refund", "goods"])
def test_a_class_that_the_user_named_is_no_typing_slip(rare):
    table = ROWS.copy()
    table.loc[0, "label"] = rare
    [warning] = gathered(table).warnings
    assert repr(rare) in warning
    assert gathered(table, classes=(*CLASSES, rare)).warnings == ()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--classes", "0", "LABEL_1"], "Describe each, as in --classes '0=a lost card'"),
        (["--classes", "bad", "Bad"], "two or more different names"),
        (["--classes", "bad"], "two or more different names"),
        ([*few_labels.CLASSES, "--label=stars"], "'stars'"),
    ],
)
def test_classes_that_cannot_teach_are_refused(refused, toy_model, flags, cause):
    few_labels.ROWS[["text"]].to_csv("texts.csv", index=False)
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
