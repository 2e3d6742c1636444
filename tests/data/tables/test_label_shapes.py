"""Several labels in a cell: multi-hot, as a printed array, or joined by a separator."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfbert
from tests import toys
from tests.data.tables.examples import TEXTS, read
from tfbert.runtime.cells import CellError, parse_structure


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
