"""The ways into a SavedModel's graph, around a mock of a model that returns its texts."""

import pytest
import tensorflow as tf

from tests.exports.savedmodel_helpers import serialize
from tests.toy_runs import AWKWARD, SHORT
from tfbert.exports.savedmodel.examples import is_serialized_example
from tfbert.exports.savedmodel.inputs import build_input_signatures, name_task_signatures
from tfbert.exports.savedmodel.tracing import get_input_names

NAMES = name_task_signatures("task")
NO_EXAMPLE = r"not serialized tf.Examples.*\[1\]"


def join_columns(*columns):
    return {"prediction": tf.strings.join(columns, "|")}


@pytest.fixture(scope="module")
def read_examples():
    signature = build_input_signatures(join_columns, ["Shop name", "本文"], NAMES)["task/examples"]
    return lambda *examples: signature(tf.constant(examples))["prediction"].numpy().tolist()


def test_features_are_read_by_name_and_others_are_ignored(read_examples):
    first = serialize(**{"本文": ["tea"], "stars": [5], "Shop name": ["a"], "tags": ["x", "y"]})
    second = serialize(**{"Shop name": [""]}) + serialize(**{"本文": ["jam"]})  # these merge
    assert read_examples(first, second) == [b"a|tea", b"|jam"]


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (serialize(**{"shop name": ["a"], "本文": ["b"]}), r"`Shop name`.*\[1\].*\[0\]"),
        (serialize(**{"Shop name": [], "本文": ["b"]}), r"`Shop name`.*\[1\].*\[0\]"),
        (serialize(**{"Shop name": ["a", "b"], "本文": ["c"]}), r"`Shop name`.*\[1\].*\[2\]"),
        (serialize(**{"Shop name": [7], "本文": ["b"]}), "Shop name.*Data types don't match"),
        (b"", NO_EXAMPLE),
        (b"The tea was great.", NO_EXAMPLE),
        (b"\xff\xfe\x80 garbage", NO_EXAMPLE),
        (serialize(**{"Shop name": ["a" * 200], "本文": ["b"]})[:-5], NO_EXAMPLE),
    ],
    ids=["misspelled", "no value", "two values", "number", "empty", "text", "garbage", "cut short"],
)
def test_a_bad_example_fails_its_request(read_examples, example, message):
    good = serialize(**{"Shop name": ["a"], "本文": ["b"]})
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        read_examples(good, example)


def test_examples_of_any_size_are_told_from_texts():
    sizes = [*range(140), *range(16_350, 16_390), 3_000_000]  # around the varint's longer forms
    examples = [serialize(text=["a" * size]) for size in sizes]
    examples += [serialize(stars=[5]), serialize(**{"本文": ["茶"], "id": [1], "none": []})]
    assert is_serialized_example(tf.constant(examples)).numpy().all()

    texts = [*SHORT, *AWKWARD, *("\n" * size for size in range(40))]
    texts += ["\n\n\n\n\nA scanned page, with \x12 in it.\n", serialize(text=["tea"]) + b" and jam"]
    assert not is_serialized_example(tf.constant(texts)).numpy().any()


@pytest.mark.parametrize(
    ("columns", "main_inputs", "own_inputs"),
    [
        (["body"], ["text"], ["body"]),
        (["Question 1", "text"], ["text", "text_b"], ["Question_1", "text"]),
        (["a", "b", "c"], ["a", "b", "c"], ["a", "b", "c"]),
        (["from", "to"], ["text", "text_b"], None),
        (["a b", "a-b", "c"], ["text", "text_b", "text_3"], None),
    ],
)
def test_columns_keep_their_names_where_keywords_can(columns, main_inputs, own_inputs):
    signatures = build_input_signatures(join_columns, columns, NAMES)
    inputs = {name: get_input_names(signature) for name, signature in signatures.items()}
    assert inputs["task"] == main_inputs
    assert inputs.get("task/columns") == own_inputs
    assert inputs["task/examples"] == ["examples"]


def test_all_signatures_share_one_trace_of_the_model():
    traces = []

    def predict(*columns):
        traces.append(columns)
        return join_columns(*columns)

    assert len(build_input_signatures(predict, ["a", "b"], NAMES)) == 3
    assert len(traces) == 1
