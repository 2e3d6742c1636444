"""Labels get one spelling, and classes a natural order."""

from tfbert.kinds import classification
from tfbert.kinds.label_spelling import normalize_labels, parse_number
from tfbert.runtime.task import Task


def test_labels_have_one_spelling_and_a_natural_order():
    assert normalize_labels(["5", "5.0", " 5", "5,0", "NA", "2.5"]) == [
        "5",
        "5",
        "5",
        "5",
        "",
        "2.5",
    ]
    assert normalize_labels(["none", "some"]) == ["none", "some"]
    for cells, classes in (("10 9 -1", ("-1", "9", "10")), ("good Bad bad bad", ("bad", "good"))):
        assert classification.KIND.fit_task(Task("t"), cells.split()).classes == classes
    assert [parse_number(c) for c in ("3,5", "1,234", "inf")] == [3.5, None, None]
