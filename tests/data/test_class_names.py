"""--classes beside a table's labels."""

import pandas as pd
import pytest

from tests import toys
from tests.kinds.rows import gathered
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
